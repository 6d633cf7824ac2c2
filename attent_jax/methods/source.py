"""The baseline: the source model, with no adaptation."""

from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, StepInfo


def source(model: Model) -> Method:
    def predict(frozen: Frozen, state: None, images: Images) -> Float[Array, "batch classes"]:
        return model(frozen.weights, images).logits

    def step(frozen: Frozen, state: None, batch: Batch) -> tuple[None, StepInfo]:
        return state, StepInfo(predict(frozen, state, batch.images), metrics={})

    return Method(lambda frozen: None, step, predict)
