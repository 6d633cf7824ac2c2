"""A finished run is opened again, though its release guessed where today's asks for a flag."""

import json

import pytest

from attent_jax.commands.reopening import FinishedRun
from attent_jax.data.labels.matching import match_labels
from tests.containers import flat, model_like, photos, write, write_parquet, write_tar
from tests.samples import HF

FILES = photos(4)


def unread_table(folder):
    write(
        flat(folder, FILES) / "metadata.csv", ["file_name,label", *(f"{n}.png,cat" for n in "1234")]
    )
    return folder / "data", HF, {"labels": "none"}


def labels_from_one(folder):
    write_parquet(folder / "x.parquet", FILES, {"label": [1, 2, 3, 3]})
    return folder / "x.parquet", HF, {"first_label": 0}


def mixed_splits_with_repeated_keys(folder):
    for name in ("day-0-of-2", "night-0-of-2"):
        write_tar(folder / f"set/{name}.tar", [("0.cls", b"0"), ("0.png", FILES[0])])
    return folder / "set", HF, {"split": "none", "accept": "partial repeated-names"}


def no_normalisation(folder):
    (model_like(folder / "model") / "preprocessor_config.json").unlink()
    return flat(folder, FILES), folder / "model", {"assume": "mean=0.5 std=0.5 crop=1"}


def another_processor_size(folder):
    model = model_like(folder / "model", processor={"size": {"height": 24, "width": 24}})
    return flat(folder, FILES), model, {"image_size": 16}


@pytest.mark.parametrize(
    "make",
    [
        unread_table,
        labels_from_one,
        mixed_splits_with_repeated_keys,
        no_normalisation,
        another_processor_size,
    ],
)
def test_the_flag_that_settles_a_doubt_need_not_be_recorded(attent, tmp_path, make):
    data, model, flags = make(tmp_path)
    words = [x for name, value in flags.items() for x in (f"--{name.replace('_', '-')}", value)]
    run = attent.adapt(data, *words, "--no-shuffle", model=model)
    settings = {name: x for name, x in run.result["settings"].items() if name not in flags}
    write(run.folder / "result.json", json.dumps(run.result | {"settings": settings}))

    reopened = FinishedRun(str(run.folder), {})
    [dataset], checkpoint = reopened.images.datasets, reopened.checkpoint
    records = list(map(dataset.record, range(dataset.size)))
    assert [record.name for record in records] == run.column("file")
    if dataset.labelled:
        to_class = match_labels(dataset, checkpoint.class_names, checkpoint.config.classes)
        assert [to_class(record.label) for record in records] == run.column("label", int)
