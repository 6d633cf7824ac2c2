"""A linear head for frozen features: logistic regression with a cross-validated L2 penalty."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_FOLDS = 5
FEWEST_A_CLASS = _FOLDS  # so that every fold has every class
_PENALTIES = np.logspace(1, -5, 7)  # of half the kernel's squared norm, beside the summed loss
_ENOUGH_FOR_ONE_FOLD = 5000  # images


class Fit(NamedTuple):
    kernel: Float[np.ndarray, "width classes"]
    bias: Float[np.ndarray, "classes"]
    penalty: float
    held_out: Int[np.ndarray, "tested"]  # the images that were answered without their labels
    probabilities: Float[np.ndarray, "tested classes"]


def fit_head(
    features: Float[np.ndarray, "images width"],
    labels: Int[np.ndarray, "images"],
    seed: int,
    groups: Int[np.ndarray, "images"] | None = None,
) -> Fit:
    """Chooses the penalty on four fifths, tests on the rest, and then fits all the images.

    With `groups`, every image is tested instead, by a fit that has seen none of its group.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold

    def folds(count: int, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels))

    # One scale for all the features keeps their geometry, and lets one range suit every model.
    mean = features.mean(axis=0, dtype=np.float64)
    scale = np.sqrt(features.var(axis=0, dtype=np.float64).sum()) or 1
    scaled = (features - mean) / scale

    seen, held_out = folds(_FOLDS, labels)[0]
    inner = folds(_FOLDS - 1, labels[seen])[: 1 if len(seen) > _ENOUGH_FOR_ONE_FOLD else None]
    # scikit-learn 1.10 takes the penalty itself, and deprecates its inverse.
    has_alpha = "alpha" in LogisticRegression().get_params()
    grid = {"alpha": _PENALTIES} if has_alpha else {"C": 1 / _PENALTIES}
    # By the log loss and not the accuracy, because adaptation relies on the confidences.
    search = GridSearchCV(LogisticRegression(max_iter=2000), grid, scoring="neg_log_loss", cv=inner)
    best = search.fit(scaled[seen], labels[seen]).best_estimator_
    if groups is None:
        probabilities = best.predict_proba(scaled[held_out])
    else:
        held_out, probabilities = np.arange(len(labels)), np.zeros((len(labels), labels.max() + 1))
        for seen, unseen in GroupKFold(min(_FOLDS, len(set(groups)))).split(labels, groups=groups):
            known = np.unique(labels[seen])  # a class may be in one group alone
            given = (
                best.fit(scaled[seen], labels[seen]).predict_proba(scaled[unseen])
                if len(known) > 1
                else 1
            )
            probabilities[np.ix_(unseen, known)] = given
    best.fit(scaled, labels)

    kernel, bias = best.coef_.T / scale, best.intercept_
    if len(bias) == 1:  # two classes get one logit, which is the difference of ours
        kernel, bias = np.hstack([-kernel, kernel]) / 2, np.hstack([-bias, bias]) / 2
    kernel, bias = kernel.astype(np.float32), (bias - mean @ kernel).astype(np.float32)
    return Fit(kernel, bias, float(_PENALTIES[search.best_index_]), held_out, probabilities)
