"""What `--drift auto` chose at a step. A metric is a number, and `steps.csv` has the words."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

_MAPS = ("", "recolour", "recolour to own past")
_WEIGHTS = ("", "learn", "keep learnt")
CHOICES = [" and ".join(filter(None, each)) or "source" for each in product(_MAPS, _WEIGHTS)]


def choice_number(recolours: Any, to_own_past: Any, learns: Any, has_learnt: Any) -> Any:
    """Returns the place in `CHOICES`, from arrays of one truth value."""
    return len(_WEIGHTS) * recolours * (1 + to_own_past) + learns + 2 * (has_learnt & ~learns)


def count_choices(steps: Iterable[Mapping[str, Any]], resets: Collection[int]) -> dict[str, Any]:
    """Counts each choice, and the shifts. Their numbers start anew in the segments of `resets`."""
    counts, shifts, segment, highest = Counter[str](), 0, None, 0
    for step in steps:
        if step["segment"] != segment and step["segment"] in resets:
            highest = 0
        segment = step["segment"]
        if step["choice"] is not None:
            counts[step["choice"]] += 1
            shifts += step["shift"] > highest
            highest = max(highest, step["shift"])
    return {"steps": dict(counts), "shifts": shifts}


def in_a_sentence(choices: Mapping[str, Any]) -> str:
    counts = choices["steps"]
    if not (steps := sum(counts.values())):
        return "There were too few images for one step, so every answer is the source model's."
    if not choices["shifts"]:
        return f"It found no shift in {steps} step(s), so every answer is the source model's."

    def with_word(word: str) -> int:
        return sum(count for choice, count in counts.items() if word in choice.split())

    recoloured = with_word("recolour")
    map_ = f"recoloured at {recoloured}" if recoloured else "found that recolouring did not help"
    return (
        f"It met {choices['shifts']} shift(s) in {steps} step(s): it {map_}, learnt at "
        f"{with_word('learn')}, and answered as the source model at {counts.get('source', 0)}."
    )
