"""What `teach`, `finetune` and `score` say of a model's accuracy, in words and as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from attent_jax.teaching.accuracy import Accuracy, Assessment

_LEAST_GAIN = 1  # points
_GOOD_ENOUGH, _LABELS_A_CLASS = 94, 15  # percent; past either, more labels gain little
_NAMED = 3
_DID_HARM = "The labels say that adapting did harm, so "
_ON_ADAPTING = {
    ("kept", True): "These figures are with `auto`, which recalls what it learnt in this run.",
    ("kept", False): "These figures are with `auto`, which must first adapt to the shift again.",
    ("dropped", True): _DID_HARM + "`auto` will leave this shift alone.",
    ("dropped", False): _DID_HARM + "use the taught model with --method source.",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def with_interval(stated: Mapping[str, Any]) -> str:
    return "{:.0f} % ({:.0f} to {:.0f})".format(stated["accuracy"], *stated["interval"])


def of_the_run(accuracy: Accuracy) -> str:
    if accuracy.low == accuracy.high:
        return f"This run is right on {100 * accuracy.value:.1f} % of its images."
    stated = with_interval(accuracy.as_json())
    return f"By its labels, this run is right on about {stated} of its images."


def described(assessment: Assessment, names: Sequence[str]) -> dict[str, Any]:
    """Returns all but the accuracy itself. Shares and accuracies are in percent."""
    return {
        "thresholds": [
            {"confidence": least, "share": round(100 * share, 1), "accuracy": round(100 * right, 1)}
            for least, share, right in assessment.thresholds
        ],
        "confused": [
            {"label": names[label], "answer": names[answer], "images": images}
            for label, answer, images in assessment.confusions[:20]
        ],
        "never_predicted": [names[each] for each in assessment.never_answered],
    }


def _some(names: Sequence[str]) -> str:
    return "; ".join(names[:_NAMED]) + f"; and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def on_mistakes(record: Mapping[str, Any]) -> list[str]:
    """Puts what `described` returned into lines."""
    lines = []
    if pairs := [
        "{label} for {answer} ({images} images)".format_map(x) for x in record["confused"]
    ]:
        lines.append(f"It takes {_some(pairs)}.")
    if record["never_predicted"]:
        lines.append(f"It never predicts {_some(record['never_predicted'])}.")
    by_share = {x["share"]: x for x in record["thresholds"] if x["confidence"] in (0.5, 0.7, 0.9)}
    if useful := [x for share, x in by_share.items() if share < 100]:
        lines.append(
            "To send doubtful images to a person, accept only answers with a confidence of"
        )
    row = "  {confidence} or more: {share:.0f} % of the images, about {accuracy:.0f} % right"
    # No few labels can show that an answer is never wrong.
    return lines + [row.format_map(x | {"accuracy": min(x["accuracy"], 99)}) for x in useful]


def has_helped(record: Mapping[str, Any]) -> bool:
    return record["after"]["accuracy"] - record["before"]["accuracy"] >= _LEAST_GAIN


def needs_more_labels(record: Mapping[str, Any]) -> bool:
    is_good = record["after"]["accuracy"] >= _GOOD_ENOUGH
    is_all = record["labels"] >= record["images"]
    return not (is_good or is_all) and record["labels"] < _LABELS_A_CLASS * record["classes_in_use"]


def on_teaching(record: Mapping[str, Any], run: str) -> list[str]:
    """Puts `teaching.json` into lines."""
    before, after = with_interval(record["before"]), with_interval(record["after"])
    labels, classes = counted(record["labels"], "label"), counted(record["classes_in_use"], "class")
    lines = [
        f"About {before} before, {after} now.",
        f"These are 90 % intervals, cross-validated on {labels}.",
    ]
    if not record["helped"]:
        lines.append("Teaching did not help measurably, so the old model is as good.")
    if record["new_classes"]:
        lines.append(f"New classes: {_some(record['new_classes'])}.")
    if record["adaptation"]:
        lines.append(_ON_ADAPTING[record["adaptation"], record["knows_the_shift"]])
    lines += on_mistakes(record)
    if not record["more_labels_are_worth_it"]:
        return [*lines, "More labels would mostly narrow the intervals."]
    if record["labels"] < record["classes_in_use"]:
        more = f"The images show about {classes}, so it takes more than {labels} to gain much"
        return [*lines, f"{more}: attent label {run} --count {min(record['classes_in_use'], 1000)}"]
    return [*lines, f"More labels are worth it: attent label {run}"]
