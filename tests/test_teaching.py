"""Choosing images, fitting a head and estimating accuracy, on features whose truth is known."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import beta

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels.new_classes import spellings, understand
from attent_jax.stored.labels import LabelSheet
from attent_jax.teaching.accuracy import Accuracy, estimate, of_a_test
from attent_jax.teaching.choosing import choose
from attent_jax.teaching.lesson import Evidence, did_harm, learn
from attent_jax.teaching.seen import Labels, Seen

WIDTH = 48


class Blobs:
    """Classes are Gaussian blobs, and the head is the best one for the source."""

    def __init__(self, seed, classes=6, distance=4.5, sureness=1):
        self.rng = np.random.default_rng(seed)
        means = self.rng.normal(size=(classes, WIDTH))
        self.means = distance * means / np.linalg.norm(means, axis=1, keepdims=True)
        self.head = sureness * self.means.T, np.zeros(classes)
        # The shift draws every image towards class 0, and moves it in a direction of its own.
        self.shift = 1.1 * self.means[0] + self.rng.normal(size=WIDTH)

    def images(self, count, is_shifted, mix=None):
        classes = self.rng.choice(len(self.means), count, p=mix)
        features = self.means[classes] + self.rng.normal(size=(count, WIDTH))
        return Seen.under(features + is_shifted * self.shift, *self.head), classes

    def lesson(self, is_shifted=True, mix=None, wrong=0):
        (pool, classes), (source, _) = self.images(150, is_shifted, mix), self.images(200, False)
        places = choose(pool, [], 30)
        given = (classes[places] + (np.arange(30) < wrong)) % len(self.means)
        labels = Labels.among(pool, places, given)
        return learn(Evidence(pool, pool.logits.argmax(axis=1), labels, source, len(self.means)))

    def accuracies(self, lesson, is_shifted, mix=None):
        """Before and after, by the weights that would be stored."""
        test, classes = self.images(2000, is_shifted, mix)
        taught = Seen.under(test.features, *lesson.change.head(*self.head))
        return [np.mean(x.logits.argmax(axis=1) == classes) for x in (test, taught)]


@pytest.mark.parametrize(("sureness", "wrong"), [(1, 0), (8, 0), (1, 3)])
def test_a_lesson_gains_keeps_the_source_and_knows_its_accuracy(sureness, wrong):
    for seed in range(3):
        blobs = Blobs(seed, sureness=sureness)
        lesson = blobs.lesson(wrong=wrong)
        before, after = blobs.accuracies(lesson, True)
        assert before < 0.8 and after > 0.9
        assert np.diff(blobs.accuracies(lesson, False)) > -0.02
        assert abs(lesson.before.value - before) < 0.12
        assert abs(lesson.after.accuracy.value - after) < 0.12


@pytest.mark.parametrize(
    ("classes", "mix"), [(6, None), (6, [0.9, *[0.02] * 5]), (50, None), (300, None)]
)
def test_clean_images_lose_nothing_whatever_their_classes(classes, mix):
    blobs = [Blobs(seed, classes) for seed in range(2)]
    changes = [np.diff(x.accuracies(x.lesson(False, mix), False, mix)) for x in blobs]
    assert np.mean(changes) > -0.015


def test_random_labels_are_not_taken_for_an_accurate_model():
    blobs = Blobs(0)
    (pool, _), (source, _) = blobs.images(150, True), blobs.images(200, False)
    labels = Labels.among(pool, range(60), blobs.rng.integers(6, size=60))
    lesson = learn(Evidence(pool, pool.logits.argmax(axis=1), labels, source, 6))
    assert max(lesson.before.value, lesson.after.accuracy.value) < 0.4


def test_copies_of_one_scene_count_as_one_label():
    blobs = Blobs(0)
    (scenes, _), (source, _) = blobs.images(20, True), blobs.images(200, False)
    pool = scenes.at(np.arange(120) // 6)  # whose labels can only be learnt by heart
    labels = Labels.among(pool, range(120), blobs.rng.integers(6, size=20).repeat(6))
    names = [str(n // 6) for n in range(120)]
    stated = learn(Evidence(pool, pool.logits.argmax(1), labels, source, 6, names)).after.accuracy
    assert stated.value < 0.5 and stated.high - stated.low > 0.2


def test_further_images_come_from_clusters_that_have_no_label():
    blobs = Blobs(0, distance=20)
    pool, classes = blobs.images(120, False)
    first = choose(pool, [], 6)
    assert sorted(classes[first]) == list(range(6))
    assert sorted(classes[choose(pool, first[:4], 2)]) == sorted(classes[first[4:]])
    alike = Seen.under(np.ones((9, WIDTH)), *blobs.head)
    assert len({0, *choose(alike, [0], 5)}) == 6


def test_the_estimate_corrects_for_labels_that_are_of_the_hardest_images():
    rng = np.random.default_rng(0)
    probabilities = softmax(3 * rng.normal(size=(2000, 5)), axis=1)
    classes = np.array([rng.choice(5, p=p) for p in probabilities])
    answers, hardest = probabilities.argmax(axis=1), probabilities.max(axis=1).argsort()[:60]
    truth = np.mean(answers == classes)
    stated = estimate(answers, probabilities, Labels(hardest, classes[hardest], np.ones(60)))
    assert np.mean((answers == classes)[hardest]) < truth - 0.2
    assert abs(stated.value - truth) < 0.05
    every = Labels(np.arange(2000), classes, np.ones(2000))
    assert estimate(answers, np.full((2000, 5), 0.2), every).value == pytest.approx(truth)


def test_the_interval_is_jeffreys_and_groups_that_differ_widen_it():
    assert Accuracy.of(0.7, 30)[1:] == pytest.approx(beta.interval(0.9, 21.5, 9.5))
    assert Accuracy.of(0.99, 30).high == 1
    classes, probabilities = np.repeat([0, 0, 0, 1], 50), np.tile([0.9, 0.1], (200, 1))
    alone, grouped = (of_a_test(probabilities, classes, x) for x in (None, np.arange(200) // 50))
    assert alone.accuracy.low > 0.68 and grouped.accuracy.low < 0.4
    assert alone.confusions == [(1, 0, 50)] and alone.never_answered == [1]
    assert alone.thresholds[0] == pytest.approx((0.5, 1, 0.75))


@pytest.mark.parametrize(
    ("wins", "losses", "is_harm"), [(0, 1, False), (0, 2, True), (4, 6, False)]
)
def test_adapting_is_dropped_only_on_clear_losses(wins, losses, is_harm):
    adapted = np.array([0] * wins + [1] * losses + [0] * 20)
    unadapted = np.array([1] * wins + [0] * losses + [0] * 20)
    assert did_harm(adapted, unadapted, np.zeros(len(adapted), int)) == is_harm


NAMES = ["cat", "crane", "crane", "Great Dane, dane", "unknown"]


def test_labels_name_old_and_new_classes():
    texts = [
        "CAT",
        "dane",
        "crane #2",
        "3",
        "unknown",
        "fox",
        "Fox",
        "new: cats",
        "cannot tell",
        "?",
    ]
    found = understand(texts, NAMES, 5, given=Numbering(first=0))
    assert [found.classes.get(text) for text in texts] == [0, 3, 2, 3, 4, 5, 5, 6, None, None]
    assert found.new_names == ("fox", "cats")


@pytest.mark.parametrize(("names", "count"), [(NAMES, 5), (None, 3), (None, 1000), (["1", "0"], 2)])
def test_each_class_has_a_spelling_that_reads_back(names, count):
    labels = spellings(names, count)
    assert understand(labels, names, count).classes == {x: n for n, x in enumerate(labels)}


def test_a_number_that_a_spreadsheet_has_respelt_keeps_its_meaning():
    found = understand(["1.0", "2", "3,00"], ["1.0", "2.0", "3.0"], 3, given=Numbering(first=0))
    assert found.classes == {"1.0": 0, "2": 1, "3,00": 2}
    assert understand(["3.0", "3"], NAMES, 5, given=Numbering(first=0)).classes == {
        "3.0": 3,
        "3": 3,
    }


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["cat", "cats"], "is it 'cat'"),
        (["cat", "badger", "badgr"], "is it 'badger'"),
        (["Katze", "Kranich"], "no label is one of"),
        (["crane"], "matches the classes"),
        (["cat", "nan"], "cannot tell"),
        (["cat", "-1"], "none of the model's"),
        (["cat", "7"], "no class index"),
        (["new: a\nb"], "one line"),
    ],
)
def test_a_label_that_looks_like_a_mistake_is_refused(texts, said):
    with pytest.raises(InputError, match=said):
        understand(texts, NAMES, 5)


FILES = ["=a.png", "# b.png", "sub/é.png"]


def test_the_sheet_keeps_what_a_spreadsheet_added(tmp_path):
    sheet = LabelSheet(tmp_path, FILES)
    sheet.path.write_text("Night shift\nNote;Label;File\n# checked\nblurry;crème;é.png\n", "cp1252")
    sheet.add([0, 1, 2])
    assert sheet.set(0, "=x", "") and not sheet.set(2, "dog", "")
    assert sheet.read() == {2: "crème", 0: "=x", 1: ""}
    assert sheet.path.read_text("utf-8-sig").splitlines() == [
        *["Night shift", "Note;Label;File", "# checked", "blurry;crème;é.png"],
        *[";'=x;'=a.png", ";;./# b.png"],
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("file,label\né.png,cat,dog\n", "put quotes"),
        ('file,label\né.png,"cat\n=a.png,dog\n', "close its quote"),
        ("file,label\né.png,cat\nsub/é.png,dog\n", "two labels"),
        ("é.png,cat\n", "no header"),
    ],
)
def test_a_sheet_that_could_be_misread_is_refused_and_left_alone(tmp_path, text, said):
    sheet = LabelSheet(tmp_path, FILES)
    sheet.path.write_text(text, "utf-8")
    with pytest.raises(InputError, match=said):
        sheet.set(2, "fox", "cat")
    assert sheet.path.read_text("utf-8") == text
