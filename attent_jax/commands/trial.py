"""One step of Attent + Tent on a small random ViT, on all devices and on one CPU."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from attent_jax.core.contracts import Batch, Frozen, StepInfo
from attent_jax.core.settings import HIGHEST_MOMENT, MethodSettings
from attent_jax.data.batches import HostBatch
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.loop import run_online
from attent_jax.methods.choice import choose_method
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.network import ViT, weight_shapes
from attent_jax.models.vit.sliced import SlicedViT

_CONFIG = ViTConfig(32, patch_size=8, width=32, depth=2, heads=2, mlp_width=64, classes=10)
# At a rate of 1 with no clipping, the update is the gradient.
_METHOD = MethodSettings("attent+tent", lr=1.0, clip_norm=0, on_collapse="ignore")


class Trial:
    def __init__(self, group: DeviceGroup) -> None:
        rng, count = np.random.default_rng(0), max(2 * len(group.devices), 8)
        weights: Any = {
            name: 0.2 * rng.standard_normal(shape, np.float32) + name.endswith("scale")
            for name, shape in weight_shapes(_CONFIG).items()
        }
        moments: Any = np.zeros((HIGHEST_MOMENT, _CONFIG.depth, _CONFIG.heads, _CONFIG.tokens), "f")
        self._frozen = Frozen(weights, {"attention_entropy": moments})
        self._method = choose_method(_METHOD).build(SlicedViT(ViT(_CONFIG), Slicing(count)))
        self.images: Any = rng.integers(0, 256, (count, 32, 32, 3), np.uint8)

        ids, own = np.arange(count, dtype=np.int32), group.own_rows(count)
        batch = HostBatch(self.images[own], ids[own], whole=ids)
        [done] = run_online(
            self._method.init, self._step, self._frozen, [batch], count, group.devices
        )
        self.after_a_step, self.summed_ids = done.state, int(done.metrics["summed_ids"])

    def _step(self, frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        state, info = self._method.step(frozen, state, batch)
        return state, info._replace(metrics={"summed_ids": batch.rows.sum(batch.ids)})

    def update(self, state: Any) -> Float[np.ndarray, "parameters"]:
        params = jax.device_get(state.params)
        return np.concatenate([params[name] - self._frozen.weights[name] for name in params])

    def update_on_the_cpu(self) -> Float[np.ndarray, "parameters"]:
        def step(frozen: Frozen, images: Any) -> Any:
            return self._method.step(frozen, self._method.init(frozen), Batch.of(images))[0]

        cpu = jax.local_devices(backend="cpu")[0]
        return self.update(jax.jit(step)(*jax.device_put((self._frozen, self.images), cpu)))
