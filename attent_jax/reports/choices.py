"""The choices of `--drift auto` in words, for `steps.csv`, `result.json` and the closing line."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from attent_jax.core.choices import Choice, MapChoice, WeightsChoice

_MAPS = {MapChoice.TO_SOURCE: "recolour", MapChoice.TO_OWN_PAST: "recolour to own past"}
_MAPS |= {MapChoice.FILTER: "filter"}
_WEIGHTS = {WeightsChoice.LEARN: "learn", WeightsChoice.KEEP_LEARNT: "keep learnt"}
_EVERY_CHOICE = [Choice(map_, weights) for map_ in MapChoice for weights in WeightsChoice]


def in_words(choice: Choice) -> str:
    words = filter(None, (_MAPS.get(choice.map), _WEIGHTS.get(choice.weights)))
    return " and ".join(words) or "source"


def with_choice_in_words(step: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces a step's two choices, if it has them, by the column `choice`."""
    if "map_choice" not in step:
        return dict(step)
    others = dict(step)
    choice = Choice(others.pop("map_choice"), others.pop("weights_choice"))
    return dict(sorted((others | {"choice": in_words(choice) if choice.map else None}).items()))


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


def in_a_sentence(choices: Mapping[str, Any], is_pixelwise: bool = False) -> str:
    """Sums up what `count_choices` returned."""
    counts = {each: choices["steps"].get(in_words(each), 0) for each in _EVERY_CHOICE}
    steps, shifts = sum(counts.values()), choices["shifts"]
    if not steps:
        return "There were too few images for one step, so every answer is the source model's."
    if not shifts:
        shifted = "shifted far" if is_pixelwise else "shifted"
        return f"The images had not {shifted}, so every answer is the source model's."
    recoloured = sum(n for each, n in counts.items() if each.map != MapChoice.NONE)
    learnt = sum(n for each, n in counts.items() if each.weights == WeightsChoice.LEARN)
    unchanged = counts[Choice(MapChoice.NONE, WeightsChoice.SOURCE)]
    verb = "filter" if is_pixelwise else "recolour"
    counted = {f"{verb}ed {{}}": recoloured, "learnt from {}": learnt}
    counted["left {} to the source model"] = unchanged
    done = [words.format(_batches(count)) for words, count in counted.items() if count]
    *others, last = done or ["learnt nothing"]
    met = "one shift" if shifts == 1 else f"{shifts} different shifts"
    return (
        f"The model met {met} in {_batches(steps)}. "
        + ("" if recoloured else f"{verb.title()}ing did not help. ")
        + f"It {', '.join([*others, f'and {last}']) if others else last}."
    )


def _batches(count: int) -> str:
    return "one batch" if count == 1 else f"{count} batches"
