"""The keys of a config: the flags of `adapt`, each of which may take several values."""

from dataclasses import Field, dataclass, fields, make_dataclass
from typing import Any

from attent_jax.core import settings
from attent_jax.core.flags import checked_value, flag_of, repeatable, setting, value_type

Axes = dict[str, list[Any]]  # the values that each key takes


@dataclass(frozen=True)
class _GridOnly:
    data: str | None = setting(None, "")
    corruption: str = setting("none", "names, `standard` for the 15, or `none`")
    severity: int = setting(5, "from 1 to 5")


_GROUPS = (
    settings.ModelSettings,
    _GridOnly,
    settings.StreamSettings,
    settings.MethodSettings,
    settings.ComputeSettings,
    settings.DataSettings,
    settings.CorruptionSettings,
    settings.ScoringSettings,
)
KEYS: dict[str, Field] = {
    field.name: field
    for group in _GROUPS
    for field in fields(group)
    if field.name
    not in ("corrupt", "clean", "fps", "natural_order", "masks", "ignore", "pixelwise")
}
PATHS = ("classes", "labels", "label_names", "frost")


def _override(key: Field) -> tuple[str, Any, Any]:
    if value_type(key) is bool:
        return key.name, bool | None, setting(None, key.metadata["help"])
    if key.metadata.get("repeats"):
        return key.name, str | None, repeatable(key.metadata["help"], key.metadata["metavar"])
    metavar = key.metadata["metavar"] if key.name in PATHS else "LIST"
    return key.name, str | None, setting(None, key.metadata["help"], metavar)


Overrides: Any = make_dataclass(
    "Overrides",
    [_override(key) for name, key in KEYS.items() if name not in ("model", "data")],
    frozen=True,
    namespace={"__doc__": "In place of the config's values (a LIST is separated by commas)"},
)


def axes_of_flags(overrides: Any) -> Axes:
    axes = {}
    for name, given in vars(overrides).items():
        if isinstance(given, str) and name not in (*PATHS, "prompt", "assume"):
            texts = [text.strip() for text in given.split(",")]
            axes[name] = [checked_value(KEYS[name], _parsed(name, x), flag_of(name)) for x in texts]
        elif given is not None:
            axes[name] = [given]
    return axes


def _parsed(name: str, text: str) -> Any:
    kind = value_type(KEYS[name])
    try:
        return kind(text) if kind in (int, float) else text
    except ValueError:
        return text
