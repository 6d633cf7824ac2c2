"""A step's time and memory under a pixel-wise head, here and in eager PyTorch.

    python benchmarks/segmentation_step.py jax|torch MODEL METHOD

MODEL is the one that segmentation.py fitted, and METHOD is tent or attent. Both answer one frame
and take an Adam step on the LayerNorms. Run each in a process of its own, on an idle Linux machine.
"""

import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

FRAME = np.random.default_rng(0).integers(0, 256, (1, 336, 448, 3), np.uint8)
RATE, MOMENTUM, STEPS = 0.002, 0.5, 8


def in_jax(folder: str, method: str) -> Callable[[], object]:
    import jax

    from attent_jax import Batch, load, make_method
    from attent_jax.engine.compiling import tuned_jit

    model, frozen = load(folder, images_a_device=1)
    built = make_method(model, method, optimizer="adam", lr=RATE, momentum=MOMENTUM)
    state, batch = built.init(frozen), Batch.of(FRAME)
    compiled = tuned_jit(built.step, model).lower(frozen, state, batch).compile()

    def step() -> object:
        nonlocal state
        state, info = jax.block_until_ready(compiled(frozen, state, batch))
        return info.logits

    return step


def in_torch(folder: str, method: str) -> Callable[[], object]:
    import torch
    from transformers import AutoModel

    attends = method == "attent"  # the fused attention gives no weights
    kind = "eager" if attends else "sdpa"
    model = AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation=kind)
    model, stored = model.eval().requires_grad_(False), np.load(f"{folder}/model.npz")
    kernel, bias = (torch.from_numpy(stored[f"head/{name}"]) for name in ("kernel", "bias"))
    norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
    params = [param.requires_grad_() for norm in norms for param in norm.parameters()]
    optimizer = torch.optim.Adam(params, RATE, (MOMENTUM, 0.999))

    def step() -> object:
        pixels = torch.from_numpy(FRAME).permute(0, 3, 1, 2) / 127.5 - 1
        outputs = model(pixels, output_attentions=attends)
        logits = outputs.last_hidden_state[:, 1:] @ kernel + bias
        if attends:  # the goal's values do not change the work, so they are zeros
            each = torch.stack([-(p * (p + 1e-30).log()).sum(-1) for p in outputs.attentions])
            span = math.log(each.shape[-1])
            loss = sum((each**k).norm(dim=-1).mean() / span**k for k in (1, 2, 3))
        else:
            loss = -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        return logits

    return step


def megabytes(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


if __name__ == "__main__":
    step, seconds = {"jax": in_jax, "torch": in_torch}[sys.argv[1]](*sys.argv[2:]), []
    ready = megabytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # so that the peak is the steps' own
    for _ in range(2 + STEPS):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    peak, median = megabytes("VmHWM"), statistics.median(seconds[2:])
    print(f"{median:.2f} s a step; the process peaks at {peak} MB, {peak - ready} above its rest")
