"""What the page of `attent serve` says of a stream."""

from typing import NamedTuple

from attent_jax.reports.teaching import counted, with_interval
from attent_jax.teaching.lesson import FEWEST_LABELS


class Doing(NamedTuple):
    is_frozen: bool
    is_adapting: bool
    learns: bool
    recolours: bool
    drift: float | None
    has_stepped: bool
    batch_size: int


def on_doing(now: Doing) -> str:
    if now.is_frozen:
        return "Frozen. It keeps what it has learnt, and now learns only from labels."
    if not now.has_stepped and now.batch_size == 1:
        return "Starting. Its first image will tell whether there is a shift."
    if not now.has_stepped:
        return f"Starting. Its first {now.batch_size} images will tell whether there is a shift."
    is_shifted = now.drift is not None and now.drift > 1
    if not now.is_adapting:
        seen = "The drift is high, but it is not adapting" if is_shifted else "It sees no shift"
        return f"Resting. {seen}, so the unadapted model answers."
    work = "learns from them" if now.learns else "answers with what it has learnt"
    work = f"corrects their colours and contrast, and {work}" if now.recolours else work
    if is_shifted:
        return f"Adapting. The images have shifted, so it {work}."
    return f"Adapting. The images are near the usual ones, but it still {work}."


def on_drift(drift: float | None, batch_size: int) -> str:
    if drift is None:
        return ""
    last, differ = (
        (f"{batch_size} images", "they differ") if batch_size > 1 else ("image", "it differs")
    )
    return (
        f"The drift score of the last {last} is {drift:.2f}. Above 1, {differ} from the model's "
        "training images. Large dots show when it adapted."
    )


def on_accuracy(labels: int, accuracy: tuple[float, float, float] | None) -> str:
    if accuracy is None:
        has = counted(labels, "label") if labels else "no labels"
        return f"Its accuracy is unknown. It has {has}, and an estimate takes {FEWEST_LABELS}."
    stated = with_interval({"accuracy": accuracy[0], "interval": accuracy[1:]})
    return f"By its {labels:,} labels, it was right on about {stated} when it was last taught."


def on_counts(answered: int, dropped: int, collapses: int) -> str:
    return (
        f"It has answered {counted(answered, 'image')}."
        + f" Learning skipped {dropped:,} of them, to keep up." * bool(dropped)
        + f" Its answers collapsed onto few classes {counted(collapses, 'time')}." * bool(collapses)
    )


def on_failure(failures: int, last: str | None) -> str:
    return f"It has had {counted(failures, 'failure')}. Last, {last}." if failures else ""
