"""All the settings that decide a run's answers. `assembly/plan.py` turns them into a plan."""

from dataclasses import dataclass

from attent_jax.core import settings as groups
from attent_jax.core.errors import InputError
from attent_jax.core.flags import Checked, setting

STATS_HELP = "from `collect`; the default model and those from `finetune` have their own"


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    data: str | None = None  # an Adapter has none, as it is given each image
    stats: str | None = setting(None, STATS_HELP, "STATS")
    baseline: bool = setting(False, "also record the unadapted model's answers, for `score`")
    smooth: float | None = setting(
        None, "average a video's probabilities over about this long", "SECONDS", 0, 86_400
    )
    model: groups.ModelSettings = groups.ModelSettings()
    method: groups.MethodSettings = groups.MethodSettings()
    corruption: groups.CorruptionSettings = groups.CorruptionSettings()
    stream: groups.StreamSettings = groups.StreamSettings()
    reading: groups.DataSettings = groups.DataSettings()
    scoring: groups.ScoringSettings = groups.ScoringSettings()
    compute: groups.ComputeSettings = groups.ComputeSettings()
    watch: bool = False  # whether the data is a folder that keeps growing
    keeps_time_order: bool = False  # whether images that may be frames are left unshuffled

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smooth and self.stream.stream in ("mixed", "dirichlet"):
            raise InputError("--smooth needs the frames in their order: give another --stream")
        if self.scoring.reconstruction and self.stream.stream == "mixed":
            raise InputError("--reconstruction scores corruptions apart: give another --stream")
