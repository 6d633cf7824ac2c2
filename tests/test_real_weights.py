"""Real models, against what transformers and PyTorch computed from them."""

import json
import re
from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.special
import skimage.data
from PIL import Image
from safetensors.numpy import load_file

import attent_jax
from attent_jax.api.images import pixels_of
from attent_jax.commands import demo
from attent_jax.commands.training.model_folder import with_new_head
from attent_jax.core.settings import DEFAULT_MODEL
from attent_jax.data.pipeline import Pipeline
from attent_jax.models.formats.hub import fetch
from attent_jax.models.formats.huggingface_writer import write_huggingface
from attent_jax.models.load import load_checkpoint
from attent_jax.models.parameters import layer_norms
from tests import samples
from tests.families import THEIRS, outputs_of
from tests.samples import EXPECTED

pytestmark = [pytest.mark.real_weights, pytest.mark.slow]

PHOTOS = [skimage.data.chelsea(), skimage.data.coffee()]
CROPS = np.stack([photo[30:254, left : left + 224] for left in (40, 180) for photo in PHOTOS])


def test_two_steps_are_pytorchs(attent, tmp_path):
    np.savez(tmp_path / "source.npz", images=CROPS[:3])
    np.savez(tmp_path / "target.npz", images=CROPS[[2, 3, 0, 1]])
    stats = attent.collect(tmp_path / "source.npz", "--preprocess", "none", model=DEFAULT_MODEL)
    run = attent.adapt(
        tmp_path / "target.npz",
        *(
            "--stats",
            stats,
            "--preprocess",
            "none",
            "--no-shuffle",
            "--batch-size",
            2,
            "--lr",
            0.05,
            "--moment-window",
            0,
        ),
        model=DEFAULT_MODEL,
        method="attent+tent",
    )
    for name, tolerance in (("loss", 5e-4), ("grad_norm", 2e-2)):
        expected = EXPECTED[f"real/attent+tent/{name}"]
        np.testing.assert_allclose(run.column(name, float, "steps"), expected, rtol=tolerance)
    p = scipy.special.softmax(EXPECTED["real/attent+tent/logits"], axis=1)
    assert run.column("prediction", int) == p.argmax(1).tolist()
    np.testing.assert_allclose(run.column("confidence", float), p.max(1), atol=1e-3)


def test_the_weights_in_googles_layout_take_the_shipped_statistics(attent, tmp_path):
    arrays = samples.to_google_layout(load_file(fetch(DEFAULT_MODEL) / "model.safetensors"), 12)
    assert (len(arrays), sum(array.size for array in arrays.values())) == (200, 86_567_656)
    model = samples.save_npz(tmp_path / "ViT-B_16-224.npz", arrays)
    np.savez(tmp_path / "target.npz", images=CROPS[2:])
    flags = (tmp_path / "target.npz", "--preprocess", "none", "--no-shuffle")
    run = attent.adapt(*flags, model=model, method="attent")
    model.unlink()
    assert run.result["statistics"]["images"] == 1000
    p = scipy.special.softmax(EXPECTED["real/attent+tent/logits"][:2], axis=1)
    assert run.column("prediction", int) == p.argmax(1).tolist()
    # Google's layout implies the tanh GELU and another epsilon.
    np.testing.assert_allclose(run.column("confidence", float), p.max(1), atol=0.02)


def test_the_recipe_wins_back_photos_that_low_contrast_has_lost(attent, tmp_path):
    """It learns from a batch of 16 scenes, and is then scored on new views of four of them."""
    data, rng = skimage.data, np.random.default_rng(0)
    subjects = [data.chelsea(), data.coffee(), data.stereo_motorcycle()[0], data.camera()]
    classes = [range(281, 286), (967, 968), (535, 665, 670), (872,)]
    others = (
        "astronaut brick clock coins grass gravel hubble_deep_field moon page retina rocket text"
    )

    def view(photo):
        side = int(min(photo.shape[:2]) * rng.uniform(0.7, 1))
        top, left = rng.integers(np.array(photo.shape[:2]) - side + 1)
        crop = Image.fromarray(photo[top : top + side, left : left + side])
        return np.asarray(crop.convert("RGB").resize((224, 224)))

    scenes = [*subjects, *(getattr(data, name)() for name in others.split())]
    views = np.stack([view(photo) for photo in scenes + 4 * subjects])

    def adapt(images, *flags):
        np.savez(stream := attent.new_path().with_suffix(".npz"), images=images)
        flags += ("--corrupt", "contrast:5", "--preprocess", "none", "--no-shuffle")
        attent("adapt", "--data", stream, "--out", out := attent.new_path(), *flags)
        return attent.run_in(out)

    def right(answers):
        return sum(answer in classes[n % 4] for n, answer in enumerate(answers))

    before = right(adapt(views[16:], "--method", "source").column("prediction", int))
    run = adapt(views, "--recipe", "fast")
    after = right(run.column("prediction", int)[16:])
    assert after >= before + 5
    assert run.column("loss", str, "steps")[0], "it took no gradient step"


def test_the_demo_reports_and_draws_without_overwriting(attent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_IMAGES", 32)
    (tmp_path / "attent-demo.png").write_text("mine")
    counts = re.search(r"model (\d+)\. Adapting won (\d+) .* lost (\d+) ", attent("demo"))
    lost, won_back, newly_lost = map(int, counts.groups())
    assert lost >= won_back > newly_lost
    verdict = json.loads((tmp_path / "attent-demo-2/run/score.json").read_text())
    assert verdict["gain"] == pytest.approx(100 * (won_back - newly_lost) / 32)
    assert (tmp_path / "attent-demo-2/run/report.html").read_text().count("data:image/jpeg") > 2
    assert (tmp_path / "attent-demo.png").read_text() == "mine"
    assert Image.open(tmp_path / "attent-demo-2.png").width > 800


@pytest.fixture
def photo_files(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(tmp_path / "photos" / f"{number}.png")
    return sorted((tmp_path / "photos").iterdir())


def test_dinov2_has_transformers_features_and_pytorchs_gradient(photo_files, tmp_path):
    backbone = load_checkpoint("facebook/dinov2-small")
    pipeline = Pipeline(backbone.config.image_size, backbone.resize, True)
    images = np.stack([pixels_of(file, pipeline) for file in photo_files])
    features = outputs_of(backbone, images).features
    np.testing.assert_allclose(features, THEIRS["real/dinov2/features"], atol=5e-4)

    classifier = with_new_head(backbone, "", None, 2)
    weights = classifier.weights | {"head/kernel": THEIRS["real/dinov2/head"]}
    write_huggingface(replace(classifier, weights=weights), tmp_path)
    model, frozen = attent_jax.load(tmp_path)
    mean = 255 * np.array(backbone.config.pixel_mean, np.float32)
    frozen = attent_jax.measure(model, frozen, [(images[:, :, ::-1] + mean) / 2], "attent")
    method = attent_jax.make_method(model, "attent+tent", lr=1.0, momentum=0.0, clip_norm=0.0)
    state, info = jax.jit(method.step)(frozen, method.init(frozen), attent_jax.Batch.of(images))
    np.testing.assert_allclose(info.metrics["loss"], THEIRS["real/dinov2/loss"], rtol=1e-4)

    before, after = layer_norms(frozen.weights), method.adapted_weights(frozen, state)
    norms = [f"block_{n}/{part}_norm" for n in range(12) for part in ("attention", "mlp")]
    paths = [f"{norm}/{leaf}" for norm in (*norms, "final_norm") for leaf in ("scale", "bias")]
    ours = np.stack([before[path] - after[path] for path in paths])
    theirs = THEIRS["real/dinov2/gradient"].reshape(ours.shape)
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


def test_siglip_gives_transformers_probabilities(photo_files, tmp_path):
    classes = tmp_path / "classes.json"
    classes.write_text('["a cat", "a cup of coffee", "Côte d\'Azur, at dusk"]', "utf-8")
    model = "google/siglip-base-patch16-224"
    adapter = attent_jax.Adapter(model, method="source", classes=classes, prompt="a photo of {}")
    probabilities = [answer.probabilities for answer in adapter.predict_each(photo_files)]
    np.testing.assert_allclose(probabilities, scipy.special.expit(THEIRS["real/siglip"]), rtol=2e-3)
