"""How an answer is written for someone who labels, so that it reads back as the same class."""

from collections import Counter
from collections.abc import Sequence

from attent_jax.data.labels.names import fold
from attent_jax.reports.verdict.answers import Answer, Comparison

NEITHER, NEITHER_ANSWER = "neither", "neither answer"  # the second if a class is named "neither"


def names_of(comparison: Comparison, model_names: Sequence[str]) -> dict[Answer, str]:
    """Names each answer that was given. Without the model's names, the runs' own will do."""
    names: dict[Answer, str] = {}
    for run in (comparison.ours, comparison.baseline):
        names |= dict(zip(run.answers, run.class_names, strict=True))
    counts = Counter(map(fold, model_names or list(names.values())))

    def spelt(answer: Answer) -> str:
        if not answer.replace(";", "").isdecimal():
            return answer or "no answer"
        parts = [model_names[int(x)] for x in answer.split(";")] if model_names else [names[answer]]
        if not all(parts):
            return f"class {answer}"
        is_shared = any(counts[fold(part)] > 1 for part in parts)
        return ";".join(parts) + f" #{answer}" * is_shared

    return {answer: spelt(answer) for answer in names}


def word_for_neither(class_names: Sequence[str]) -> str:
    return NEITHER_ANSWER if NEITHER in map(fold, class_names) else NEITHER
