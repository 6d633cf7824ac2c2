"""SPA (Niu et al. 2025): two weakened views of an image learn the whole image's answer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from attent_jax.core.contracts import Batch, Frozen, Method, Outputs, Scalar, StepInfo, Weights
from attent_jax.core.states import choose
from attent_jax.methods.descent import Descent, DescentState
from attent_jax.methods.later.predictor import Predictor, taught
from attent_jax.models.heads.catalogue import head_of

Image = Float[Array, "side side 3"]  # from −1 to 1
Strengths = Float[Array, "grid grid"]

_LOW_FREQUENCIES, _ZEROED = 0.2, 0.2  # the square's share of the side, and a frequency's chance
_PATCH, _NOISE = 16, 0.4  # the side that one strength covers, and the strengths' mean square
_ASCENT_MOMENTUM = 0.9
_STRENGTHS = "noise_strengths"


class Noise(NamedTuple):
    strengths: Strengths
    velocity: Strengths


def without_some_low_frequencies(key: PRNGKeyArray, image: Image) -> Image:
    side = len(image)
    is_low = jnp.abs(jnp.fft.fftfreq(side)) <= _LOW_FREQUENCIES / 2
    # A frequency and its opposite share one draw, so that the image stays real.
    places, opposite = jnp.arange(side * side).reshape(side, side), -jnp.arange(side) % side
    draws = jax.random.uniform(key, (side * side,))[
        jnp.minimum(places, places[opposite][:, opposite])
    ]
    kept = ~(is_low[:, None] & is_low & (draws < _ZEROED))
    return jnp.fft.ifft2(jnp.fft.fft2(image, axes=(0, 1)) * kept[..., None], axes=(0, 1)).real


def with_noise(key: PRNGKeyArray, image: Image, strengths: Strengths) -> Image:
    share = (strengths**2).repeat(_PATCH, 0).repeat(_PATCH, 1)[: len(image), : len(image), None]
    return jnp.clip((1 - share) * image + share * jax.random.normal(key, image.shape), -1, 1)


def _ascended(noise: Noise, gradient: Strengths) -> Noise:
    velocity = _ASCENT_MOMENTUM * noise.velocity + gradient
    moved = noise.strengths + velocity
    return Noise(jnp.clip(moved * jnp.sqrt(_NOISE / jnp.mean(moved**2)), -1, 1), velocity)


def spa(descent: Descent, predictor_rate: float) -> Method:
    predictor = Predictor.added_to(descent, predictor_rate)

    def first_noise(_: Frozen) -> Noise:
        grid = -(-descent.model.config.image_size // _PATCH)  # type: ignore[attr-defined]
        return Noise(jnp.full((grid, grid), _NOISE**0.5, jnp.float32), jnp.zeros((grid, grid)))

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        images, keys = batch.images / 127.5 - 1, jax.vmap(jax.random.split)(state.keys(batch.ids))

        def own_loss(params: Weights, outputs: Outputs) -> tuple[Scalar, None]:
            weights, total = frozen.weights | params, jnp.zeros(())
            for view in (
                jax.vmap(without_some_low_frequencies)(keys[:, 0], images),
                jax.vmap(with_noise, (0, 0, None))(keys[:, 1], images, params[_STRENGTHS]),
            ):
                features = descent.model(weights, (view + 1) * 127.5, rows=batch.rows).features
                predicted = predictor.logits(weights, features)
                total += taught(predicted, outputs.logits, batch.rows, head_of(descent.model))
            return total, None

        with_strengths = state._replace(params=state.params | {_STRENGTHS: state.own.strengths})
        derivative = descent.differentiate(frozen, with_strengths, batch, own_loss)
        gradient = dict(derivative.gradient)
        noise = _ascended(state.own, gradient.pop(_STRENGTHS))
        state, info = descent.step_down(state, derivative._replace(gradient=gradient))
        return state._replace(own=choose(info.metrics["skipped"], state.own, noise)), info

    return predictor.method(step, first_noise)
