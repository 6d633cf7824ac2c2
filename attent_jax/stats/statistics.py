"""Source statistics, and which models they may be used with."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attent_jax.core.storage import fingerprint
from attent_jax.stats.merging import Entry
from attent_jax.stats.sample import SAMPLE


@dataclass(frozen=True)
class Identity:
    """What must be the same wherever the statistics are used."""

    weights_fingerprint: str
    image_size: int
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]
    # Of a zero-shot head. Under another, all that comes before the head still holds.
    texts: str | None = None

    def mismatch(self, model: "Identity") -> str | None:
        """Says how these statistics' model differs from `model`, if it does."""
        if self.weights_fingerprint != model.weights_fingerprint:
            ours, theirs = self.weights_fingerprint[:12], model.weights_fingerprint[:12]
            return f"other weights (fingerprint {ours}, and the model's is {theirs})"
        if self.image_size != model.image_size:
            return f"input size {self.image_size}, and the model's is {model.image_size}"
        ours_, theirs_ = (self.pixel_mean, self.pixel_std), (model.pixel_mean, model.pixel_std)
        if not np.allclose(ours_, theirs_):
            return f"the pixel mean and deviation {ours_}, and the model's are {theirs_}"
        return None


@dataclass(frozen=True)
class Statistics:
    entries: dict[str, Entry]
    identity: Identity
    model: str  # as it was named to `collect`
    preprocessing: str
    note: str = ""
    preprocess: str | None = None  # the flag's value, of which `preprocessing` is the effect

    @property
    def images(self) -> int:
        return max(entry.images for entry in self.entries.values())

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.arrays())

    def fingerprint_for(self, needs: Collection[str]) -> str:
        """Leaves out a sample that is not needed: stored runs know the shipped ones without it."""
        if SAMPLE in needs or SAMPLE not in self.entries:
            return self.fingerprint
        return self._fingerprint_without_sample

    @cached_property
    def _fingerprint_without_sample(self) -> str:
        return fingerprint({name: x for name, x in self.arrays().items() if name != SAMPLE})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: entry.values.astype(np.float32) for name, entry in self.entries.items()}
