"""A verdict claims no more than is known, and nothing that a user typed is lost."""

import json
import re
import shutil

import numpy as np
import pytest

from attent_jax.reports.verdict import to_label
from attent_jax.reports.verdict.answers import Answers, Comparison
from attent_jax.reports.verdict.judging import judge, verdict_on
from attent_jax.reports.verdict.kept_labels import labels_for, to_keep
from tests.scored import read_rows, write_rows


def compared(new, old, ours, theirs):
    def answers(classes, confidences):
        files = [f"{n}.png" for n in range(len(classes))]
        return Answers(files, [], list(map(str, classes)), np.asarray(confidences), [], [])

    return Comparison(answers(new, ours), answers(old, theirs))


def surer_of_a_third(old, repeats=1):
    """A run that changes the baseline's least certain answers, and is sure of its own."""
    rng = np.random.default_rng(0)
    theirs = np.sort(rng.uniform(0.1, 0.9, len(old)))
    changes = np.arange(len(old)) < len(old) / 3
    new = np.where(changes, (old + 1 + rng.integers(0, 20, len(old))) % 100, old)
    return compared(*(np.tile(x, repeats) for x in (new, old, np.maximum(theirs, 0.85), theirs)))


VARIED = np.random.default_rng(1).integers(0, 100, 180)


def test_repeated_frames_count_once():
    once, often = (judge(surer_of_a_third(VARIED, n), {}, None) for n in (1, 40))
    assert (once.basis, verdict_on(once.gain)) == ("estimated", "helped")
    assert often.gain == pytest.approx(once.gain)


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        (np.where(np.arange(180) % 50, 7, VARIED), "one answer to 98%"),
        (VARIED[:30], "only 30 different images"),
    ],
)
def test_no_direction_is_named_outside_the_conditions_of_the_fit(old, reason):
    judgement = judge(surer_of_a_third(old, repeats=40), {}, None)
    assert verdict_on(judgement.gain) == "cannot tell"
    assert judgement.gain == pytest.approx((0, -100 / 3, 100 / 3))
    assert reason in judgement.in_a_sentence()


ROWS = [["a.png", "", "Bär", "chat"], ["b.png", "", "chat", "Bär"]]


def test_the_list_has_a_byte_order_mark_for_spreadsheets(tmp_path):
    text = to_label.write_list(tmp_path, ROWS, {}).path.read_bytes()
    assert text.startswith(b"\xef\xbb\xbffile,") and "Bär".encode() in text


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("Bär,chat", "Bär,a dog really"),
        lambda text: text.replace("a.png", "a.png (blurred)"),
        lambda text: text + "c.png,,my own row,\r\n",
        lambda text: text.replace("b.png,,chat,Bär\r\n", ""),
    ],
)
def test_a_list_that_was_edited_anywhere_is_never_replaced(tmp_path, edit):
    first = to_label.write_list(tmp_path, ROWS, {})
    first.path.write_bytes(typed := edit(first.path.read_bytes().decode()).encode())
    to_label.write_list(tmp_path, ROWS, {first.path.name: first.digest})
    assert first.path.read_bytes() == typed


def test_an_untouched_list_gives_way_to_another_comparisons(tmp_path):
    first = to_label.write_list(tmp_path, ROWS, {})
    second = to_label.write_list(tmp_path, ROWS[:1], {first.path.name: first.digest})
    assert second.path == first.path and len(read_rows(first.path)) == 1


def test_a_kept_neither_holds_only_of_the_answers_that_it_was_said_of():
    first, second = (compared(new, [0, 0, 0], [1] * 3, [1] * 3) for new in ([1, 1, 1], [1, 2, 2]))
    kept = to_keep({"0.png": "neither", "1.png": "neither", "2.png": "2"}, first, {})
    assert labels_for(second, json.loads(json.dumps(kept))) == {"0.png": "neither", "2.png": "2"}


def test_a_neither_replaces_a_kept_class_only_if_it_contradicts_it():
    comparison = compared([1, 1], [0, 0], [1] * 2, [1] * 2)
    neither, before = {"0.png": "neither", "1.png": "neither"}, {"0.png": "2", "1.png": "1"}
    assert to_keep(neither, comparison, before) == {"0.png": "2", "1.png": ["0", "1"]}


def verdict(run):
    return json.loads((run / "score.json").read_text())


def test_a_plain_score_keeps_an_exact_result(attent, stored_auto):
    rows = [
        row | {"label": row["answer"]} for row in read_rows(stored_auto / "scored/to_label.csv")
    ]
    labels = write_rows(stored_auto / "labels.csv", rows)
    attent("score", "scored", "--labels", labels, "--first-label", 0)
    exact = verdict(stored_auto / "scored")
    assert (exact["basis"], exact["gain"]) == ("exact", pytest.approx(100 * 47 / 48))
    labels.unlink()
    attent("score", "scored")
    assert verdict(stored_auto / "scored") == exact


def test_a_labels_file_that_yields_no_label_is_refused(attent, stored_auto):
    rows = [row | {"label": ""} for row in read_rows(stored_auto / "scored/to_label.csv")]
    before, labels = verdict(stored_auto / "scored"), write_rows(stored_auto / "labels.csv", rows)
    assert "labels no image" in attent.refuses("score", "scored", "--labels", labels)
    assert verdict(stored_auto / "scored") == before


def pictures_in(run):
    return re.findall(r"data:image/jpeg[^\"]*", (run / "report.html").read_text())


def test_the_report_keeps_its_photos_from_any_working_folder(attent, stored_auto, monkeypatch):
    far = stored_auto.parent / "far/away"
    attent("adapt", "--data", "frames", "--model", "model.npz", "--method", "neo", "--out", far)
    monkeypatch.chdir(far.parent)
    attent("score", far)
    assert len(pictures := pictures_in(far)) == verdict(far)["changed"] > 0

    earlier = stored_auto / "scored"  # which recorded no working folder
    for name in ("report.html", "score.json"):
        (earlier / name).unlink()
    attent("score", earlier)
    assert len(pictures_in(earlier)) == 47

    shutil.rmtree(stored_auto / "frames")
    attent("score", far)
    assert pictures_in(far) == pictures
