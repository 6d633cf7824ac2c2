"""Writes what the release fb8cd0e stored under `auto`, under its defaults, and from `score`.

    python -m tests.data.make_auto tests/data/stored/2/auto

Run it in a checkout of that release. It refuses a folder that exists.
"""

import csv
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from attent_jax import Adapter
from attent_jax.cli.main import main
from tests import samples
from tests.data.make_stopped import figures_in, stopping_after
from tests.world import World, dimmed, make_world, scenes

MODEL = "--model model.npz --stats stats"
CAMERA = "rtsp://admin:hunter2@camera.example/gate"
STOPPED_AFTER = 2  # steps of 16 images, and an Adapter has five more images waiting
# Each stream is stopped in the state that it is named for.
AUTO_RUNS = {
    name: f"adapt --data {name}.npz {MODEL} --recipe auto --no-shuffle"
    for name in ("at-rest", "in-a-shift", "with-a-past")
}
# The settings under which later releases learn as that one did.
AS_THEN = {"recipe": "auto", "method": "zerosiam", "lr": 0.002, "pace": "even"}
AS_THEN |= {"predictor_rate": 0.1, "confidence_power": 1, "learn_for": 256}
# These photos are large enough to be cropped, and neither command names a method or a crop.
OLD_DEFAULT = "adapt --data photos --model model.npz --stats photo-stats --batch-size 4"


def streams():
    noise = np.random.default_rng(0).integers(-2, 3, (64, 16, 16, 3))
    camera = np.clip(scenes(6, seed=4)[0] + noise, 0, 255).astype(np.uint8)
    return {
        "at-rest": np.concatenate([scenes(32, seed=2), dimmed(scenes(32))]),
        "in-a-shift": dimmed(scenes(64)),
        "with-a-past": np.concatenate([camera[:16], dimmed(camera[16:])]),
    }


def attent(command, status=0):
    assert main(command.split()) == status, command


def stopped(command, out):
    with tempfile.TemporaryDirectory() as unbroken:
        attent(f"{command} --out {unbroken}")
        figures = figures_in(Path(unbroken))
    with stopping_after(STOPPED_AFTER):
        attent(f"{command} --out {out}", 130)
    return figures


def saved(adapter, images, path, count):
    list(adapter.predict_each(images[:count]))
    adapter.save(path)
    return [answer.confidence for answer in adapter.predict_each(images[count:])]


def make_runs_and_adapters():
    expected = {}
    for name, images in streams().items():
        np.savez(f"{name}.npz", images=images)
        expected[name] = stopped(AUTO_RUNS[name], name)
        adapter = Adapter("model.npz", stats="stats", recipe="auto")
        expected[f"adapter-{name}"] = saved(adapter, images, f"adapter-{name}.npz", 37)

    with Adapter("model.npz", stats="stats", recipe="auto", autosave="autosave") as adapter:
        for name, feed in (("default", "in-a-shift"), (CAMERA, "with-a-past")):
            list(adapter.stream(name).predict_each(streams()[feed][:37]))

    samples.write_photos(Path("photos"), [f"{n:02}.png" for n in range(12)], height=66, width=80)
    attent("collect --data photos --model model.npz --for attent --out photo-stats")
    expected["old-default"] = stopped(OLD_DEFAULT, "old-default")
    adapter = Adapter("model.npz", stats="photo-stats", batch_size=4)
    photos = sorted(Path("photos").iterdir())
    expected["adapter-old-default"] = saved(adapter, photos, "adapter-old-default.npz", 6)
    return expected


def make_scored_run():
    """Frames whose names sort otherwise as text than as numbers, half of them labelled."""
    Path("frames").mkdir()
    for number, image in enumerate(dimmed(scenes(48))):
        Image.fromarray(image).save(f"frames/{number}.png")
    attent(f"adapt --data frames {MODEL} --recipe auto --out scored")
    attent("score scored")
    truth = World(Path("model.npz"), None).classes(scenes(48))
    with Path("scored/to_label.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    for row in rows[:20]:
        row[1] = truth[int(Path(row[0]).stem)]
    with Path("scored/to_label.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    attent("score scored --labels scored/to_label.csv")
    for name in ("export", "export.npz", "export.onnx"):
        attent(f"export scored --out {name}")


def make_fitted_head():
    images = scenes(96, seed=5)
    labels = images[..., 0].mean(axis=(1, 2)) > images[..., 2].mean(axis=(1, 2))
    np.savez("labelled.npz", images=images, labels=labels)
    attent("finetune --head-only --data labelled.npz --model model.npz --out fitted")
    Path("labelled.npz").unlink()
    with tempfile.TemporaryDirectory() as out:
        attent(f"adapt --data in-a-shift.npz --model fitted --recipe auto --no-shuffle --out {out}")
        return figures_in(Path(out))


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    os.chdir(folder)
    make_world(Path())
    Path("clean.npz").unlink()
    expected = make_runs_and_adapters() | {"fitted": make_fitted_head()}
    make_scored_run()
    Path("expected.json").write_text(json.dumps(expected))
    for note in Path().rglob("commit_success.txt"):  # Orbax writes this machine's path into it
        note.write_text("Checkpoint commit was successful")
