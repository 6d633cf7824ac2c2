"""The baseline: the source model, with no adaptation."""

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, StepInfo


def source(model: Model) -> Method:
    def answer(frozen: Frozen, state: None, images: Images) -> StepInfo:
        return StepInfo.of(model(frozen.weights, images))

    def step(frozen: Frozen, state: None, batch: Batch) -> tuple[None, StepInfo]:
        return state, answer(frozen, state, batch.images)

    return Method.answering(lambda frozen: None, step, answer)
