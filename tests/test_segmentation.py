"""A pixel-wise head, from `finetune` to a taught model."""

import base64
import io
import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import entr, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score

from attent_jax import Adapter, InputError, Outputs, Rows, load
from attent_jax.losses.predictions import shot_im, tent
from attent_jax.losses.token_moments import token_moments
from attent_jax.methods.stages.filter import filter_between
from attent_jax.models.heads.catalogue import PIXELS
from attent_jax.models.load import load_as_stored, load_checkpoint, with_image_size
from attent_jax.models.spectrum import filtered, spectra_of
from attent_jax.teaching import pixels as fitting
from tests import samples
from tests.browser import browser_context, needs_a_browser
from tests.families import FAMILIES, outputs_of
from tests.frames import NAMES, UNLABELLED, frame_and_mask, masks_of, save, write_frames
from tests.serving import as_png, serving
from tests.speed import slow
from tests.videos import write_video
from tests.world import dimmed

SEGMENTERS = samples.DATA / "segmenters"
THEIRS = np.load(SEGMENTERS / "expected.npz")
IGNORE = ("--ignore", UNLABELLED)


def tinted(frame):
    """A far shift, which the filter can undo. `dimmed` is a mild one."""
    return (frame * 0.27 + [185, 185, 0]).astype(np.uint8)


def auto(attent, data, segmenter, *flags, out=None):
    out = out or attent.new_path()
    attent("adapt", "--data", data, "--model", segmenter, "--out", out, *IGNORE, *flags)
    return attent.run_in(out)


def test_dpt_gives_the_logits_of_transformers():
    checkpoint = load_checkpoint(str(SEGMENTERS / "dpt"))
    resized = [Image.fromarray(x).resize((48, 48), Image.BICUBIC) for x in THEIRS["frames"]]
    logits = outputs_of(checkpoint, np.stack(resized)).logits
    np.testing.assert_allclose(logits, THEIRS["logits"].transpose(0, 2, 3, 1), atol=1e-5)


@pytest.mark.slow
def test_dpt_gives_the_masks_of_transformers_and_can_be_adapted_and_taught(attent, tmp_path):
    checkpoint = load_checkpoint(str(SEGMENTERS / "dpt"))
    attent("export", SEGMENTERS / "dpt", "--out", tmp_path / "dpt.npz")
    assert load_checkpoint(str(tmp_path / "dpt.npz")).config == checkpoint.config
    np.savez(tmp_path / "frames.npz", images=THEIRS["frames"])
    run = attent.adapt(tmp_path / "frames.npz", model=tmp_path / "dpt.npz")
    assert np.mean(np.stack(masks_of(run)) == THEIRS["masks"]) > 0.999
    assert run.result["mean_iou"] is None

    data, model = write_frames(tmp_path / "data", range(40)), SEGMENTERS / "dpt"
    stats = attent.collect(data, "--batch-size", 8, model=model)
    dim, flags = write_frames(tmp_path / "dim", range(2), dimmed), ("--stats", stats)
    assert auto(attent, dim, model, *flags).result["unanswered"] == 0
    run = auto(attent, dim, model, *flags, "--drift", "off")
    assert np.isfinite(run.column("loss", float, "steps")).all()
    few = tmp_path / "dim/masks"
    assert "On 2 masks" in attent("teach", run.folder, "--masks", few, "--out", tmp_path / "taught")
    taught = load_checkpoint(str(tmp_path / "taught")).weights
    changed = {name for name, x in checkpoint.weights.items() if (x != taught[name]).any()}
    assert changed == {"head/kernel", "head/bias"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "segformer"}, "'segformer', a hierarchical model"),
        ({"backbone_config": {"model_type": "swinv2"}}, "swinv2"),
        ({"architectures": ["DPTForDepthEstimation"]}, "depth"),
        ({"readout_type": "add"}, "readout_type 'add'"),
    ],
)
def test_other_segmenters_are_refused_by_name(change, named, tmp_path):
    file = shutil.copytree(SEGMENTERS / "dpt", tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=named):
        load_checkpoint(str(file.parent))


@pytest.mark.parametrize("name", [slow("hf_dinov3"), "hf_dinov2_registers"])
def test_an_oblong_input_gives_the_patches_of_transformers(name):
    checkpoint = with_image_size(load_as_stored(str(FAMILIES / name)), 12, aspect=5 / 3)
    config = replace(checkpoint.config, pooling="none")
    weights = checkpoint.weights | {"head/kernel": np.zeros((config.width, config.classes))}
    outputs = outputs_of(replace(checkpoint, config=config, weights=weights), THEIRS["oblong"])
    np.testing.assert_allclose(outputs.features, THEIRS[name], atol=1e-4)


def test_losses_count_each_patch_of_a_real_frame_as_an_answer():
    logits = np.random.default_rng(0).normal(size=(3, 2, 4, 5)).astype(np.float32)
    given, p = (Outputs(logits, logits), {}, Rows(np.array([1, 0, 1], bool))), softmax(logits, -1)
    p = p[[0, 2]].reshape(-1, 5)
    entropy = entr(p).sum(axis=1).mean()
    assert tent(PIXELS).evaluate(*given) == pytest.approx(entropy, abs=1e-5)
    diverse = entropy - entr(p.mean(axis=0)).sum()
    assert shot_im(PIXELS).evaluate(*given) == pytest.approx(diverse, abs=1e-5)


def test_token_moments_and_the_filter_follow_their_definitions(segmenter):
    (model, frozen), frame = load(segmenter), frame_and_mask(0, (36, 24))[0]
    outputs = jax.jit(model)(frozen.weights, frame[None])
    scale, bias = (frozen.weights[f"final_norm/{name}"] for name in ("scale", "bias"))
    tokens = np.reshape((outputs.features - bias) / scale, (54, -1))  # of the one late block
    gaps = (
        np.stack([tokens.mean(axis=0), tokens.std(axis=0)])
        - frozen.statistics["token_moments"][0, :, 0]
    )
    loss = token_moments().evaluate(outputs, frozen.statistics, Rows(np.ones(1, bool)))
    assert loss == pytest.approx(np.abs(gaps).mean(), rel=1e-3)

    # Less contrast is less power in every band, and a tint is another mean colour.
    faint = frame[None] / 3 + [20, 30, 10]
    undo = jax.jit(lambda x, y: filtered(x, filter_between(spectra_of(x)[0], spectra_of(y)[0])))
    np.testing.assert_allclose(undo(faint, frame[None])[0], frame, atol=0.5)


def test_the_fit_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    features = (rng.normal(size=(300, 6)) + np.eye(6)[labels] + 5).astype(np.float32)
    head = fitting.fit_to_masks(features, np.eye(3, dtype=np.float32)[labels])
    # Its penalty is on the summed loss, and fixed, so the features are scaled instead.
    scaled = features / np.sqrt(300 * fitting._PENALTY * features.var(axis=0).mean())
    theirs = LogisticRegression(tol=1e-8, max_iter=1000).fit(scaled, labels).predict_proba(scaled)
    np.testing.assert_allclose(softmax(head.logits(features), axis=1), theirs, atol=3e-3)


def test_teaching_spares_a_class_that_no_mask_shows_unless_it_wins_wrongly():
    features = np.eye(4, dtype=np.float32)
    before = np.float32([[0.2, 0.5, 0.3], [0.5, 0.2, 0.3], [0.2, 0.2, 0.6], [0.3, 0.3, 0.4]])
    head = fitting.PixelHead(np.log(before), np.zeros(3, np.float32))
    taught = fitting.taught(head, features[3:], features[:3], np.eye(3, dtype="f")[[0, 1, 0]])
    after = softmax(taught.logits(features), axis=1)
    assert after.argmax(axis=1).tolist() == [0, 1, 0, 2]
    assert after[:2, 2] == pytest.approx(0.3, abs=0.04)


def test_a_run_writes_masks_whose_mean_iou_is_scikit_learns(attent, segmenter, tmp_path):
    data = write_frames(write_frames(tmp_path / "data", [1, 2]), [10], size=(70, 81))
    run = attent.adapt(data, *IGNORE, model=segmenter)
    assert run.column("mask") == ["masks/1.png", "masks/2.png", "masks/10.png"]
    assert Image.open(run.folder / "masks/1.png").mode == "P"
    assert [mask.shape for mask in masks_of(run)] == [(60, 90), (60, 90), (81, 70)]
    assert run.result["preprocessing"] == "bilinear resize to 36x24"

    true = np.hstack([np.ravel(Image.open(data / name)) for name in run.column("mask")])
    answers = np.hstack([mask.ravel() for mask in masks_of(run)])[true != UNLABELLED]
    true = true[true != UNLABELLED]
    assert 70 < run.result["mean_iou"] < 100
    assert run.result["mean_iou"] == pytest.approx(
        100 * jaccard_score(true, answers, average="macro")
    )
    each = [*(100 * jaccard_score(true, answers, average=None)), None]  # no mask has the last class
    assert [x["iou"] for x in run.result["class_iou"]] == pytest.approx(each)
    assert run.result["error"] == pytest.approx(100 * np.mean(true != answers))
    assert f"mean IoU {run.result['mean_iou']:.2f} %" in attent.stdout


def test_auto_rests_until_the_shift_is_far_and_then_wins(attent, segmenter, tmp_path):
    data = write_frames(write_frames(tmp_path / "data", [100, 101]), [102], dimmed)
    write_frames(data, range(200, 206), tinted)
    source, run = attent.adapt(data, *IGNORE, model=segmenter), auto(attent, data, segmenter)
    assert run.column("adapting", int, "steps") == [0] * 3 + [1] * 6
    assert [score > 1 for score in run.column("drift", float, "steps")[:3]] == [False, False, True]
    np.testing.assert_array_equal(masks_of(run)[:3], masks_of(source)[:3])
    assert run.result["mean_iou"] > source.result["mean_iou"] + 10


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--batch-size", 2), ("--method", "attent+tent")])
def test_three_devices_and_a_resume_change_nothing(
    flags, attent, segmenter, on_devices, stop_after, tmp_path
):
    data = write_frames(tmp_path / "data", range(7), tinted)
    first = auto(attent, data, segmenter, *flags)
    on_devices(3)
    stop_after(2)
    words = ("adapt", "--data", data, "--model", segmenter, "--out", tmp_path / "run", *IGNORE)
    assert "2 steps are saved" in attent.refuses(*words, *flags)
    again = auto(attent, data, segmenter, *flags, out=tmp_path / "run")
    assert (again.result["device_count"], again.result["resumed_from_step"]) == (3, 2)
    assert np.mean(np.equal(masks_of(again), masks_of(first))) > 0.9995
    assert again.result["mean_iou"] == pytest.approx(first.result["mean_iou"], abs=0.05)


@pytest.mark.slow
def test_videos_and_mixtures_give_each_frame_its_own_mask(attent, segmenter, tmp_path):
    video = write_video(tmp_path / "clip.mkv", [frame_and_mask(seed)[0] for seed in range(3)])
    data = write_frames(tmp_path / "data", range(3))
    of_video, of_files = (attent.adapt(x, model=segmenter) for x in (video, data / "images"))
    assert of_video.column("mask")[2] == "masks/clip.mkv[2].png"
    np.testing.assert_array_equal(masks_of(of_video), masks_of(of_files))

    flags = (*IGNORE, "--corrupt", "contrast:1,pixelate:5")
    apart = attent.adapt(data, *flags, model=segmenter)
    mixed = attent.adapt(data, *flags, "--stream", "mixed", model=segmenter)
    assert sorted(mixed.column("mask")) == [f"masks/{n // 3}/{n % 3}.png" for n in range(6)]
    scores = [[part["mean_iou"] for part in run.result["segments"]] for run in (apart, mixed)]
    assert scores[0] == scores[1] and len(set(scores[0])) == 2
    assert "a change of +0.0 points" in attent("score", mixed.folder)


def test_a_stopped_run_refuses_other_masks(attent, segmenter, stop_after, tmp_path):
    data = write_frames(tmp_path / "data", range(4))
    words = ("adapt", "--data", data, "--model", segmenter, "--out", tmp_path / "run", *IGNORE)
    stop_after(2)
    attent.refuses(*words, "--method", "source")
    shutil.copy(data / "masks/1.png", data / "masks/0.png")
    assert "other masks" in attent.refuses(*words, "--method", "source")


def test_partial_masks_of_the_chosen_frames_teach(attent, segmenter, tmp_path):
    data, later = (write_frames(tmp_path / f"{n}", range(n, n + 6), tinted) for n in (0, 10))
    run = attent.adapt(data / "images", model=segmenter)
    attent("label", run.folder)
    chosen = sorted((run.folder / "to_mask").iterdir())
    assert len(chosen) == 3
    for path in chosen:
        frame, mask = frame_and_mask(int(path.stem))
        np.testing.assert_array_equal(Image.open(path), tinted(frame))
        mask[:, 70:] = 255
        save(tmp_path / "drawn" / path.name, mask)
    attent("label", run.folder, "--count", 1)
    assert len(list((run.folder / "to_mask").iterdir())) == 4

    teach = ("teach", run.folder, "--out", tmp_path / "taught")
    assert "give --masks DIR" in attent.refuses(*teach)
    assert "give --ignore 9" in attent.refuses(*teach, "--masks", tmp_path / "drawn")
    assert "On 3 masks" in attent(*teach, "--masks", tmp_path / "drawn", *IGNORE)
    before, after = (
        attent.adapt(later, *IGNORE, model=model).result["mean_iou"]
        for model in (segmenter, tmp_path / "taught")
    )
    assert after > before + 10


@pytest.mark.slow
@needs_a_browser
def test_the_report_shows_both_overlays_and_keeps_names_as_text(attent, segmenter, tmp_path):
    data, odd = (
        write_frames(tmp_path / "data", range(3), tinted),
        "<img src=x onerror=alert(1)>.png",
    )
    for folder in data.iterdir():
        (folder / "2.png").rename(folder / odd)
    run = auto(attent, data, segmenter)
    sentence = attent("score", run.folder).splitlines()[-2]
    with browser_context("file:", offline=True) as context:
        (page := context.new_page()).goto((run.folder / "report.html").as_uri())
        assert page.text_content("#sentence[data-verdict=helped]") == sentence
        assert page.locator("td:first-child").all_text_contents() == NAMES[:3]
        assert page.locator("h3").all_text_contents() == ["0.png", "1.png", odd]
        pictures = page.locator(".frame").first.locator("img")
        shown = dict(pictures.evaluate_all("all => all.map(x => [x.alt, x.naturalWidth && x.src])"))
    assert list(shown) == ["Frame", "Unadapted", "Adapted", "True mask"]
    assert all(shown.values()) and len(set(shown.values())) == 4


@pytest.mark.slow
def test_a_run_without_masks_is_reported_and_exported(attent, segmenter, tmp_path):
    frames = write_frames(tmp_path / "data", range(4), tinted) / "images"
    attent("adapt", "--data", frames, "--model", segmenter, "--out", run := tmp_path / "run")
    assert "Adapting changed" in attent("score", run)
    assert set(attent.run_in(run).column("choice", table="steps")) == {"filter and learn"}
    export = ("export", run, "--shift", "last", "--check", frames, "--out")
    assert "the same answer to 216 of 216 patches" in attent(*export, tmp_path / "model.onnx")
    assert "no place for the filter" in attent.refuses(*export, tmp_path / "model.npz")

    import onnxruntime

    pixels = np.stack([Image.open(frames / "0.png").resize((36, 24), Image.BILINEAR)])
    [drift] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        ["drift"], {"pixels": pixels}
    )
    assert drift == pytest.approx(attent.run_in(run).column("drift", float, "steps")[0], rel=1e-3)


def test_an_adapter_gives_the_masks_of_a_run(attent, segmenter, tmp_path):
    frame, data = frame_and_mask(0)[0], write_frames(tmp_path / "data", [0]) / "images"
    run, adapter = attent.adapt(data, model=segmenter), Adapter(segmenter, method="source")
    answer = adapter.predict(frame)
    np.testing.assert_array_equal(answer.mask, masks_of(run)[0])
    assert [answer.confidence] == pytest.approx(run.column("confidence", float))
    with pytest.raises(InputError, match="learns from masks"):
        adapter.teach(frame, "sky")


def test_a_server_answers_with_the_adapters_mask(segmenter):
    frame, adapter = frame_and_mask(0)[0], Adapter(segmenter, method="source")
    answer = adapter.predict(frame)
    image = {"name": "image", "datatype": "BYTES", "shape": [1]}
    image["data"] = [base64.b64encode(as_png(frame)).decode()]
    with serving(adapter) as client:
        outputs = client.ask("/v2/models/attent/infer", {"inputs": [image]}).json["outputs"]
        assert not client.ask("/streams").json["streams"][0]["takesLabels"]
        texts = [client.predict(frame)["mask"], outputs[-1]["data"][0]]
    for text in texts:
        np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(text))), answer.mask)


@pytest.mark.slow
def test_an_adapter_learns_from_each_frame_and_goes_on_from_a_save(segmenter, tmp_path):
    adapter, again = Adapter(segmenter), Adapter(segmenter)
    frame, mask = frame_and_mask(0)
    first, *_ = adapter.predict_each(tinted(frame_and_mask(seed)[0]) for seed in range(3))
    adapter.save(tmp_path / "state.npz")
    again.restore(tmp_path / "state.npz")
    later = adapter.predict(tinted(frame)).mask
    assert adapter.drift > 1 and np.mean(later == mask) > np.mean(first.mask == mask) + 0.1
    np.testing.assert_array_equal(again.predict(tinted(frame)).mask, later)


@pytest.mark.parametrize(
    "flags",
    [
        ("--method", "zerosiam"),
        ("--method", "tent+cfa"),
        ("--recipe", "fast"),
        ("--gather", 4),
        ("--baseline",),
        ("--preprocess", "paper"),
        ("--watch",),
    ],
    ids=str,
)
def test_what_suits_no_pixelwise_head_is_refused(flags, attent, segmenter, tmp_path):
    frames = write_frames(tmp_path / "data", [0]) / "images"
    assert "pixel-wise head" in attent.refuses_to_adapt(frames, *flags, model=segmenter)


def test_a_stored_segmenter_answers_as_it_did(attent):
    stored = samples.DATA / "stored/2/segmented"
    run = attent.adapt(stored / "frames", *IGNORE, model=stored / "model")
    then = attent.run_in(stored / "run")
    assert np.mean(np.equal(masks_of(run), masks_of(then))) > 0.999
    assert f"mean IoU {then.result['mean_iou']:.2f} %" in attent("inspect", then.folder)


def test_masks_and_classifiers_do_not_mix(attent, segmenter, pets, tmp_path):
    data, out = write_frames(tmp_path / "data", [0, 1]), ("--out", tmp_path / "model")
    assert "one answer for each image" in attent.refuses_to_adapt(data)
    assert "not their masks" in attent.refuses("corrupt", "--data", data, *out)
    assert "add --head-only" in attent.refuses("finetune", "--data", data, *out)
    assert "give masks" in attent.refuses("finetune", "--data", pets, "--model", segmenter, *out)
