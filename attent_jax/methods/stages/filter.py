"""Does it help to filter the frames towards the source's spectrum?

This is recolouring for a pixel-wise head. The map of patches leaves a seam around each patch, which
costs such a head more than it wins, and a filter treats every place alike.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from attent_jax.core.choices import MapChoice
from attent_jax.core.contracts import Scalar, Weights
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.evidence import familiarity
from attent_jax.models.edits import Edits, as_weights
from attent_jax.models.spectrum import Bands, spectra_of
from attent_jax.stats.pixelwise import PATCH_SAMPLE, SPECTRUM, Patches

_HIGHEST_GAIN = 4  # more would mostly raise the noise of a blurred frame
_WINDOW = 32  # frames that the stream's spectrum stands for
_FIRST_TRIALS, _TRIAL_EVERY = 3, 16  # steps
_COMPARED_PATCHES = 2048  # of the source's sample


class Filter(NamedTuple):
    spectrum: Bands  # the stream's
    steps: Scalar
    trials: Scalar
    evidence: Scalar  # the mean change in familiarity that the filter has made in its trials


def filter_between(stream: Bands, source: Bands) -> Bands:
    """Takes surplus power for noise, as Wiener's filter does, and restores lacking power."""
    lack = source - stream
    log_gains = jnp.minimum(jnp.where(lack < 0, lack, lack / 2), math.log(_HIGHEST_GAIN))
    return log_gains.at[0].set(lack[0])


def _behind(fitted: Bands, now: Now) -> Now:
    return now._replace(model=now.model.edited(Edits(filter=fitted)))


def _familiarity(fitted: Bands, now: Now) -> Scalar:
    """Returns the patches' mean cosine to their nearest clean ones, under the source's weights."""
    clean = Patches.of(now.frozen.statistics[PATCH_SAMPLE][:_COMPARED_PATCHES]).features
    features = _behind(fitted, now).model(now.frozen.weights, now.batch.images).features
    stride = math.ceil(math.sqrt(math.prod(features.shape[1:3]) / _COMPARED_PATCHES))
    patches = features[:, ::stride, ::stride]
    nearest = familiarity(patches.reshape(-1, patches.shape[-1]), jnp.asarray(clean))
    return now.batch.rows.mean(nearest.reshape(len(patches), -1).mean(axis=1))


class TryFilter(Stage):
    """Fits the filter, and uses it while it makes the patches more like clean ones."""

    saved_as, flag, statistics = "filter", "--drift auto", (SPECTRUM, PATCH_SAMPLE)

    def init(self, now: Now, inner: Inner) -> Filter:
        return Filter(now.frozen.statistics[SPECTRUM][0], *jnp.zeros(3))

    def step(self, own: Filter, now: Now, inner: Inner) -> tuple[Filter, Done]:
        seen, steps = now.batch.rows.mean(spectra_of(now.batch.images)), own.steps + 1
        stream = own.spectrum + (seen - own.spectrum) / jnp.minimum(steps, _WINDOW)
        fitted = filter_between(stream, now.frozen.statistics[SPECTRUM][0])

        def tried() -> Scalar:
            both = jax.lax.map(lambda x: _familiarity(x, now), jnp.stack([0 * fitted, fitted]))
            return own.evidence + (both[1] - both[0] - own.evidence) / jnp.minimum(
                own.trials + 1, 8
            )

        tries = (steps <= _FIRST_TRIALS) | (steps % _TRIAL_EVERY == 0)
        evidence = jax.lax.cond(tries, tried, lambda: own.evidence)
        own = Filter(stream, steps, own.trials + tries, evidence)
        done = inner.step(self.in_force(own, now, inner)[0])
        choice = jnp.where(evidence > 0, MapChoice.FILTER, MapChoice.NONE)
        return own, done.recording(evidence=evidence, map_choice=choice)

    def in_force(self, own: Filter, now: Now, inner: Inner) -> tuple[Now, Inner]:
        return _behind(_filter_in_force(own, now), now), inner

    def adapted_weights(self, own: Filter, now: Now, inner: Inner) -> Weights:
        return inner.adapted_weights(now) | as_weights(Edits(filter=_filter_in_force(own, now)))


def _filter_in_force(own: Filter, now: Now) -> Bands:
    return (own.evidence > 0) * filter_between(own.spectrum, now.frozen.statistics[SPECTRUM][0])
