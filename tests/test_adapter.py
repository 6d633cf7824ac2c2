"""The object for a service."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from PIL import Image

from attent_jax import Adapter, InputError
from tests import samples
from tests.speed import slow
from tests.world import dimmed, plain_outputs, scenes

IMAGES = scenes(40) // 2 + 50


@pytest.fixture
def make(world):
    usual = {"stats": world.stats, "batch_size": 8, "lr": 0.3}
    return lambda **settings: Adapter(world.model, **usual | {"recipe": "paper"} | settings)


def answers(adapter, images=IMAGES):
    return np.stack([answer.probabilities for answer in adapter.predict_each(images)])


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        (
            {"method": "attent+tent", "batch_size": 8, "lr": 0.3},
            ("--method", "attent+tent", "--batch-size", 8, "--lr", 0.3),
        ),
        slow({"recipe": "fast"}, ("--recipe", "fast", "--batch-size", 1)),
    ],
)
def test_one_image_at_a_time_gives_the_predictions_of_adapt(attent, world, settings, flags):
    run = world.adapt(attent, IMAGES, *flags)
    given = list(Adapter(world.model, stats=world.stats, **settings).predict_each(iter(IMAGES)))
    assert (
        [x.index for x in given] == run.column("prediction", int) != world.classes(IMAGES).tolist()
    )
    np.testing.assert_allclose([x.confidence for x in given], run.column("confidence", float), 5e-3)


def test_every_spelling_of_an_image_gives_one_answer_and_no_size_compiles(make, tmp_path, caplog):
    adapter, pixels = make(method="tent", lr=0, batch_size=2), samples.photo(0)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    turned, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(pixels)).save(turned, "PNG", exif=exif)
    spellings = [pixels, path, str(path), Image.open(path).convert("RGBA"), Image.open(turned)]
    given = answers(adapter, [*spellings, turned.getvalue(), jax.numpy.asarray(pixels)])
    assert (given == given[0]).all()
    with jax.log_compiles():
        answers(adapter, [samples.photo(n, 20 + 9 * n, 200 - n) for n in range(9)])
    assert "Compiling" not in caplog.text
    assert len(list(itertools.islice(adapter.predict_each(itertools.repeat(pixels)), 3))) == 3


def test_a_bad_image_raises_and_changes_nothing(make, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    bad = {
        "cut.png": tmp_path / "cut.png",
        "gone.png": tmp_path / "gone.png",
        "uint8": IMAGES[0] / 255,
        "height, width, 3": IMAGES[0].transpose(2, 0, 1),
        "predict_each": IMAGES,
        "no pixels": IMAGES[0][:0],
        "NoneType": None,
        "no fixed white": Image.new("F", (9, 9)),
    }
    adapter = make()
    expected = answers(adapter)
    adapter.reset()
    given = []
    for image, (cause, broken) in zip(IMAGES, itertools.cycle(bad.items())):
        with pytest.raises(InputError, match=cause):
            adapter.predict(broken)
        given.append(adapter.predict(image).probabilities)
    np.testing.assert_array_equal(given, expected)
    for one in (IMAGES[0], IMAGES[0, ..., 0], Image.new("RGB", (9, 9)), "a.png"):
        with pytest.raises(InputError, match="takes many"):
            adapter.predict_each(one)


def test_frozen_it_learns_nothing_and_still_scores_drift(make, world):
    adapter = make(batch_size=16)
    adapter.freeze()
    assert adapter.drift is None
    images = dimmed(scenes(40))
    source = jax.nn.softmax(plain_outputs(world.model, images).logits)
    np.testing.assert_allclose(answers(adapter, images), source, rtol=0.01)
    assert adapter.drift > 1
    adapter.unfreeze()
    assert np.abs(np.log(answers(adapter, images) / source)).max() > 1
    answers(adapter, scenes(24))
    assert adapter.drift < 1


@pytest.mark.slow
def test_a_save_in_mid_batch_goes_on_exactly(make, tmp_path):
    first, second, path = make(recipe="fast"), make(recipe="fast"), tmp_path / "state.npz"
    images = dimmed(scenes(40))
    first.save(path)
    answers(first, images[:21])
    first.save(path)
    second.restore(path)
    assert second.drift == first.drift > 1
    np.testing.assert_array_equal(answers(second, images[21:]), answers(first, images[21:]))

    with pytest.raises(InputError, match=r"--lr 0\.3"):
        make(recipe="fast", lr=0.1).restore(path)
    np.savez(mine := tmp_path / "mine.npz", images=IMAGES)
    for use in (first.save, first.restore):
        with pytest.raises(InputError, match=r"mine\.npz"):
            use(mine)
    np.testing.assert_array_equal(np.load(mine)["images"], IMAGES)


@pytest.mark.slow
def test_its_export_answers_as_it_does(make, tmp_path):
    adapter = make(recipe="fast", recolour="patches", lr=0.01)
    answers(adapter, IMAGES[:32])
    adapter.export(tmp_path / "model", shift="last")
    exported = jax.nn.softmax(plain_outputs(tmp_path / "model", IMAGES[32:]).logits)
    np.testing.assert_allclose(exported, answers(adapter, IMAGES[32:]), atol=1e-3)


def test_threads_lose_no_image_and_no_step(make):
    adapter, same = make(method="tent", lr=0.01), [IMAGES[0]] * 64
    in_turn = answers(adapter, same).max(axis=1)
    adapter.reset()
    with ThreadPoolExecutor(8) as pool:
        at_once = [answer.confidence for answer in pool.map(adapter.predict, same)]
    assert len(set(in_turn)) == 8
    np.testing.assert_array_equal(sorted(at_once), sorted(in_turn))


@pytest.mark.slow
def test_it_counts_collapses(make):
    adapter = make(method="tent", lr=3, clip_norm=0, batch_size=32)
    answers(adapter, scenes(256))
    assert adapter.collapses == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"learning_rate": 1}, "unknown setting"),
        ({"lr": "0.1"}, "give a number"),
        ({"recipe": "quick"}, "paper, fast"),
        ({"seed": np.int64(-1)}, "out of range"),
        ({"optimizer": "adam", "momentum": np.float32(1)}, "below 1"),
        ({"drift": "steer", "batch_size": 3}, "--gather"),
        ({"stats": None}, "attent collect"),
    ],
)
def test_bad_settings_are_named(make, settings, words):
    with pytest.raises(InputError, match=words):
        make(**settings)


def test_a_resnet_that_would_need_a_batch_is_refused():
    with pytest.raises(InputError, match="cannot answer one image"):
        Adapter(samples.CHECKPOINTS / "hf_resnet", method="tent")
