"""The drift score, and the fast recipe that it steers."""

import re

import jax
import numpy as np
import pytest
from PIL import Image

from attent_jax import Adapter, Batch, InputError, load, make_method, measure
from attent_jax.core.settings import MethodSettings
from attent_jax.methods.catalogue import Conditions
from attent_jax.methods.choice import choose_method
from attent_jax.methods.drift import view_of, whitened
from attent_jax.stats.early import signatures_of
from attent_jax.stored.statistics import load_statistics, save_statistics
from tests import samples
from tests.soak import assert_same_run
from tests.speed import slow
from tests.world import dimmed, glared, plain_outputs, scenes

FAST = ("--recipe", "fast")


def test_a_batch_lies_at_a_mahalanobis_distance_in_which_a_scene_counts_once(world):
    def signatures(images):
        entropy = plain_outputs(world.model, images).attention_entropy[:, 0].astype(np.float64)
        return np.hstack([entropy.mean(-1), entropy.std(-1)])

    source, images = signatures(scenes(256, seed=0)), glared(scenes(8))
    covariance = np.cov(source.T, bias=True)
    inverse = np.linalg.inv(covariance + 0.003 * np.diag(np.diag(covariance))) / 4
    gaps = signatures(images) - source.mean(0)
    gaps /= np.maximum(np.sqrt(np.sum(gaps @ inverse * gaps, 1, keepdims=True)) / 1.5, 1)
    expected = np.sqrt(gaps.mean(0) @ inverse @ gaps.mean(0))

    model, frozen = load(world.model, stats=world.stats)

    @jax.jit
    def view(images):
        found, _ = signatures_of(model, frozen.weights, images)
        return view_of(Batch.of(images), whitened(found, frozen.statistics))

    for each in map(view, (images, images[np.array([*range(8), 0, 0, 0, 5])])):
        assert (np.linalg.norm(each.position), each.scenes) == pytest.approx((expected, 8), 1e-3)


@pytest.mark.slow
def test_the_command_the_adapter_and_a_run_give_one_drift_score(attent, world, tmp_path):
    images, model = dimmed(scenes(16)), {"model": world.model, "stats": world.stats}
    np.savez(data := tmp_path / "data.npz", images=images)
    said = attent("drift", "--data", data, "--model", world.model, "--stats", world.stats)
    found = []
    for drift in ("record", "steer", "auto"):
        run = world.adapt(attent, images, "--drift", drift, "--batch-size", 16, method="source")
        found += run.column("drift", float, "steps")
    learning, frozen = Adapter(**model, method="source", batch_size=16), Adapter(**model)
    frozen.freeze()
    for adapter in (learning, frozen):
        list(adapter.predict_each(images))
        found.append(adapter.drift)
    printed = float(re.search(r"Shifted: the drift score of 16 images is ([\d.]+),", said)[1])
    assert found == pytest.approx([printed] * 5, abs=0.006) and printed > 1


def test_statistics_with_no_sample_still_steer_and_name_the_fix(attent, world, tmp_path):
    statistics = load_statistics(world.stats)
    del statistics.entries["sample"]
    (folder := tmp_path / "old").mkdir()
    save_statistics(statistics, folder, {})
    flags = ("--drift", "steer", "--batch-size", 16)
    run = world._replace(stats=folder).adapt(attent, dimmed(scenes(16)), *flags, method="source")
    assert run.column("adapting", int, "steps") == [1] and run.column("drift", str, "steps") == [""]
    assert "run `attent collect`" in attent.stderr
    asked = ("--data", run.folder.with_suffix(".npz"), "--model", world.model, "--stats", folder)
    assert "with a sample of clean images: run `attent collect`" in attent.refuses("drift", *asked)
    with pytest.raises(InputError, match="run `attent collect`"):
        print(Adapter(world.model, stats=folder, method="source").drift)


@pytest.mark.parametrize(("depth", "early"), [(2, 1), slow(12, 3)])
def test_the_early_blocks_give_the_signature_and_a_model_at_rest_goes_on(tmp_path, depth, early):
    tensors = samples.to_google_layout(samples.random_hf_tensors(depth=depth), heads=2)
    path, images = samples.save_npz(tmp_path / "model.npz", tensors), scenes(8)
    plain, (model, frozen) = plain_outputs(path, images), load(path)
    entropy = plain.attention_entropy[:, :early]
    expected = np.stack([entropy.mean(-1), entropy.std(-1)], -1).reshape(8, -1)
    signatures, _ = jax.jit(signatures_of, static_argnums=0)(model, frozen.weights, images)
    np.testing.assert_allclose(signatures, expected, atol=1e-4)

    frozen = measure(model, frozen, [images], "source", drift="steer")
    method = make_method(model, "source", drift="steer")
    _, info = jax.jit(method.step)(frozen, method.init(frozen), Batch.of(images))
    assert not info.metrics["adapting"]
    np.testing.assert_allclose(info.logits, plain.logits, atol=1e-4)


def test_it_rests_adapts_starts_over_and_rests_again(attent, world):
    clean = scenes(32 * 6)
    parts = np.split(clean, [32, 96, 160])
    images = np.concatenate([parts[0], dimmed(parts[1]), glared(parts[2]), parts[3]])
    run, truth = world.adapt(attent, images, *FAST), world.classes(clean)
    assert run.column("adapting", int, "steps") == [0] * 2 + [1] * 8 + [0] * 2
    assert run.column("restarted", int, "steps") == [0] * 6 + [1] + [0] * 5
    assert run.column("loss", str, "steps")[0] == ""
    right, before = np.array(run.column("prediction", int)) == truth, world.classes(images) == truth
    assert right[:32].all() and right[160:].all()
    assert right[32:160].mean() > before[32:160].mean() + 0.2
    fresh = world.adapt(attent, images[96:160], *FAST)
    assert fresh.answers == run.answers[96:160]
    assert Image.open(run.folder / "drift.png").width > 500


def test_few_scenes_are_never_learnt_from(attent, world):
    frames = np.concatenate(
        [np.repeat(dimmed(scenes(2)), 8, axis=0), np.zeros((16, 16, 16, 3), "u1")]
    )
    run = world.adapt(attent, frames, *FAST)
    assert run.column("adapting", int, "steps") == [0, 0]
    assert run.column("prediction", int) == world.classes(frames).tolist()


@pytest.mark.slow
def test_small_batches_are_answered_from_the_last_state_and_learnt_from_together(
    attent, world, on_devices
):
    images, flags = dimmed(scenes(20)), ("--lr", 0.3)
    together = world.adapt(attent, images, *flags, "--batch-size", 6, method="attent+tent")
    on_devices(3)
    gathered = ("--batch-size", 2, "--gather", 5)
    alone = world.adapt(attent, images, *flags, *gathered, method="attent+tent")
    np.testing.assert_allclose(*(x.column("confidence", float) for x in (alone, together)), 1e-3)


@pytest.mark.slow
def test_it_resumes_exactly_and_gives_the_same_on_three_devices(
    attent, world, tmp_path, stop_after, on_devices
):
    """Its batches are small, so the stop also falls amid images that are being gathered."""
    images = np.concatenate([dimmed(scenes(60)), glared(scenes(40, seed=2))])
    np.savez(data := tmp_path / "stream.npz", images=images)
    flags = (*FAST, "--batch-size", 5, "--no-shuffle", "--model", world.model)

    def command(out):
        return ("adapt", "--data", data, "--out", tmp_path / out, *flags, "--stats", world.stats)

    on_devices(1)
    attent(*command("unbroken"))
    stop_after(6)
    assert "steps are saved" in attent.refuses(*command("stopped"))
    attent(*command("stopped"))
    unbroken, stopped = (attent.run_in(tmp_path / out) for out in ("unbroken", "stopped"))
    assert stopped.answers == unbroken.answers
    assert_same_run(stopped.folder, unbroken.folder)
    assert sum(unbroken.column("restarted", int, "steps")) == 1

    on_devices(3)
    attent(*command("three"))
    three = attent.run_in(tmp_path / "three")
    assert three.column("prediction") == unbroken.column("prediction")
    np.testing.assert_allclose(
        *(x.column("confidence", float) for x in (three, unbroken)), atol=5e-3
    )


@pytest.mark.slow
def test_flags_override_the_recipe_and_a_config_takes_it(attent, world, tmp_path):
    images = scenes(16)
    settings = world.adapt(attent, images, "--lr", 0.5, *FAST, "--drift", "record").result[
        "settings"
    ]
    assert (settings["lr"], settings["drift"], settings["optimizer"]) == (0.5, "record", "adam")

    np.savez(tmp_path / "data.npz", images=images, labels=world.classes(images))
    (tmp_path / "own.toml").write_text('[[grid]]\nmethod = "source"\n[[grid]]\nrecipe = "fast"\n')
    model = ("--model", world.model, "--stats", world.stats, "--out", tmp_path / "grid")
    table = attent("evaluate", tmp_path / "own.toml", "--data", tmp_path / "data.npz", *model)
    assert "| method | recipe | ours |" in table


def test_each_cell_of_a_sweep_starts_over_with_its_own_settings():
    def program(drift, lr, seed=0):
        return choose_method(MethodSettings("deyo", lr, drift=drift), Conditions(seed=seed)).program

    assert program("record", 0.1) == program("record", 0.2, seed=1)
    assert len({program("steer", 0.1), program("steer", 0.2), program("steer", 0.1, 1)}) == 3


def test_gathering_needs_the_batch_size(world):
    with pytest.raises(InputError, match="give batch_size"):
        make_method(load(world.model)[0], "tent", gather=4)


def test_the_command_answers_in_one_line(attent, world, tmp_path):
    def ask(images):
        np.savez(tmp_path / "data.npz", images=images)
        return (
            "drift",
            "--data",
            tmp_path / "data.npz",
            "--model",
            world.model,
            "--stats",
            world.stats,
        )

    [clean], [dim] = (attent(*ask(x)).splitlines() for x in (scenes(65), dimmed(scenes(65))))
    assert clean.startswith("Not shifted") and "0 of 5 batches" in clean
    assert dim.startswith("Shifted") and "65 images" in dim
    assert "fog has no severity" in attent.refuses(*ask(scenes(65)), "--corrupt", "fog")


@pytest.mark.slow
def test_what_the_recipe_cannot_work_with_is_refused(attent, pets):
    resnet = samples.CHECKPOINTS / "hf_resnet"
    assert "ResNet" in attent.refuses_to_adapt(pets, model=resnet, method="recolour")
    stats = attent.collect(pets, "--for", "attent")
    line = attent.refuses_to_adapt(pets, "--stats", stats, "--drift", "steer", method="attent")
    stats = attent.collect(pets, "--for", line.split("--for ")[1].strip("`"))
    attent.adapt(pets, "--stats", stats, "--drift", "steer", method="attent")


@pytest.mark.slow
def test_single_images_with_no_batch_size_are_gathered_as_the_command_gathers_them(attent, world):
    images, (model, frozen) = dimmed(scenes(20)), load(world.model, stats=world.stats)
    method, answers = make_method(model, recipe="fast"), []
    state, step = method.init(frozen), jax.jit(method.step)
    for image in images:
        state, info = step(frozen, state, Batch.of(image[None]))
        answers.append(int(info.logits.argmax()))
    run = world.adapt(attent, images, *FAST, "--batch-size", 1)
    assert answers == run.column("prediction", int) != world.classes(images).tolist()


@pytest.mark.parametrize("settings", [{"drift": "steer"}, {"recipe": "fast", "batch_size": 16}])
def test_a_batch_too_small_to_ever_adapt_is_refused(world, settings):
    model, frozen = load(world.model, stats=world.stats)
    method = make_method(model, "source", **settings | {"batch_size": 16})
    with pytest.raises(InputError, match="gather=16"):
        method.step(frozen, method.init(frozen), Batch.of(scenes(1)))


@pytest.mark.slow
def test_a_step_that_learnt_nothing_has_no_loss(attent, world):
    images = np.concatenate([scenes(16), world.one_class(16)])
    flags = ("--batch-size", 16, "--on-collapse", "ignore")
    run = world.adapt(attent, images, *flags, "--learn-from", "varied", method="tent")
    assert run.column("varied", int, "steps") == [1, 0]
    for name in ("loss", "grad_norm"):
        assert [bool(cell) for cell in run.column(name, table="steps")] == [True, False]
