"""Compiles a real step with the real TPU compiler, on a Linux machine with no TPU.

    pip install --no-deps --target /tmp/libtpu libtpu==0.0.42.1   # the one for jax 0.10.2
    python benchmarks/compile_for_tpu.py --libtpu /tmp/libtpu

Keep libtpu out of the project's environment: there it makes every start look for a TPU and ask a
cloud metadata server. For the same reason, each compilation runs with no network.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import time
from collections import Counter

# A slice → its accelerator type, and a chip's memory in GiB.
SLICES = {"v4:2x2x1": ("v4-8", 32), "v5e:4x4": ("v5litepod-16", 16)}
MODELS = {"ViT-B/16": {}, "ViT-L/16": {"width": 1024, "depth": 24, "heads": 16, "mlp_width": 4096}}
METHODS = {"attent+tent": {"method": "attent+tent"}, "auto": {"recipe": "auto"}}
BATCH_SIZE = 64  # unless the recipe has its own
COLLECTIVE = (
    r"= (.*?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(-start)?\("
)


def compile_step(topology: str, model_name: str, name: str, precision: str) -> str:
    import jax
    from jax.experimental.topologies import get_topology_desc

    from attent_jax.core.contracts import Frozen
    from attent_jax.core.flags import group_at
    from attent_jax.core.settings import HIGHEST_MOMENT, MethodSettings, with_recipe
    from attent_jax.engine.loop import Inputs, parallel_step
    from attent_jax.methods.catalogue import Conditions
    from attent_jax.methods.choice import choose_method
    from attent_jax.models.build import Hardware, build_model
    from attent_jax.models.vit.config import ViTConfig
    from attent_jax.models.vit.network import weight_shapes
    from attent_jax.stats.early import PATCHES, SIGNATURE, early_blocks
    from attent_jax.stats.sample import SAMPLE

    # As on a real v4, whose two cores act as one device.
    chips = "megacore" if topology.startswith("v4") else "default"
    devices = get_topology_desc(
        topology, "tpu", chip_config_name=chips, chips_per_host_bounds=(2, 2, 1), num_slices=1
    ).devices
    flags = {"batch_size": BATCH_SIZE} | with_recipe(METHODS[name])
    config, rows = ViTConfig(**MODELS[model_name]), flags["batch_size"] // len(devices)
    hardware = Hardware(rows, "tpu", SLICES[topology][1] * 2**30)
    model, _ = build_model(config, hardware, "auto", precision, all_weights=False)
    choice = choose_method(group_at(flags, MethodSettings), Conditions(flags["batch_size"]))
    method = choice.build(model)

    def array(shape: tuple[int, ...], kind: str = "float32") -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, kind)

    numbers, values = 2 * early_blocks(config) * config.heads, 3 * config.patch_size**2
    shapes = {
        "attention_entropy": (HIGHEST_MOMENT, config.depth, config.heads, config.tokens),
        SIGNATURE: (1 + numbers, numbers),
        PATCHES: (1 + values, values),
        SAMPLE: (1000, 1 + numbers + config.width),
    }
    statistics = {entry: array(shapes[entry]) for entry in choice.statistics}
    weights = {name: array(shape) for name, shape in weight_shapes(config).items()}
    frozen, each = Frozen(weights, statistics), (len(devices), rows)
    images = array((*each, config.image_size, config.image_size, 3), "uint8")
    inputs = Inputs(images, array(each, "bool"), array(each, "int32"), array(each, "int32"))
    started = time.perf_counter()
    step = parallel_step(method.step, devices)
    compiled = step.lower(frozen, jax.eval_shape(method.init, frozen), inputs).compile()

    memory, cost = compiled.memory_analysis(), compiled.cost_analysis()
    found = re.findall(COLLECTIVE, compiled.as_text())
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(f[1] for f in found).items())
    shapes = [shape for f in found for shape in re.findall(r"\w+\[([\d,]*)\]", f[0])]
    words = sum(math.prod(int(side) for side in shape.split(",") if side) for shape in shapes)
    return (
        f"| {name}, {precision} | {model_name} | {topology}, {len(devices)} chips "
        f"| {memory.argument_size_in_bytes / 1e9:.2f} GB "
        f"| {memory.temp_size_in_bytes / 1e9:.2f} GB "
        f"| {kinds}; {4 * words / 1e6:.1f} MB | {cost['flops'] / 1e12:.2f} "
        f"| {cost['bytes accessed'] / 1e9:.0f} GB | {time.perf_counter() - started:.0f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libtpu", required=True, help="the folder that libtpu is installed in")
    parser.add_argument("--slices", nargs="+", choices=SLICES, default=list(SLICES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--method", choices=METHODS, default="attent+tent")
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    print("| step | model | slice | arguments | temporaries | collectives | TFLOP | bytes | time |")
    print("|---" * 9 + "|", flush=True)
    for model in options.models:
        for topology in options.slices:
            paths = [options.libtpu, sys.path[0], *filter(None, [os.environ.get("PYTHONPATH")])]
            environment = os.environ | {
                "PYTHONPATH": os.pathsep.join(paths),
                "JAX_PLATFORMS": "cpu",
                "TPU_SKIP_MDS_QUERY": "1",
                "TPU_WORKER_HOSTNAMES": "localhost",
                "TPU_WORKER_ID": "0",
                "TPU_ACCELERATOR_TYPE": SLICES[topology][0],
            }
            code = "import sys, compile_for_tpu as c; print(c.compile_step(*sys.argv[1:]))"
            offline = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
            command = [
                *offline,
                sys.executable,
                "-c",
                code,
                topology,
                model,
                options.method,
                options.precision,
            ]
            subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
