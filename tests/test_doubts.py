"""Where two readings of labels or of a model fit, the doubt is named, and so is what settles it."""

import json

import numpy as np
import pytest
from scipy.special import expit

from attent_jax import Adapter, InputError, load
from attent_jax.data import imagenet
from attent_jax.data.labels.matching import match_labels
from attent_jax.data.labels.names import check_renaming
from attent_jax.data.sources import Labelling, open_data
from tests import samples
from tests.containers import NAMES, WRITERS, flat, model_like, photos, write, write_parquet
from tests.samples import CHECKPOINTS

FILES = photos(12)
PIXELS = np.stack([samples.photo(seed, 16, 16) for seed in range(12)])
WNIDS, WORDS = zip(*imagenet.class_names().items(), strict=True)


def labels_by_file(run):
    found = dict(zip(run.column("file"), run.column("label", int), strict=True))
    return [found[f"{n}.png"] for n in range(1, 13)]


@pytest.fixture
def unnamed(tmp_path):
    return model_like(tmp_path / "unnamed", id2label=None)


@pytest.mark.parametrize("highest", [11, 12])
def test_labels_that_may_count_from_one(attent, tmp_path, highest):
    numbers = [min(n, highest) for n in range(1, 13)]
    table = write(tmp_path / "labels.csv", [f"{n}.png,{x}" for n, x in enumerate(numbers, 1)])
    given = (flat(tmp_path, FILES), "--labels", table)
    assert "--first-label 1" in attent.refuses_to_adapt(*given)
    assert labels_by_file(attent.adapt(*given, "--first-label", 1)) == [x - 1 for x in numbers]
    assert "--first-label" not in attent.stderr


def test_a_row_counter_that_fits_the_files(attent, tmp_path):
    rows = [f"{n + 1},{12 - n},{NAMES[n]}" for n in range(12)]
    given = (
        flat(tmp_path, FILES),
        "--labels",
        write(tmp_path / "x.csv", ["id,frame,label", *rows]),
    )
    assert "--image-column frame" in attent.refuses_to_adapt(*given)
    assert labels_by_file(attent.adapt(*given, "--image-column", "frame")) == [*range(12)][::-1]
    write(tmp_path / "x.csv", ["id,url,label", *(f"{n + 1},x_{n}.png,cat" for n in range(12))])
    assert "columns id and url" in attent.refuses_to_adapt(*given)


def test_a_row_counter_in_the_classes(attent, tmp_path, unnamed):
    rows = [f"{n},{11 - n},{name}" for n, name in enumerate(NAMES)]
    given = WRITERS["class_folders"](tmp_path / "data", FILES, [0] * 12, NAMES)
    given += ["--classes", write(tmp_path / "classes.csv", [",index,class", *rows])]
    assert "--index-column index" in attent.refuses_to_adapt(*given, model=unnamed)
    run = attent.adapt(*given, "--index-column", "index", model=unnamed)
    assert set(run.column("label")) == {"11"}


OWN = ["λ sweep", "a→b", *NAMES[2:]]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(OWN),
        json.dumps(OWN),
        f"// exported today\n```json\n{json.dumps(OWN)}\n```\n",
        json.dumps(dict(reversed(list(enumerate(OWN))))),
        json.dumps({name: OWN.index(name) for name in sorted(OWN)}),
        json.dumps({"id2label": dict(enumerate(OWN)), "model_type": "vit"}),
        json.dumps({n: [f"n{n:08}", name] for n, name in enumerate(OWN)}),
        json.dumps([{"id": 12 - n, "name": name} for n, name in enumerate(OWN[::-1])]),
        "classes = " + repr(dict(enumerate(OWN))).replace(",", ",\r\n"),
    ],
    ids=range(9),
)
def test_class_files_as_people_have_them(attent, tmp_path, unnamed, text):
    [data] = WRITERS["class_folders"](tmp_path / "data", FILES, range(12), OWN)
    run = attent.adapt(data, "--classes", write(tmp_path / "classes", text), model=unnamed)
    assert [OWN[x] for x in run.column("label", int)] == [
        x.split("/")[0] for x in run.column("file")
    ]


def test_a_class_file_in_another_order_names_the_labels_and_not_the_model(attent, tmp_path):
    tensors = samples.random_hf_tensors(classes=1000)
    model = model_like(tmp_path / "model", tensors=tensors, id2label=dict(enumerate(WORDS)))
    lines = [
        f"{WNIDS[999 - n]} {n + 1} {WORDS[999 - n].split(',')[0].replace(' ', '_')}"
        for n in range(1000)
    ]
    file = write(tmp_path / "map_clsloc.txt", lines)
    table = write(tmp_path / "labels.csv", [f"{n}.png,{n}" for n in range(1, 13)])
    given = (flat(tmp_path, FILES), "--labels", table)
    assert "another order" in attent.refuses_to_adapt(*given, "--classes", file, model=model)
    run = attent.adapt(*given, "--label-names", file, model=model)
    assert labels_by_file(run) == list(range(999, 987, -1))


@pytest.mark.parametrize(
    ("folders", "classes", "doubted"),
    [
        (["Cardigan", "tench"], {264, 0}, "'Cardigan'"),
        (["maillot", "tench"], {638, 0}, "'maillot'"),
        (["maillot", "tank_suit"], {638, 639}, None),
    ],
)
def test_two_classes_of_one_name(attent, tmp_path, imagenet_model, folders, classes, doubted):
    [data] = WRITERS["class_folders"](tmp_path / "data", FILES, [0, 1] * 6, folders)
    if doubted:
        assert doubted in attent.refuses_to_adapt(data, model=imagenet_model)
    run = attent.adapt(data, *["--accept", "closest-class"] * bool(doubted), model=imagenet_model)
    assert set(run.column("label", int)) == classes


@pytest.mark.parametrize(
    ("labels", "names", "named"),
    [([0, 1], ["wolf", "yak"], "none of the data's class names"), ([0, 9], None, "10 numbered")],
)
def test_numbers_that_may_be_of_other_classes(tmp_path, labels, names, named):
    shard = str(write_parquet(tmp_path / "x.parquet", FILES[:2], {"label": labels}, names))
    with pytest.raises(InputError, match=f"{named}.*--first-label 0"):
        match_labels(open_data(shard)[0], NAMES, 12)
    to_class = match_labels(open_data(shard, Labelling(first_label=0))[0], NAMES, 12)
    assert list(map(to_class, labels)) == labels


def test_imagenets_classes_in_another_order_for_a_model_without_names():
    with pytest.raises(InputError, match=r"another order.*--trust-classes"):
        check_renaming("x.txt", WORDS[::-1], None, 1000)
    assert check_renaming("x.txt", WORDS[::-1], None, 1000, is_trusted=True) is None


def with_head(folder, rows, scale=1, **config):
    tensors = samples.hf_tensors()
    tensors |= {x: scale * tensors[x][rows] for x in ("classifier.weight", "classifier.bias")}
    return model_like(folder, tensors=tensors, **config)


def test_a_confident_model_that_is_right_by_chance(attent, tmp_path):
    model, files = with_head(tmp_path / "model", slice(None), scale=50), photos(96)
    run = attent.adapt(flat(tmp_path, files), "--batch-size", 12, model=model)
    found = dict(zip(run.column("file"), run.column("prediction", int), strict=True))
    right = [found[f"{n}.png"] for n in range(1, 97)]
    for doubted, labels in ((False, right), (True, np.random.default_rng(0).permutation(right))):
        [data] = WRITERS["class_folders"](tmp_path / str(doubted), files, labels, NAMES)
        attent.adapt(data, "--batch-size", 12, model=model)
        assert ("by chance" in attent.stderr) == doubted


@pytest.fixture(scope="module")
def logits():
    model, frozen = load(samples.HF)
    return np.asarray(model(frozen.weights, PIXELS).logits)


@pytest.mark.slow
def test_one_logit_gets_a_sigmoid_and_is_exported_as_one(attent, tmp_path, logits):
    model = with_head(tmp_path / "model", [3], id2label={0: "dog"})
    np.savez(data := tmp_path / "data.npz", images=PIXELS)
    run, p = attent.adapt(data, "--no-shuffle", model=model, method="tent"), expit(logits[:, 3])
    np.testing.assert_allclose(run.column("confidence", float), np.maximum(p, 1 - p), atol=1e-5)
    assert run.column("class_name") == ["dog" if x > 0.5 else "not dog" for x in p]
    attent("export", run.folder, "--out", tmp_path / "export")
    assert json.loads((tmp_path / "export/config.json").read_text())["id2label"] == {"0": "dog"}
    regression = model_like(tmp_path / "other", model, problem_type="regression")
    assert "regression" in attent.refuses_to_adapt(data, model=regression)


def test_a_multi_label_head_never_gets_a_softmax(attent, tmp_path, logits):
    model = model_like(tmp_path / "model", problem_type="multi_label_classification")
    np.savez(data := tmp_path / "data.npz", images=PIXELS)
    run = attent.adapt(data, "--no-shuffle", model=model)
    np.testing.assert_allclose(run.column("confidence", float), expit(logits.max(1)), atol=1e-5)
    answer = Adapter(model, method="source").predict(PIXELS[0])
    np.testing.assert_allclose(answer.probabilities, expit(logits[0]), atol=1e-5)
    for method in ("sar", "t3a"):
        out = ("--out", tmp_path / "x")
        assert attent._call(["adapt", "--data", data, *out, "--model", model, "--method", method])
        assert "takes a softmax" in attent.stderr

    p, run = expit(logits), attent.adapt(data, "--no-shuffle", model=model, method="tent")
    each_class = -p * np.log(p) - (1 - p) * np.log(1 - p)
    assert run.column("loss", float, "steps") == pytest.approx([each_class.sum(1).mean()], 1e-4)


def test_a_multi_label_answer_is_right_only_if_it_names_the_same_classes(attent, tmp_path, logits):
    model = model_like(tmp_path / "model", problem_type="multi_label_classification")
    names = json.loads((model / "config.json").read_text())["id2label"]
    present = [[str(index) for index in np.flatnonzero(row > 0)] for row in logits]
    labels = [present[0][1:], *present[1:]]  # the first lacks one class
    rows = [f"{n}.png,{';'.join(map(names.get, each))}" for n, each in enumerate(labels, 1)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    flags = ("--labels", tmp_path / "labels.csv", "--no-shuffle")
    run = attent.adapt(flat(tmp_path, FILES), *flags, model=model)
    found = dict(zip(run.column("file"), run.column("present"), strict=True))
    assert found == {f"{n}.png": ";".join(each) for n, each in enumerate(present, 1)}
    assert run.result["error"] == pytest.approx(100 / len(FILES))


def test_a_timm_model_that_transformers_saved(attent, tmp_path):
    source, data = CHECKPOINTS / "timm_token", flat(tmp_path, FILES)
    wrapped = model_like(tmp_path / "model", source, model_type="timm_wrapper")
    assert attent.adapt(data, model=wrapped).answers == attent.adapt(data, model=source).answers
