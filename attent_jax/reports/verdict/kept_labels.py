"""The labels that `score.json` keeps, so that a later `score` need not be given them again."""

from collections.abc import Mapping

from attent_jax.reports.verdict.answers import NO_ANSWER_FITS, Answer, Comparison

# For each file its class, or else the answers that are known to be wrong.
KeptLabels = dict[str, Answer | list[Answer]]


def _answers_given(comparison: Comparison) -> dict[str, set[Answer]]:
    runs = (comparison.ours, comparison.baseline)
    return {x.file: {run.answers[n] for run in runs for n in x.rows} for x in comparison.changes}


def to_keep(labels: Mapping[str, Answer], comparison: Comparison, before: KeptLabels) -> KeptLabels:
    """A "neither" does not replace a class that agrees with it, as the class says more."""
    given = _answers_given(comparison)

    def for_neither(file: str) -> Answer | list[Answer]:
        known, wrong = before.get(file), given.get(file, set())
        return known if isinstance(known, str) and known not in wrong else sorted(wrong)

    return {file: for_neither(file) if x == NO_ANSWER_FITS else x for file, x in labels.items()}


def labels_for(comparison: Comparison, kept: KeptLabels) -> dict[str, Answer]:
    """Leaves out a "neither" that was said of other answers than this comparison's."""
    given = _answers_given(comparison)
    return {
        file: label if isinstance(label, str) else NO_ANSWER_FITS
        for file, label in kept.items()
        if isinstance(label, str) or (file in given and given[file] <= set(label))
    }
