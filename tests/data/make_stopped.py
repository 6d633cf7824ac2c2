"""Writes work that was stopped halfway, in today's formats, and what it gives when finished.

    python -m tests.data.make_stopped tests/data/stored/VERSION

It refuses a version that has its stopped work already. All versions share version 1's inputs.
"""

import csv
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from attent_jax import Adapter
from attent_jax.cli.main import main
from attent_jax.engine import tasks
from attent_jax.stored.statistics import load_statistics
from tests.world import dimmed, make_world, scenes

INPUTS = "../../1/inputs"
MODEL = f"--model {INPUTS}/model.npz"
DATA = f"--data {INPUTS}/dimmed.npz {MODEL}"
RUN = f"adapt {DATA} --stats {INPUTS}/stats --limit 32 --batch-size 8 --method"
# Each command, and the steps that it takes before it is stopped. Each has a state of another kind.
COMMANDS = {
    "fast": (f"adapt {DATA} --stats {INPUTS}/stats --recipe fast --batch-size 5", 6),
    "paper": (f"{RUN} attent+tent --lr 0.3", 2),
    "roid": (f"{RUN} attent+roid --lr 0.1 --moment-window 16", 2),
    "eata": (f"{RUN} eata --lr 0.001 --on-collapse ignore", 2),
    "sar": (f"{RUN} sar --lr 0.1 --on-collapse ignore", 2),
    "foa": (f"{RUN} foa", 2),
    "t3a": (f"{RUN} t3a", 2),
    "neo": (f"{RUN} neo --learn-for 24", 2),
    "own": (f"{RUN} stored_method:balanced", 2),
    "resnet": ("adapt --data ../../1/images.npz --model ../../../checkpoints/hf_resnet"
               " --batch-size 8 --method eta --on-collapse ignore", 1),
    "resnet-tent": ("adapt --data ../../1/images.npz --model ../../../checkpoints/hf_resnet"
                    " --batch-size 8 --method tent --on-collapse ignore", 1),
    "collect": (f"collect {DATA} --batch-size 16 --for attent", 2),
    "finetune": (f"finetune {DATA} --steps 5 --warmup-steps 2 --batch-size 8 --lr 0.3", 3),
    "evaluate": (f"evaluate quick {DATA} --stats {INPUTS}/stats --limit 32 --batch-size 8"
                 " --method attent+tent --lr 0.3 --seed 0,1,2", 6),
}  # fmt: skip
OWN_METHOD = """\
import jax
import jax.numpy as jnp

from attent_jax import Method, StepInfo


def balanced(model):
    def init(frozen):
        return {"shares": [jnp.ones_like(frozen.weights["head/bias"])]}

    def predict(frozen, state, images):
        return model(frozen.weights, images).logits - jnp.log(state["shares"][0])

    def step(frozen, state, batch):
        logits = predict(frozen, state, batch.images)
        shares = state["shares"][0] + batch.rows.sum(jax.nn.softmax(logits))
        return {"shares": [shares]}, StepInfo(logits, {})

    return Method(init, step, predict)
"""


def make_inputs(folder):
    folder.mkdir()
    world = make_world(folder)
    shutil.rmtree(world.stats)
    words = f"collect --data {folder}/clean.npz {MODEL} --for all --out {world.stats}"
    assert main(words.split()) == 0
    (folder / "clean.npz").unlink()
    np.savez(folder / "dimmed.npz", images=dimmed(scenes(60)), labels=world.classes(scenes(60)))
    (folder / "stored_method.py").write_text(OWN_METHOD)


def stopping_after(steps):
    after, taken = tasks._after, iter(range(steps))

    def counted(*arguments):
        if next(taken, None) is None:
            raise KeyboardInterrupt
        return after(*arguments)

    return mock.patch.object(tasks, "_after", counted)


def figures_in(out):
    """Numbers that depend on every part of the state."""
    if (out / "statistics.json").exists():
        return load_statistics(out).arrays()["attention_entropy"][:2, 0, 0].ravel().tolist()
    files = sorted(out.rglob("predictions.csv"))
    column = "confidence" if files else "loss"
    texts = (file.read_text("utf-8").splitlines() for file in files or [out / "steps.csv"])
    return [float(row[column]) for text in texts for row in csv.DictReader(text)]


def make_stopped(with_finished):
    expected = {}
    for name, (command, steps) in COMMANDS.items():
        with tempfile.TemporaryDirectory() as unbroken:
            assert main([*command.split(), "--out", unbroken]) == 0
            expected[name] = {"command": command, "figures": figures_in(Path(unbroken))}
        with stopping_after(steps):
            assert main([*command.split(), "--out", name]) == 130
    adapter = Adapter(f"{INPUTS}/model.npz", stats=f"{INPUTS}/stats", recipe="fast")
    images = np.load(f"{INPUTS}/dimmed.npz")["images"]
    list(adapter.predict_each(images[:37]))
    adapter.save("adapter.npz")
    expected["adapter"] = {"figures": [x.confidence for x in adapter.predict_each(images[37:])]}
    Path("expected.json").write_text(json.dumps(expected))
    if with_finished:
        for command in (
            f"{COMMANDS['finetune'][0]} --out ../finetuned",
            "export ../run --model ../../../checkpoints/hf --out ../export",
            f"corrupt --data {INPUTS}/dimmed.npz --limit 3 --corrupt fog:2 --out ../corrupted",
        ):
            assert main(command.split()) == 0


if __name__ == "__main__":
    (folder := Path(sys.argv[1], "stopped")).mkdir(parents=True)
    os.chdir(folder)
    if is_first := not Path(INPUTS).exists():
        make_inputs(Path(INPUTS))
    sys.path.append(INPUTS)
    sys.dont_write_bytecode = True
    make_stopped(with_finished=is_first)
    for note in Path("..").rglob("commit_success.txt"):  # Orbax writes this machine's path into it
        note.write_text("Checkpoint commit was successful")
