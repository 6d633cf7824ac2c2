"""Each stage by itself, around a learner that only counts. None of these tests runs a ViT."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from attent_jax import Batch, Frozen, InputError, Method, Outputs, Rows, StepInfo
from attent_jax.core.choices import MapChoice, WeightsChoice
from attent_jax.core.states import named_arrays
from attent_jax.methods.chain import Done, Inner, Now
from attent_jax.methods.drift import Limits, View, calibrate, placed, score
from attent_jax.methods.evidence import Evidence, agreement, familiarity
from attent_jax.methods.recolouring import pooled, tempered_transport
from attent_jax.methods.stages.camera import compare
from attent_jax.methods.stages.decide import goes_on
from attent_jax.methods.stages.gather import Gather
from attent_jax.methods.stages.inputs import FitMap, TryMap
from attent_jax.methods.stages.recall import Recall
from attent_jax.methods.stages.reports import Answer, Decision, Drift, Past, Recalled, Scene, Shift
from attent_jax.methods.stages.steer import Place, Steering, course_for
from attent_jax.methods.stages.weights import LearnFor, LearnShift
from attent_jax.models.edits import AffineMap
from attent_jax.models.heads.catalogue import SOFTMAX
from attent_jax.reports.choices import in_a_sentence, with_choice_in_words

YES, NO = jnp.array(True), jnp.array(False)
LIMITS = Limits(*jnp.array([0.3, 1.2, 2.0, 0.5]))
NORMAL = jnp.vstack([jnp.zeros(2), jnp.eye(2)])
CLEAN = jnp.array([[1.0, 0], [-1, 0]])  # the sample's features
SOURCE = {"attention_signature": NORMAL, "patches": NORMAL}
SOURCE["sample"] = jnp.hstack([jnp.zeros((2, 3)), CLEAN])
FROZEN = Frozen({"seen": jnp.zeros(())}, SOURCE)
PAST = Past(jnp.array([1.0, 0]), jnp.zeros(2), NORMAL, CLEAN[0], jnp.array([1.0, 0]))
NO_SHIFT = Shift.none(SOURCE, FROZEN.weights)


class Pairs:
    """A model whose images are pairs of numbers, which are also its features and its logits."""

    config = SimpleNamespace(classes=2, head=SOFTMAX.name, image_size=1)

    def __init__(self, bias=0):
        self.bias = bias

    def __call__(self, weights, images):
        return Outputs(images + self.bias, images + self.bias)

    def patches(self, weights, images):
        return images[:, None]

    def edited(self, edits):
        return Pairs(edits.maps[0].bias)


def counter(model):
    """Its weight is the number of images that it has learnt from, and so is each answer."""

    def answer(frozen, seen, images):
        return StepInfo(jnp.full((len(images), 2), seen), {}, jnp.full((len(images), 2), -seen))

    def step(frozen, seen, batch):
        info = answer(frozen, seen, batch.images)._replace(metrics={"loss": seen})
        return seen + batch.rows.count(), info

    return Method.answering(lambda x: x.weights["seen"], step, answer, lambda _, x: {"seen": x})


def now_of(images, *reports):
    batch = Batch(images, Rows(jnp.ones(len(images), bool)), jnp.arange(len(images)))
    return Now(Pairs(), FROZEN, batch).reporting(*reports)


def run(stage, nows, learner=counter):
    """Returns what came of each step."""
    whole, results = Inner([stage], learner), []

    @jax.jit
    def step(state, batch, reports):
        done = whole.at(state).step(Now(Pairs(), FROZEN, batch).reporting(*reports))
        return done.state, done.info, [*done.reports.values()]

    state = jax.jit(lambda: whole.init(nows[0]))()
    for now in nows:
        state, info, reports = step(state, now.batch, [*now.reports.values()])
        results.append(Done(state, info, now.reporting(*reports).reports))
    return results


def column(results, name):
    return [done.info.metrics[name].item() for done in results]


def view_at(x, y=0.0, scenes=16.0, distance=1.0, thumbnail=(0.0, 1.0)):
    position, numbers = jnp.array([x, y], float), jnp.array([distance, scenes])
    return View(position, position, numbers[0], jnp.array(thumbnail), numbers[1], jnp.ones(16))


def drift_at(*where, **others):
    return Drift(view_at(*where, **others), LIMITS, None, None)


def scene(is_same=NO, score=0.0, may_be_new=NO):
    return Scene(PAST, is_same, score, may_be_new)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (view_at(0.9), 0.9 / (0.3**2 + 2 / 16) ** 0.5),  # to one side
        (view_at(0, distance=2.8), 2.8 / (1.2 + 0.8 / 4)),  # far out on every side
        (view_at(9, scenes=1, distance=1.5), 1.5 / 2),  # the side of one scene says nothing
    ],
)
def test_the_drift_score_is_a_distance_over_its_limit(view, expected):
    assert score(view, LIMITS) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("subject_share", [0, 0.5])
def test_the_limits_find_how_much_of_a_signature_is_the_subjects(subject_share):
    rng, subjects = np.random.default_rng(0), np.arange(800) // 8
    shared, own = rng.standard_normal((100, 40))[subjects], rng.standard_normal((800, 40))
    signatures = 7 * (subject_share**0.5 * shared + (1 - subject_share) ** 0.5 * own)
    features = rng.standard_normal((100, 30))[subjects] + rng.normal(0, 0.01, (800, 30))
    statistics = {
        "attention_signature": np.vstack([signatures.mean(0), np.cov(signatures.T)]),
        "sample": np.hstack([np.zeros((800, 1)), signatures, features]),
    }
    limits = jax.jit(calibrate)({name: jnp.float32(values) for name, values in statistics.items()})
    assert subject_share**0.5 - 0.05 < limits.aside < subject_share**0.5 + 0.3
    assert 1 < limits.far_subject < limits.far_image < 1.5


def test_only_its_first_scenes_place_a_shift():
    assert placed(Place(jnp.zeros(2), 48), view_at(4)).position.tolist() == [1, 0]
    assert placed(Place(jnp.zeros(2), 128), view_at(4)).position.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("thumbnail", "scenes", "is_same", "may_be_new"),
    [((0.8, 0.6), 1, True, False), ((0, 1), 1, False, True), ((0, 1), 16, False, False)],
)
def test_a_camera_is_compared_with_its_past(thumbnail, scenes, is_same, may_be_new):
    view = view_at(0.3, 0.3, scenes, thumbnail=thumbnail)
    found = compare(PAST, Drift(view, LIMITS, 2, None))
    assert (found.is_same, found.may_be_new) == (is_same, may_be_new)
    assert found.score == pytest.approx(1)


@pytest.mark.parametrize(
    ("thumbnail", "drift", "score"),
    [((0.8, 0.6), 0.6, 0), ((0.8, 0.6), 1.2, 1), ((0.96, 0.28), 0.6, 1)],
    ids=["a visitor", "fog", "blur"],
)
def test_a_new_layout_that_looks_clean_is_no_shift_of_the_camera(thumbnail, drift, score):
    view = view_at(0.3, 0.3, 1, thumbnail=thumbnail)
    assert compare(PAST, Drift(view, LIMITS, drift, None)).score == pytest.approx(score)


def recalled(*steps):
    nows = [now_of(jnp.zeros((16, 2)), x, seen, Decision(on, NO, NO)) for x, seen, on in steps]
    return run(Recall(), nows)


def test_the_last_four_shifts_are_remembered():
    places = [3, 6, 3.1, 9, 12, 15, 3, 6]
    results = recalled(*((drift_at(x), scene(), YES) for x in places))
    assert column(results, "shift") == [1, 2, 1, 3, 4, 5, 1, 6]
    assert column(results, "restarted") == [0, 1, 0, 1, 1, 1, 0, 1]


def test_a_cameras_shift_is_forgotten_with_its_scene_and_not_at_any_other_rest():
    camera, usual = (drift_at(3, scenes=1), scene(is_same=YES), YES), (drift_at(3), scene(), YES)
    rest, new_scene = ((drift_at(0), scene(may_be_new=is_new), NO) for is_new in (NO, YES))
    results = recalled(usual, camera, rest, camera, new_scene, camera, usual)
    assert column(results, "shift") == [1, 2, 0, 2, 0, 3, 1]


@pytest.mark.parametrize(
    ("was_adapting", "drift", "seen", "is_switch", "expected"),
    [
        (NO, 1.1, scene(), NO, False),
        (YES, 1.1, scene(), YES, True),
        (YES, 0.9, scene(), NO, True),
        (YES, 0.9, scene(), YES, False),
        (YES, 5.0, scene(YES, 0.9), NO, False),
        (YES, 0.1, scene(YES, 1.1), YES, True),
    ],
)
def test_it_goes_on_while_the_shift_is_the_same(was_adapting, drift, seen, is_switch, expected):
    assert goes_on(was_adapting, drift, seen, Recalled(is_switch)) == expected


def test_the_map_is_fitted_again_when_the_shifts_images_have_doubled():
    def after(images_before, mean, adapting=YES):
        shift = NO_SHIFT._replace(images=jnp.float32(images_before))
        reports = (shift, scene(), Recalled(NO), Decision(adapting, NO, NO))
        return now_of(jnp.full((16, 2), mean, jnp.float32), *reports)

    nows = [after(0, 1, adapting=NO), *map(after, (0, 16, 32, 48, 240), range(2, 7))]
    biases = [done.state.own.bias[0] for done in run(FitMap(), nows)]
    assert (np.diff(biases, prepend=0) != 0).tolist() == [False, True, True, False, True, False]


def test_only_the_early_fits_of_an_unsettled_map_are_tried():
    tried = [NO_SHIFT._replace(images=jnp.float32(n)).is_tried_with(16) for n in range(0, 144, 16)]
    assert np.flatnonzero(tried).tolist() == [0, 1, 3]
    assert not NO_SHIFT._replace(evidence=Evidence(16, 16, 17)).is_tried_with(16)


@pytest.mark.parametrize(
    ("deviations", "sharpening", "gains"),
    [
        ([1.5, 0.25], 1, [1 / 1.5, 4]),
        ([1.5, 0.25], 0.5, [1 / 1.5, 2.5]),  # noise in one direction, and blur in the other
        ([0.2, 0.2], 0.5, [5, 5]),  # low contrast
        ([0.7, 0.1], 0.5, [1 / 0.7, 6]),  # half the contrast, and blur
    ],
)
def test_a_tempered_map_holds_back_only_its_sharpening(deviations, sharpening, gains):
    turn, mean = np.array([[0.6, 0.8], [-0.8, 0.6]]), np.array([3.0, -1])
    stream = jnp.vstack([mean, turn * np.square(deviations) @ turn.T])
    kernel, bias = tempered_transport(stream, NORMAL, 0, sharpening)
    np.testing.assert_allclose(turn.T @ (np.eye(2) + kernel) @ turn, np.diag(gains), 0.02, 1e-3)
    np.testing.assert_allclose(mean + mean @ kernel + bias, 0, atol=1e-4)


def test_pooled_moments_are_those_of_all_the_vectors():
    def moments(vectors):
        return jnp.vstack([vectors.mean(0), np.cov(vectors.T, bias=True)])

    vectors = np.random.default_rng(0).normal(np.arange(10)[:, None], size=(10, 2))
    found = pooled(moments(vectors[:6]), vectors[6:, None], Rows(jnp.ones(4, bool)), 10)
    np.testing.assert_allclose(found, moments(vectors), 1e-5)


@pytest.mark.parametrize(("moved", "choice"), [(-1, MapChoice.TO_SOURCE), (1, MapChoice.NONE)])
def test_a_map_answers_only_if_it_makes_the_images_more_familiar(moved, choice):
    images, fitted = jnp.ones((16, 2)), AffineMap(jnp.zeros((2, 2)), jnp.array([0.0, moved]), 0)
    source = Answer(Outputs(images, images))
    reports = (drift_at(3), scene(), NO_SHIFT, Decision(YES, YES, NO), source, fitted)
    [done] = run(TryMap(), [now_of(images, *reports)])
    assert done.info.metrics["map_choice"] == choice
    assert done.reports[Answer].outputs.logits[0].tolist() == [1, choice == MapChoice.NONE]
    assert done.reports[Shift].evidence.scenes == 16


def test_familiarity_is_the_cosine_to_the_nearest_clean_image():
    features, clean = np.split(np.random.default_rng(0).normal(3, 1, (25, 6)), [5])
    cosines = 1 - cdist(features - clean.mean(0), clean - clean.mean(0), "cosine")
    np.testing.assert_allclose(familiarity(features, clean), cosines.max(1), atol=1e-5)


def test_agreement_is_the_probability_that_two_answers_share():
    logits = jnp.log(jnp.array([[0.2, 0.8]]))
    assert agreement(logits, SOFTMAX, jnp.array([0.7, 0.3])) == pytest.approx(0.5, 1e-5)


@pytest.mark.parametrize(
    ("mean", "share", "settles"),
    [(1, 1, True), (-1, 1, False), (0.7, 1, False), (9, 1 / 16, False)],
)
def test_a_gain_of_three_standard_errors_on_enough_scenes_ends_the_trials(mean, share, settles):
    changes, rows = mean + np.resize([1.0, -1.0], 16), Rows(jnp.ones(16, bool))
    evidence = Evidence.none().added(changes, np.full(16, share), rows)
    assert (evidence.settles_it, evidence.favours_the_map) == (settles, mean > 0)


def test_learning_goes_on_from_the_recalled_shifts_weights():
    images = jnp.zeros((16, 2))
    shift = NO_SHIFT._replace(weights={"seen": jnp.float32(100)}, images_learnt=jnp.float32(100))
    given = (shift, Answer(Outputs(images + 7, images + 8)))
    steps = [(YES, YES, YES), (YES, NO, YES), (YES, NO, NO), (NO, YES, NO)]
    nows = [now_of(images, *given, Recalled(new), Decision(on, NO, x)) for on, new, x in steps]
    results = run(LearnShift(), nows)
    assert [done.reports[Shift].weights["seen"] for done in results] == [116, 132, 132, 132]
    assert [done.info.logits[0, 0] for done in results] == [100, 116, 7, 7]
    assert [done.info.features[0, 0] for done in results] == [-100, -116, 8, 8]
    choices = [WeightsChoice.LEARN] * 2 + [WeightsChoice.KEEP_LEARNT, WeightsChoice.SOURCE]
    assert column(results, "weights_choice") == choices


@pytest.mark.parametrize(
    ("placed_at", "was_adapting", "view", "expected"),
    [
        (None, NO, view_at(0.4), (False, False)),  # the limit for 16 scenes is 0.505
        (None, NO, view_at(0.6), (True, False)),
        (None, NO, view_at(9, scenes=3), (False, False)),
        (0.6, YES, view_at(0.4), (True, False)),
        (0.6, YES, view_at(0.2), (False, False)),
        (0.6, YES, view_at(-0.6), (True, True)),
    ],
)
def test_steering_adapts_goes_on_and_starts_over(placed_at, was_adapting, view, expected):
    shift = Place(jnp.array([placed_at or 0.0, 0]), jnp.float32(16 if placed_at else 0))
    assert course_for(Steering(shift, was_adapting), view) == expected


def test_learning_stops_after_its_images_and_the_answers_keep_their_features():
    results = run(LearnFor(6), [now_of(jnp.zeros((4, 2)))] * 4)
    assert [done.info.logits[0, 0] for done in results] == [0, 4, 8, 8]
    assert [done.info.features[0, 0] for done in results] == [0, -4, -8, -8]
    np.testing.assert_array_equal(column(results, "loss"), [0, 4, np.nan, np.nan])
    assert list(named_arrays(results[-1].state)) == ["learn_for", "method"]


@pytest.mark.parametrize("stage", [LearnFor(1), Gather(2, 1)])
def test_a_users_learner_needs_no_features(stage):
    def own(model):
        def step(frozen, seen, batch):
            return seen + batch.rows.count(), StepInfo(predict(frozen, seen, batch.images), {})

        init, _, predict, *_ = counter(model)
        return Method(init, step, predict)

    last = run(stage, [now_of(jnp.zeros((1, 1, 1, 3)))] * 3, own)[-1].info
    assert last.features is None and last.logits.min() > 0


@pytest.mark.parametrize(
    ("size", "learnt"), [(1, [0, 0, 0, 4, 4]), (2, [0, 4, 4, 8, 8]), (3, [3, 6, 9, 12, 15])]
)
def test_small_batches_are_answered_at_once_and_learnt_from_together(size, learnt):
    results = run(Gather(4, size), [now_of(jnp.zeros((size, 1, 1, 3)))] * 5)
    assert [done.state.inner for done in results] == learnt
    assert [done.info.logits[0, 0] for done in results] == [0, *learnt[:-1]]
    with pytest.raises(InputError, match="larger than"):
        run(Gather(4, size), [now_of(jnp.zeros((size + 1, 1, 1, 3)))])


@pytest.mark.parametrize(
    ("map_", "weights", "words"),
    [
        (0, 0, None),
        (MapChoice.NONE, WeightsChoice.SOURCE, "source"),
        (MapChoice.NONE, WeightsChoice.LEARN, "learn"),
        (MapChoice.TO_OWN_PAST, WeightsChoice.SOURCE, "recolour to own past"),
        (MapChoice.TO_SOURCE, WeightsChoice.KEEP_LEARNT, "recolour and keep learnt"),
    ],
)
def test_a_choice_in_words(map_, weights, words):
    row = {"map_choice": int(map_), "weights_choice": int(weights)}
    assert with_choice_in_words(row) == {"choice": words}


@pytest.mark.parametrize(
    ("steps", "shifts", "said"),
    [
        ({}, 0, "There were too few images for one step"),
        ({"source": 3}, 0, "The images had not shifted"),
        ({"learn": 1}, 1, "one shift in one batch. Recolouring did not help. It learnt from one"),
        (
            {"source": 2, "recolour and learn": 4, "recolour and keep learnt": 1},
            2,
            "The model met 2 different shifts in 7 batches. It recoloured 5 batches, learnt from "
            "4 batches, and left 2 batches to the source model.",
        ),
    ],
)
def test_the_closing_sentence(steps, shifts, said):
    assert said in in_a_sentence({"steps": steps, "shifts": shifts})
