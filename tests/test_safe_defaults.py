"""A user who gives no flags gets a right answer or a refusal."""

import json
import os
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from attent_jax import Adapter, Batch, Frozen, InputError, Outputs, load, make_method, measure
from attent_jax.assembly.images import open_images
from attent_jax.cli.main import parse
from attent_jax.commands.grids.config import read_config, shipped_configs
from attent_jax.commands.grids.points import folder_of, points_of
from attent_jax.core.settings import DataSettings
from tests import samples
from tests.world import dimmed, plain_outputs, scenes


def settings_of(*flags):
    return parse(["adapt", "--data", "photos", "--out", "run", *flags])[1]


@pytest.mark.parametrize(
    ("flags", "recipe", "method", "keeps_order"),
    [
        ("", "auto", "zerosiam+align", True),
        ("--method auto", "auto", "zerosiam+align", True),
        ("--learn-for 32 --shuffle", "auto", "zerosiam+align", False),
        ("--method attent+tent", "paper", "attent+tent", False),
        ("--recipe paper", "paper", "attent+tent", False),
        ("--recipe auto --method tent", "auto", "tent", True),
    ],
)
def test_auto_is_the_default_unless_a_method_is_named(flags, recipe, method, keeps_order):
    settings = settings_of(*flags.split())
    assert (settings.method.recipe, settings.method.method) == (recipe, method)
    assert (settings.method.drift == "auto") == (recipe == "auto")
    assert settings.keeps_time_order == keeps_order


def test_a_flag_of_the_old_default_is_not_silently_dropped():
    with pytest.raises(InputError, match=r"--attent-weight .* give --method attent\+tent"):
        settings_of("--attent-weight", "2")


def test_a_default_adapter_keeps_the_answers_to_clean_images_sorted_by_class(world):
    images = scenes(96, seed=3)[np.argsort(world.classes(scenes(96, seed=3)))]
    adapter = Adapter(world.model, stats=world.stats)
    assert [x.index for x in adapter.predict_each(images)] == world.classes(images).tolist()
    assert not adapter.status["default"].adapting


@pytest.mark.slow
def test_frames_of_day_and_then_night_are_not_mixed(attent, world, tmp_path):
    frames = np.concatenate([scenes(32, seed=3), dimmed(scenes(32))])
    (data := tmp_path / "frames").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(data / f"frame{number}.png")
    model = ("--model", world.model, "--stats", world.stats)
    attent("adapt", "--data", data, *model, "--out", tmp_path / "run")
    run = attent.run_in(tmp_path / "run")
    assert run.column("file") == [f"frame{number}.png" for number in range(64)]
    assert run.column("prediction", int)[:32] == world.classes(frames[:32]).tolist()
    attent("score", run.folder)
    assert attent.run_in(run.folder / "baseline").column("file") == run.column("file")


def test_only_what_may_be_frames_keeps_its_order(pets, tmp_path):
    def is_shuffled(data):
        return open_images(str(data), DataSettings()).in_time_order().settings.shuffle

    np.savez(tmp_path / "frames.npz", images=scenes(4))
    np.savez(tmp_path / "set.npz", images=scenes(4), labels=[0, 0, 1, 1])
    assert is_shuffled(pets) and is_shuffled(tmp_path / "set.npz")
    assert not is_shuffled(tmp_path / "frames.npz")


@pytest.fixture
def photos(tmp_path):
    return samples.write_photos(tmp_path / "photos", [f"{n}.png" for n in range(4)])


def test_a_plain_vit_is_fed_as_its_checkpoint_says(attent, photos):
    """transformers' ViTImageProcessor squashes the whole photo, and so keeps its edges."""
    files = sorted(photos.iterdir())
    squashed = np.stack([Image.open(x).resize((16, 16), Image.Resampling.BILINEAR) for x in files])
    expected = jax.nn.softmax(plain_outputs(samples.HF, squashed).logits).max(axis=1)
    run = attent.adapt(photos, "--no-shuffle")
    np.testing.assert_allclose(run.column("confidence", float), expected, atol=1e-4)
    answers = Adapter(samples.HF, method="source").predict_each(files)
    np.testing.assert_allclose([x.confidence for x in answers], expected, atol=1e-4)


def test_the_papers_configs_name_its_crop_and_keep_their_folders():
    for name in shipped_configs():
        assert all(block["preprocess"] == ["paper"] for block in read_config(name).blocks)
    [named], [own] = (points_of([block]) for block in ({"preprocess": ["paper"]}, {}))
    assert folder_of(named) == "vit-b16/data/attent+tent/clean/seed-0"
    assert (own["method"], own["preprocess"]) == ("attent+tent", "checkpoint")
    assert points_of([{}], begun=[named | {"preprocess": None}]) == [named]


def test_statistics_of_another_crop_are_refused(attent, photos):
    stats = attent.collect(photos, "--for", "attent", "--preprocess", "paper")
    fix = "or give --preprocess paper"
    assert fix in attent.refuses_to_adapt(photos, "--stats", stats, method="attent")
    with pytest.raises(InputError, match=fix):
        Adapter(samples.HF, stats=stats, method="attent").predict(photos / "0.png")
    with pytest.raises(InputError, match=fix):
        Adapter(samples.HF, stats=stats, method="attent", preprocess="checkpoint")


def test_twelve_bits_in_a_file_of_sixteen_are_asked_about(attent, tmp_path):
    samples.write_photos(tmp_path / "data", [f"a{n}.png" for n in range(12)])
    for number in range(12):  # they come after the first few of the stream
        deep = samples.photo(number)[..., 0].astype(np.uint16) << 4
        Image.fromarray(deep).save(file := tmp_path / f"data/b{number}.png")
    assert "--bit-depth 12" in attent.refuses_to_adapt(tmp_path / "data", "--no-shuffle")
    adapter = Adapter(samples.HF, method="source")
    for _ in range(2):
        with pytest.raises(InputError, match="bit_depth=12"):
            adapter.predict(file)


@pytest.mark.parametrize("scaled", [lambda x: x / 255, lambda x: (x / 255 - 0.45) / 0.22])
def test_floats_that_would_read_as_black_are_refused(scaled):
    model, frozen = load(samples.HF)
    method, images = make_method(model, "source"), scaled(scenes(2).astype(np.float32))
    for call in (
        lambda: method.predict(frozen, None, images),
        lambda: jax.jit(method.step)(frozen, None, Batch.of(images)),
        lambda: model(frozen.weights, images),
        lambda: measure(model, frozen, [images], "attent"),
    ):
        with pytest.raises(InputError, match="0 to 255"):
            call()
    compiled = jax.jit(method.predict)
    with pytest.raises(Exception, match="0 to 255"):
        compiled(frozen, None, images).block_until_ready()
    expected = plain_outputs(samples.HF, scenes(2)).logits
    np.testing.assert_allclose(compiled(frozen, None, np.float32(scenes(2))), expected, atol=1e-4)


@pytest.mark.parametrize(
    "reshaped",
    [lambda x: x[0], lambda x: x.transpose(0, 3, 1, 2), lambda x: x[:, 1:], lambda x: x[..., :1]],
)
def test_images_of_another_shape_are_refused(reshaped):
    model, frozen = load(samples.HF)
    method, images = make_method(model, "source"), reshaped(scenes(2))
    for call in (
        lambda: jax.jit(method.predict)(frozen, None, images),
        lambda: method.step(frozen, None, Batch.of(images)),
    ):
        with pytest.raises(InputError, match=r"the model takes \(batch, \d+, \d+, 3\)"):
            call()


def test_a_batch_needs_a_mask_and_an_id_for_each_image():
    model, frozen = load(samples.HF)
    batch = Batch.of(scenes(3))._replace(images=scenes(2))
    with pytest.raises(InputError, match="one of each for every image"):
        make_method(model, "source").step(frozen, None, batch)


def test_attent_on_batches_too_small_for_its_moments_must_be_asked_for(attent, world, pets):
    flags = ("--stats", world.stats, "--batch-size", 2)
    assert "--moment-window" in attent.refuses_to_adapt(pets, *flags, method="attent")
    with pytest.raises(InputError, match="--moment-window"):
        Adapter(world.model, stats=world.stats, method="attent", batch_size=2)


def test_a_forgotten_distributed_is_refused(attent, pets, monkeypatch):
    monkeypatch.setitem(os.environ, "OMPI_COMM_WORLD_SIZE", "4")
    assert "--no-distributed" in attent.refuses_to_adapt(pets)
    assert attent.adapt(pets, "--no-distributed").result["images"] == 7


def test_an_export_of_a_steered_run_must_name_its_shift(attent, stored_auto):
    assert "--shift last" in attent.refuses("export", "scored", "--out", "now.npz")
    assert not (stored_auto / "now.npz").exists()
    adapter = Adapter("model.npz", stats="stats")
    adapter.restore("adapter-in-a-shift.npz")
    with pytest.raises(InputError, match='shift="last"'):
        adapter.export("now.npz")
    adapter.export("now.npz", shift="last")


def test_an_export_is_resized_as_its_run_was(attent, photos, tmp_path):
    run = attent.adapt(photos, "--preprocess", "paper", method="neo")
    attent("export", run.folder, "--out", tmp_path / "export")
    again = attent.adapt(photos, model=tmp_path / "export")
    assert again.result["preprocessing"] == "bilinear shorter side to 18, centre crop 16"


def test_what_people_pass_on_holds_no_path(attent, tmp_path):
    private = tmp_path / "client-secret"
    model = shutil.copytree(samples.HF, private / "pretrained")
    np.savez(data := private / "data.npz", images=scenes(12), labels=[0, 1] * 6)
    (classes := private / "names.json").write_text(json.dumps(["left", "right"]))
    named = ("--data", data, "--classes", classes)
    said = attent("finetune", "--head-only", *named, "--model", model, "--out", private / "fitted")
    assert "holds the features" in said and "To share the model" in said
    attent(
        "adapt", *named, "--model", private / "fitted", "--method", "neo", "--out", private / "run"
    )
    attent("score", private / "run")
    exports = [private / "out" / name for name in ("folder", "file.npz", "file.onnx")]
    for out in exports:
        attent("export", private / "run", "--out", out)
    passed_on = [
        *private.glob("out/**/*"),
        *private.glob("fitted/**/*"),
        private / "run/report.html",
    ]
    passed_on += private.rglob("commit_success.txt")
    assert [x for x in passed_on if x.is_file() and b"client-secret" in x.read_bytes()] == []


def test_a_model_of_ones_own_may_take_any_range():
    def model(weights, images, **_):
        return Outputs(*[images.mean(axis=(1, 2))] * 2)

    batch = Batch.of(scenes(2) / 255)
    _, info = jax.jit(make_method(model, "source").step)(Frozen({}, {}), None, batch)
    np.testing.assert_allclose(info.logits, scenes(2).mean(axis=(1, 2)) / 255, atol=1e-5)
