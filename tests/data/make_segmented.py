"""Writes `stored/2/segmented`: a fitted pixel-wise head, and a run of it. It is never run again."""

import os
import shutil
import tempfile
from pathlib import Path

from attent_jax.cli.main import main
from tests.frames import UNLABELLED, make_segmenter, write_frames
from tests.samples import DATA

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        (work := Path("work")).mkdir()
        make_segmenter(work).rename("model")
        shutil.rmtree(work)
        words = ["adapt", "--data", write_frames(Path("frames"), [0, 1]), "--model", "model"]
        assert not main(
            [*map(str, words), *f"--method source --ignore {UNLABELLED} --out run".split()]
        )
        result = Path("run/result.json")
        result.write_text(result.read_text().replace(str(Path.cwd()), "."))
        shutil.copytree(".", DATA / "stored/2/segmented")
