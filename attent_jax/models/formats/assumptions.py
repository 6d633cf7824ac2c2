"""`--assume`: what a model was trained with, where its files do not record it."""

from collections.abc import Mapping
from typing import Any

from attent_jax.core.errors import DoubtError, InputError

Assumed = Mapping[str, Any]

_EXAMPLE = "mean=0.485,0.456,0.406 std=0.229,0.224,0.225 heads=12 crop=0.875"
_MEANINGS = {"mean": "normalisation", "std": "normalisation", "heads": "heads", "crop": "crop"}


def parse_assumptions(text: str | None) -> Assumed:
    assumed = {}
    for word in (text or "").split():
        name, _, value = word.partition("=")
        try:
            assumed[name] = _parsed(name, value)
        except ValueError:
            raise InputError(
                f"--assume {word} is not understood: give any of '{_EXAMPLE}', with a mean and "
                "deviation for pixels from 0 to 1"
            ) from None
    return assumed


def _parsed(name: str, text: str) -> Any:
    if (name, text) == ("case", "kept"):  # of a zero-shot head's texts
        return text
    if name == "heads" and int(text) > 0:
        return int(text)
    if name == "crop" and 0.1 <= float(text) <= 1:
        return float(text)
    values = list(map(float, text.split(",")))
    in_range = all(0 <= value <= 1 and (value > 0 or name == "mean") for value in values)
    if name in ("mean", "std") and len(values) in (1, 3) and in_range:
        return values
    raise ValueError(text)


def require(source: object, lacks: str, usual: Assumed, assumed: Assumed) -> None:
    """Refuses a model unless all that its files leave open is `assumed`.

    Args:
        lacks: What would have recorded it, as in "config.json".
        usual: The likeliest value of each open question, or None, to be shown and never guessed.
    """
    if missing := {name: value for name, value in usual.items() if name not in assumed}:
        spelt = " ".join(f"{name}={_spelt(value)}" for name, value in missing.items())
        *others, last = dict.fromkeys(map(_MEANINGS.__getitem__, missing))
        what = f"{', '.join(others)} and {last}" if others else last
        raise DoubtError(
            f"{source} has no {lacks} that records its {what}: put that beside the weights, or "
            f"give --assume '{spelt}' if it was trained with these usual values",
            assume=spelt,
        )


def _spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "N" if value is None else str(value)
