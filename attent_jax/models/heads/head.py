"""The contract of a head. The rest of the project asks it, and assumes nothing about answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Logits
from attent_jax.core.quantities import prediction_entropy
from attent_jax.core.rows import Rows

# An answer or a label as predictions.csv spells it. None stands for no answer, or no label.
Cell = int | str | None


class Head(ABC):
    """Says what a model's logits mean: its answers, their confidence, and how they are scored."""

    name: ClassVar[str]  # in a model's configuration, and in `result.json`
    is_multi_label: ClassVar[bool] = False
    is_pixelwise: ClassVar[bool] = False

    # For losses.

    def each_answer(self, logits: Logits, rows: Rows) -> tuple[Logits, Rows]:
        """Returns a row of logits for each answer, and which of those rows are real."""
        return logits, rows

    @abstractmethod
    def probabilities(self, logits: Logits) -> Float[Array, "batch classes"]: ...

    @abstractmethod
    def choices(self, logits: Logits) -> Float[Array, "batch *choices outcomes"]:
        """Returns the logits of each independent choice that an answer is made of."""

    @abstractmethod
    def highest_entropy(self, classes: int) -> float: ...

    @abstractmethod
    def shares(self, logits: Logits) -> Float[Array, "batch classes"]:
        """Returns each class's share of the answer. An image's shares add up to 1."""

    @abstractmethod
    def present(self, logits: Logits) -> Bool[Array, "batch classes"]:
        """Returns the classes that the answer names."""

    def entropy(self, logits: Logits) -> Float[Array, "batch"]:
        return prediction_entropy(self.choices(logits)).reshape(len(logits), -1).sum(axis=1)

    # For the engine, which carries answers of any shape to the host.

    @abstractmethod
    def answers(self, logits: Logits) -> Int[Array, "batch *shape"]: ...

    @abstractmethod
    def answers_from(
        self, probabilities: Float[np.ndarray, "batch classes"]
    ) -> Int[np.ndarray, "batch *shape"]:
        """Returns the answers of probabilities that the host has averaged."""

    def likeliest(self, logits: Logits) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        """Returns each image's most probable class, and its confidence."""
        return logits.argmax(axis=-1), self.probabilities(logits).max(axis=-1)

    # For scoring, on the host.

    @abstractmethod
    def spell(self, answer: Int[np.ndarray, "*shape"], classes: Sequence[int]) -> Cell:
        """Returns an answer as a cell. `classes` has the class that each logit stands for."""

    @abstractmethod
    def spell_label(self, label: Any) -> Cell: ...

    def tally(self, answers: Sequence[Cell], labels: Sequence[Cell]) -> dict[str, Sequence[Any]]:
        """Returns counts for each image, which are summed over a stream and given to `score`."""
        pairs = zip(answers, labels, strict=True)
        return {
            "labelled": [label is not None for label in labels],
            "wrong": [label not in (None, answer) for answer, label in pairs],
        }

    def score(self, sums: Mapping[str, Any]) -> dict[str, float | None]:
        """Returns the error in percent, which is None without labels."""
        labelled = float(sums["labelled"])
        return {"error": 100 * float(sums["wrong"]) / labelled if labelled else None}
