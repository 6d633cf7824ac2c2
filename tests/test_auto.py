"""The auto recipe, on a tiny model whose classes are known."""

import re
import sys
from pathlib import Path
from types import ModuleType

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from attent_jax import Adapter, Batch, InputError, load, make_method, measure
from attent_jax.methods.recipes import auto
from attent_jax.stats import sample
from attent_jax.stored.statistics import SHIPPED, load_shipped, load_statistics
from tests.soak import assert_same_run
from tests.world import dimmed, glared, plain_outputs, scenes

AUTO = ("--recipe", "auto")


def steps(run, column, kind=str):
    return run.column(column, kind, "steps")


def shaken(image, count, seed=0):
    noise = np.random.default_rng(seed).integers(-2, 3, (count, *image.shape))
    return np.clip(image + noise, 0, 255).astype(np.uint8)


def test_it_rests_adapts_and_returns_to_what_it_learnt(attent, world):
    clean, others = scenes(64), scenes(64, seed=2)
    parts = [others[:32], dimmed(clean), glared(others), others[32:], dimmed(clean[32:])]
    run = world.adapt(attent, np.concatenate(parts), *AUTO, "--learn-for", 32)
    assert steps(run, "shift", int) == [0] * 2 + [1] * 4 + [2] * 4 + [0] * 2 + [1] * 2
    rest, learn, keep = (
        ["source"] * 2,
        ["recolour and learn"] * 2,
        ["recolour and keep learnt"] * 2,
    )
    assert steps(run, "choice") == rest + learn + keep + learn + keep + rest + keep
    assert "It recoloured 10 batches, learnt from 4 batches, and left 4 batches" in attent.stdout
    answers, truth = np.array(run.column("prediction", int)), world.classes(clean)
    np.testing.assert_array_equal(answers[[*range(32), *range(160, 192)]], world.classes(others))
    gain = np.mean(answers[32:96] == truth) - np.mean(world.classes(dimmed(clean)) == truth)
    assert gain > 0.3
    assert np.mean(answers[-32:] == truth[32:]) > np.mean(answers[64:96] == truth[32:]) - 0.1

    attent(
        "export",
        run.folder,
        "--shift",
        "last",
        "--out",
        exported := attent.new_path().with_suffix(".npz"),
    )
    again = plain_outputs(exported, parts[-1]).logits.argmax(-1)
    np.testing.assert_array_equal(again, answers[-32:])


@pytest.mark.slow
def test_clean_feeds_keep_the_sources_answers(attent, world):
    feeds = [scenes(64, seed=3), world.one_class(32), shaken(scenes(1)[0], 32)]
    run = world.adapt(attent, images := np.concatenate(feeds), *AUTO)
    assert run.column("prediction", int) == world.classes(images).tolist()
    assert "The images had not shifted" in attent.stdout


def test_a_fixed_camera_is_recoloured_to_its_own_past(attent, world):
    frames = np.concatenate([shaken(scene, 48) for scene in scenes(6, seed=4)])
    is_dim = np.tile(np.arange(48) // 16 == 1, 6)
    seen = np.where(is_dim[:, None, None, None], dimmed(frames), frames)
    run = world.adapt(attent, seen, *AUTO)
    assert steps(run, "choice") == ["source", "recolour to own past", "source"] * 6
    truth = world.classes(frames)
    assert np.mean((world.classes(seen) == truth)[is_dim]) < 0.5
    assert np.mean((np.array(run.column("prediction", int)) == truth)[is_dim]) > 0.8


@pytest.mark.slow
def test_a_cameras_map_is_used_only_if_it_brings_the_scenes_answer_back(world):
    model, frozen = load(world.model, stats=world.stats)
    method, frames = make_method(model, "source", drift="auto"), shaken(scenes(6, seed=4)[0], 16)
    step, dim = jax.jit(method.step), Batch.of(dimmed(frames))
    state, _ = step(frozen, method.init(frozen), Batch.of(frames))
    assert step(frozen, state, dim)[1].metrics["evidence"] > 0

    # The same scene and features, but an answer that the dim frames still get.
    unadapted = model(frozen.weights, dim.images).logits
    past = state.inner.own._replace(answer=jax.nn.softmax(unadapted).mean(axis=0))
    _, info = step(frozen, state.replace(inner=state.inner.replace(own=past)), dim)
    assert info.metrics["adapting"] and info.metrics["evidence"] < 0
    np.testing.assert_allclose(info.logits, unadapted, atol=1e-4)


def test_a_shift_returns_to_its_own_map_after_a_cameras_has_been_forgotten(attent, world):
    first, second = (shaken(scene, 16) for scene in scenes(2, seed=4))
    parts = [glared(scenes(32)), first, dimmed(first), second, glared(scenes(16))]
    run = world.adapt(attent, np.concatenate(parts), *AUTO)
    assert steps(run, "shift", int) == [1, 1, 0, 2, 0, 1]
    assert np.mean(run.column("prediction", int)[-16:] == world.classes(scenes(16))) > 0.6


@pytest.mark.slow
def test_a_map_that_takes_the_features_further_away_is_not_used(world):
    """Every image is in the sample, so no map can make it more familiar."""
    model, frozen = load(world.model, stats=world.stats)
    images = dimmed(scenes(16))
    rows = np.array(frozen.statistics["sample"])
    rows[:16, -16:] = plain_outputs(world.model, images).features
    frozen = frozen._replace(statistics=frozen.statistics | {"sample": rows})
    method = make_method(model, "source", drift="auto")
    state, info = jax.jit(method.step)(frozen, method.init(frozen), Batch.of(images))
    assert info.metrics["adapting"] and info.metrics["evidence"] < 0
    for logits in (info.logits, method.predict(frozen, state, images)):
        np.testing.assert_allclose(logits, plain_outputs(world.model, images).logits, atol=1e-3)


@pytest.mark.slow
def test_a_shift_that_only_the_features_show_is_adapted_to(world):
    """Moving the final LayerNorm's bias leaves the attention as it was."""
    model, frozen = load(world.model, stats=world.stats)
    clean = np.asarray(frozen.statistics["sample"])[:, -16:]
    look = np.linalg.eigh(np.cov(clean.T))[1][:, 0] * clean.var(axis=0).sum() ** 0.5
    moved = {"final_norm/bias": frozen.weights["final_norm/bias"] + look.astype(np.float32)}
    method = make_method(model, "source", drift="auto")
    step, state = jax.jit(method.step), method.init(frozen)
    first, second = map(Batch.of, np.split(scenes(32, seed=3), 2))

    assert not step(frozen, state, first)[1].metrics["adapting"]
    for batch in (first, second):
        state, info = step(frozen._replace(weights=frozen.weights | moved), state, batch)
        assert info.metrics["drift"] < 1 and info.metrics["adapting"]


def test_the_example_of_a_new_stage(world, monkeypatch):
    guide = (Path(__file__).parent.parent / "CONTRIBUTING.md").read_text("utf-8")
    [(path, code)] = re.findall(r"```python\n# (\S+)\.py\n(.*?)```", guide, re.S)
    module = ModuleType(path.replace("/", "."))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(code, vars(module))
    recipe, names = Path(auto.__file__).read_text("utf-8"), {}
    for before, added in re.findall(r"^ (.*\n)\+(.*\n)", guide, re.M):
        assert recipe.count(before) == 1
        recipe = recipe.replace(before, before + added)
    exec(recipe, names)
    monkeypatch.setattr(auto, "stages", names["stages"])

    model, frozen = load(world.model, stats=world.stats)
    method, counts = make_method(model, "source", drift="auto"), []
    state, step = method.init(frozen), jax.jit(method.step)
    for images in (dimmed(scenes(16)), scenes(16), glared(scenes(16))):
        state, info = step(frozen, state, Batch.of(images))
        counts.append(info.metrics["shifted_images"])
        head = info.features @ frozen.weights["head/kernel"] + frozen.weights["head/bias"]
        np.testing.assert_allclose(info.logits, head, atol=1e-3)
    assert counts == [16, 16, 32]


def test_the_sample_is_the_same_in_any_order_and_holds_an_image_once(world, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_IMAGES", 20)
    images, (model, frozen) = scenes(32), load(world.model)
    one, other = (
        measure(model, frozen, batches, recipe="auto").statistics["sample"]
        for batches in (np.split(images, 2), [images[16:], images[16:], images[15::-1]])
    )
    np.testing.assert_allclose(one, other, atol=1e-4)
    nearest = cdist(one[:, -16:], plain_outputs(world.model, images).features)
    assert len(set(nearest.argmin(1))) == 20 and nearest.min(1).max() < 1e-3

    few = measure(model, frozen, [images[:16]], recipe="auto")
    with pytest.raises(InputError, match=r"16 different images.* 32 or more"):
        make_method(model, recipe="auto").init(few)


def test_the_shipped_sample_changes_no_stored_runs_fingerprint():
    released = load_statistics(SHIPPED).fingerprint
    assert released.startswith("39a534bb44ec")
    assert load_shipped().fingerprint_for({"patches"}) == released
    assert load_shipped().fingerprint_for({"sample"}) != released


@pytest.mark.parametrize("batch_size", [16, 1])
@pytest.mark.slow
def test_it_is_the_same_after_a_resume_on_three_devices_and_in_an_adapter(
    attent, world, tmp_path, stop_after, on_devices, batch_size
):
    images = np.concatenate([dimmed(scenes(32)), glared(scenes(32, seed=2)), dimmed(scenes(12))])
    np.savez(data := tmp_path / "stream.npz", images=images)
    flags = (*AUTO, "--batch-size", batch_size, "--no-shuffle", "--model", world.model)

    def command(out):
        return ("adapt", "--data", data, "--out", tmp_path / out, *flags, "--stats", world.stats)

    attent(*command("unbroken"))
    stop_after(40 // batch_size)
    assert "steps are saved" in attent.refuses(*command("stopped"))
    attent(*command("stopped"))
    unbroken = attent.run_in(tmp_path / "unbroken")
    assert_same_run(tmp_path / "stopped", unbroken.folder)
    if batch_size == 1:
        answers = Adapter(world.model, stats=world.stats, recipe="auto").predict_each(images)
        confidences = [answer.confidence for answer in answers]
    else:
        on_devices(3)
        attent(*command("three"))
        three = attent.run_in(tmp_path / "three")
        assert steps(three, "choice") == steps(unbroken, "choice")
        assert three.column("prediction") == unbroken.column("prediction")
        confidences = three.column("confidence", float)
    np.testing.assert_allclose(confidences, unbroken.column("confidence", float), atol=5e-3)


def test_a_config_takes_it(attent, world, tmp_path):
    images = scenes(16)
    np.savez(tmp_path / "data.npz", images=dimmed(images), labels=world.classes(images))
    (tmp_path / "own.toml").write_text('[[grid]]\nmethod = "source"\n[[grid]]\nrecipe = "auto"\n')
    model = ("--model", world.model, "--stats", world.stats, "--out", tmp_path / "grid")
    attent("evaluate", tmp_path / "own.toml", "--data", tmp_path / "data.npz", *model)
    [cell] = tmp_path.glob("grid/cells/*/*/*zerosiam*/*/*")
    assert attent.run_in(cell).result["choices"]["steps"] == {"recolour and learn": 1}


def test_what_it_cannot_work_with_is_refused(attent, pets):
    assert "cannot steer neo" in attent.refuses_to_adapt(pets, *AUTO, method="neo")
    stats = attent.collect(pets, "--for", "attent")
    line = attent.refuses_to_adapt(pets, *AUTO, "--stats", stats, method="zerosiam+align")
    assert "`attent collect --for auto`" in line
    stats = attent.collect(pets, "--for", "auto")
    assert "features of 7 of the images, and no pixels" in attent.stdout
    line = attent.refuses_to_adapt(pets, *AUTO, "--stats", stats, method="zerosiam")
    assert "7 different images" in line
