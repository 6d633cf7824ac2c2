"""Writes what users can store, in today's formats. Never run it over an older version's files.

python -m tests.data.make_stored tests/data/stored/VERSION
"""

import os
import sys
from pathlib import Path

import numpy as np

from attent_jax import Adapter
from attent_jax.cli.main import main

MODEL = "../../checkpoints/hf"
COMMANDS = [
    f"collect --data images.npz --model {MODEL} --out stats",
    f"adapt --data images.npz --model {MODEL} --stats stats --out run --no-shuffle"
    " --batch-size 8 --lr 0.1",
    "export run --out export.npz",
]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    os.chdir(folder)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (24, 16, 16, 3), np.uint8)
    np.savez("images.npz", images=images, labels=np.arange(24) % 12)
    for command in COMMANDS:
        assert main(command.split()) == 0
    for note in Path().rglob("commit_success.txt"):  # Orbax writes this machine's path into it
        note.write_text("Checkpoint commit was successful")
    answers = {}
    for name, settings in (("paper", {"batch_size": 8}), ("fast", {"recipe": "fast"})):
        adapter = Adapter(MODEL, stats="stats", **settings)
        list(adapter.predict_each(images[:19] // 4))
        adapter.save(f"adapter-{name}.npz")
        answers[name] = [answer.probabilities for answer in adapter.predict_each(images // 4)]
    np.savez("answers.npz", **answers)
