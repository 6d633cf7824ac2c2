"""`attent label --no-page` and `attent teach`, from a run to a model that answers better."""

import json
import shutil

import numpy as np
import pytest
from scipy.special import softmax

from attent_jax import Adapter
from attent_jax.commands import teach
from attent_jax.models.load import load_checkpoint
from tests.conftest import Run
from tests.families import FAMILIES
from tests.samples import CHECKPOINTS, DATA, HF
from tests.scored import read_rows, write_rows
from tests.taught import NAMES, coloured, names_of, other_camera, save, teaching
from tests.world import dimmed, plain_outputs, scenes

FRESH = np.arange(200) % 4


def accuracy(model, images, classes=FRESH):
    return 100 * np.mean(plain_outputs(model, images).logits.argmax(axis=1) == classes)


def labelled(attent, shifted, *flags):
    attent("label", shifted.run, "--no-page", *flags)
    shifted.fill_in()
    return shifted


def test_thirty_labels_win_a_shift_back_and_keep_the_old_conditions(attent, shifted, tmp_path):
    assert "lists 30 images" in attent("label", shifted.run, "--no-page")
    assert shifted.sheet.read_bytes().startswith(b"\xef\xbb\xbffile,label\r\n")
    shifted.fill_in()
    shutil.rmtree(shutil.copytree(shifted.data, tmp_path / "gone"))
    said = attent(
        "teach", shifted.run, "--out", out := tmp_path / "taught", "--data", tmp_path / "gone"
    )

    day = coloured(FRESH, 2)
    before, after = (accuracy(x, other_camera(day)) for x in (shifted.model, out))
    assert before < 65 and after > 90
    assert accuracy(out, day) >= accuracy(shifted.model, day) - 2
    record = teaching(out)
    for stated, true in ((record["before"], before), (record["after"], after)):
        assert stated["interval"][0] - 2 <= true <= stated["interval"][1] + 2
    assert f"About {record['before']['accuracy']:.0f} % (" in said
    assert record["helped"] and record["labels"] == 30
    confidence = softmax(plain_outputs(out, other_camera(day)).logits, axis=1).max(axis=1).mean()
    assert abs(100 * confidence - after) < 8
    assert names_of(out) == NAMES
    for file in filter(lambda x: x.is_file(), out.rglob("*")):
        assert str(tmp_path).encode() not in file.read_bytes()
    assert "already holds" in attent.refuses("teach", shifted.run, "--out", out)


def test_a_run_keeps_the_features_of_each_row(shifted):
    files = Run(shifted.run).column("file")
    images = other_camera(coloured(np.array(list(shifted.truth.values())), 1))
    expected = plain_outputs(shifted.model, images[[int(file[:2]) for file in files]]).features
    np.testing.assert_allclose(np.load(shifted.run / "features.npy"), expected, atol=5e-3)


def test_asking_again_keeps_every_label_and_repeats_no_image(attent, shifted):
    attent("label", shifted.run, "--no-page", "--count", 10)
    first = shifted.sheet.read_bytes()
    assert "lists 10 images" in attent("label", shifted.run, "--no-page")
    assert shifted.sheet.read_bytes() == first

    rows = [row | {"label": "red", "note": "a; b"} for row in read_rows(shifted.sheet)]
    rows[0]["label"] = "Cannot tell"
    write_rows(shifted.sheet, rows, "utf-16", delimiter="\t")
    assert "9 labels already" in attent("label", shifted.run, "--no-page", "--count", 5)
    lines = [line.split("\t") for line in shifted.sheet.read_text("utf-8-sig").splitlines()[1:]]
    assert lines[:10] == [list(row.values()) for row in rows]
    assert len({file for file, *_ in lines}) == len(lines) == 15
    assert "lists 86 images" in attent("label", shifted.run, "--no-page", "--count", 1000)


def test_one_set_of_labels_serves_score_and_teach(attent, shifted, tmp_path):
    other = attent.adapt(
        shifted.data, "--batch-size", 16, "--baseline", model=shifted.model, method="neo"
    )
    run = labelled(attent, shifted._replace(run=other.folder))
    said = attent("score", run.run)
    verdict = json.loads((run.run / "score.json").read_text())
    assert verdict["labels_used"] == 30 and "is right on about" in said
    listed = read_rows(run.run / "to_label.csv")
    assert listed and not {row["file"] for row in listed} & run.labels().keys()

    rows = [row | {"label": NAMES[run.truth[row["file"]]]} for row in listed[:4]]
    attent("score", run.run, "--labels", write_rows(tmp_path / "more.csv", rows))
    attent("label", run.run, "--no-page", "--count", 1000)
    assert not {row["file"] for row in rows} & run.labels().keys()
    attent("teach", run.run, "--out", tmp_path / "taught")
    assert teaching(tmp_path / "taught")["labels"] == 30 + len(rows)


def test_any_spelling_of_the_labels_gives_the_same_model(attent, shifted, tmp_path):
    attent("teach", labelled(attent, shifted).run, "--out", tmp_path / "plain")
    classes = {file: shifted.truth[file] for file in shifted.labels()}
    shifted.sheet.unlink()
    (tmp_path / "a.json").write_text(json.dumps({f: NAMES[x].upper() for f, x in classes.items()}))
    from_one = write_rows(
        tmp_path / "b.csv", [{"image": f, "class": x + 1} for f, x in classes.items()]
    )
    assert "--first-label 1" in attent.refuses(
        "teach", shifted.run, "--labels", from_one, "--out", tmp_path / "no"
    )
    for flags in ([tmp_path / "a.json"], [from_one, "--first-label", 1]):
        attent("teach", shifted.run, "--labels", *flags, "--out", out := attent.new_path())
        assert teaching(out) == teaching(tmp_path / "plain")


def test_too_few_labels_and_a_slip_are_refused_before_anything_is_written(
    attent, shifted, tmp_path
):
    words = ("teach", shifted.run, "--out", tmp_path / "taught")
    assert "has 0 labels" in attent.refuses(*words)
    attent("label", shifted.run, "--no-page")
    shifted.fill_in(lambda label: ["red", "gren", "blue", "gray"][label])
    assert "is it 'green'" in attent.refuses(*words)
    assert not (tmp_path / "taught").exists()


def test_a_label_names_a_new_class(attent, shifted, tmp_path):
    classes, files = np.arange(80) % 5, [f"{n}.png" for n in range(80)]
    data = save(tmp_path / "data", files, coloured(classes, 3))
    run = attent.adapt(data, "--batch-size", 16, model=shifted.model).folder
    shifted = shifted._replace(run=run, truth=dict(zip(files, classes, strict=True)))
    attent("label", run, "--no-page")
    shifted.fill_in([*NAMES, "yellow"].__getitem__)
    assert "New classes: yellow" in attent("teach", run, "--out", out := tmp_path / "taught")
    assert names_of(out) == [*NAMES, "yellow"]
    assert accuracy(out, coloured(classes, 4), classes) > 90
    assert Adapter(out, method="source").predict(coloured([4], 5)[0]).name == "yellow"


def test_on_clean_images_it_says_that_teaching_did_not_help(attent, shifted, tmp_path):
    np.savez(data := tmp_path / "day.npz", images=coloured(FRESH[:48], 6), labels=FRESH[:48])
    run = attent.adapt(data, "--batch-size", 16, model=shifted.model)
    assert "did not help" in attent("teach", run.folder, "--out", tmp_path / "taught")
    assert teaching(tmp_path / "taught")["before"]["accuracy"] == pytest.approx(
        100 - run.result["error"], abs=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_harm", [False, True])
def test_a_taught_model_knows_the_shift_from_the_start(
    attent, world, tmp_path, monkeypatch, is_harm
):
    first, later = scenes(96), scenes(16, seed=2)
    # Labels that agree with the unadapted model say that adapting did harm.
    labels = world.classes(dimmed(first) if is_harm else first)
    run = world.adapt(attent, dimmed(first), "--first-label", 0, labels=labels)
    assert "attent label" in attent.stdout
    monkeypatch.setattr(teach, "MOST_LABELS", 30)
    attent("teach", run.folder, "--out", out := tmp_path / "taught")
    assert teaching(out)["adaptation"] == ("dropped" if is_harm else "kept")

    taught = world._replace(model=out, stats=out / "statistics")
    again = taught.adapt(attent, np.concatenate([dimmed(later), dimmed(later), later]))
    answers = np.array(again.column("prediction", int)).reshape(3, 16)
    assert answers[2].tolist() == taught.classes(later).tolist()
    if is_harm:
        assert again.column("choice", table="steps") == ["source"] * 3
        assert answers[0].tolist() == taught.classes(dimmed(later)).tolist()
    else:
        assert np.mean(answers[0] == world.classes(later)) > 0.6
        weights = np.load(again.folder / "shifts.npz")["shift_counts"]
        assert weights[0, 2] == np.load(run.folder / "shifts.npz")["shift_counts"][0, 2] + 32


@pytest.mark.slow
def test_a_zero_shot_model_becomes_a_plain_one(attent, shifted, tmp_path):
    (names := tmp_path / "names.txt").write_text("cat\ndog\nbird\n")
    model = FAMILIES / "hf_siglip"
    np.savez(day := tmp_path / "day.npz", images=coloured(FRESH[:64], 0))
    stats = attent.collect(day, "--classes", names, model=model)
    run = attent.adapt(shifted.data, "--classes", names, model=model).folder
    shifted = shifted._replace(run=run)
    attent("label", run, "--no-page")
    shifted.fill_in(["cat", "dog", "bird", "bird"].__getitem__)
    words = ("teach", run, "--out", out := tmp_path / "taught")
    assert "give --stats" in attent.refuses(*words)
    attent(*words, "--stats", stats)
    after = attent.adapt(shifted.data, model=out, method="tent")
    right = np.equal(
        after.column("prediction", int), [min(shifted.truth[f], 2) for f in after.column("file")]
    )
    assert after.result["head"] == "softmax" and right.mean() > 0.85


@pytest.mark.slow
def test_a_new_class_beside_imagenets_leaves_those_readable(attent, imagenet_model, tmp_path):
    classes = np.arange(40) % 2
    files = [f"{('n02123045', 'n01440764')[x]}/{n}.png" for n, x in enumerate(classes)]
    data = save(tmp_path / "data", files, coloured(classes, 0).repeat(5, axis=1).repeat(5, axis=2))
    stats = attent.collect(data, "--for", "auto", model=imagenet_model)
    run = attent.adapt(data, "--stats", stats, model=imagenet_model).folder
    rows = [
        {"file": f, "label": ("tabby", "new: gizmo")[x]}
        for f, x in zip(files, classes, strict=True)
    ]
    attent(
        "teach",
        run,
        "--labels",
        write_rows(tmp_path / "l.csv", rows[:20]),
        "--out",
        out := tmp_path / "taught",
    )
    assert load_checkpoint(str(out)).config.classes == 1001
    assert set(attent.adapt(data, model=out).column("label", int)) == {281, 0}


def test_a_run_of_an_earlier_release_is_labelled_from_the_source_models_features(attent, tmp_path):
    stored = shutil.copytree(DATA / "stored/1", tmp_path / "1")
    moved = ("--model", HF, "--data", stored / "images.npz")
    attent("label", stored / "run", "--no-page", "--count", 5, *moved)
    assert {x["file"] for x in read_rows(stored / "run/labels.csv")} < set(
        Run(stored / "run").column("file")
    )


def test_a_multi_label_model_is_refused(attent, tmp_path):
    model = shutil.copytree(CHECKPOINTS / "hf", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(
        json.dumps(config | {"problem_type": "multi_label_classification"})
    )
    np.savez(data := tmp_path / "data.npz", images=scenes(4))
    run = attent.adapt(data, model=model).folder
    for words in (("label", run, "--no-page"), ("teach", run, "--out", tmp_path / "taught")):
        assert attent._call(words) == 2 and "only a ViT with one class" in attent.stderr
