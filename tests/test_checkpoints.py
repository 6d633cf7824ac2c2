import json
import shlex
import shutil
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import scipy.ndimage
from flax.serialization import to_bytes
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file

from attent_jax import InputError
from attent_jax.core.resize import Resize
from attent_jax.models.load import load_checkpoint
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.positions import resize_positions
from attent_jax.models.vit.sliced import SlicedViT
from tests import samples
from tests.samples import CHECKPOINTS, EXPECTED, HF, save_npz

POSITIONS = "Transformer/posembed_input/pos_embedding"
FROM_HF = load_checkpoint(str(HF))


def load(path, image_size=None):
    return load_checkpoint(str(path), image_size)


def logits(checkpoint):
    model = jax.jit(SlicedViT(ViT(checkpoint.config), Slicing(22)))
    return model(checkpoint.weights, EXPECTED["images"]).logits


def google(linen=False):
    return samples.to_google_layout(samples.hf_tensors(), heads=2, linen=linen)


def edited(tmp_path, name, file="config.json", **changes):
    folder = shutil.copytree(CHECKPOINTS / name, tmp_path / name, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "hf",
        "hf_sharded_bfloat16",
        "timm_token",
        "timm_mean",
        "timm_mean_no_token",
        "timm_unplaced_token",
    ],
)
def test_logits_are_those_of_the_library_that_saved_the_model(name):
    np.testing.assert_allclose(logits(load(CHECKPOINTS / name)), EXPECTED[name], atol=1e-5)


def test_settings_travel_with_the_checkpoint(tmp_path):
    hf, timm = FROM_HF.config, load(CHECKPOINTS / "timm_token")
    original = load(save_npz(tmp_path / "m.npz", google())).config
    assert (hf.gelu, hf.norm_epsilon, hf.pixel_mean) == ("exact", 1e-12, (0.485, 0.456, 0.406))
    assert (timm.config.gelu, timm.config.norm_epsilon) == ("exact", 1e-6)
    assert (original.gelu, original.norm_epsilon, original.pixel_std) == ("tanh", 1e-6, (0.5,) * 3)
    assert (original.image_size, original.depth, original.heads, original.classes) == (16, 2, 2, 12)
    assert (FROM_HF.resize, timm.resize) == (Resize(squash=True), Resize(0.9, False, "bicubic"))
    assert FROM_HF.class_names[10] == "kiwi"


def test_a_processor_that_does_not_rescale_or_normalise(tmp_path):
    folder = edited(
        tmp_path, "hf", "preprocessor_config.json", do_normalize=False, do_rescale=False
    )
    config = load(folder).config
    assert (config.pixel_mean, config.pixel_std) == ((0, 0, 0), (1 / 255,) * 3)


def test_the_fingerprint_is_a_stored_format():
    assert FROM_HF.fingerprint == "6b56b2242014fcae5cdc9a43f3c5f6cf55e75f5614b3ae5d3abcea64f3cf539f"


@pytest.mark.parametrize("prefix", ["", "opt/target/", "params/", "params/img/"])
@pytest.mark.parametrize("linen", [False, True])
def test_every_prefix_and_naming_gives_the_same_weights(tmp_path, prefix, linen):
    arrays = {prefix + name: array for name, array in google(linen).items()}
    if prefix:
        arrays |= {f"opt/state/{name}": 0 * array for name, array in google(linen).items()}
    assert load(save_npz(tmp_path / "m.npz", arrays)).fingerprint == FROM_HF.fingerprint


@pytest.mark.parametrize("key", ["Transformer/pos_embedding", "pos_embedding"])
def test_positions_under_other_names_and_without_the_class_row(tmp_path, key):
    arrays = google(linen=True)
    positions = arrays.pop(POSITIONS)
    weights = load(save_npz(tmp_path / "m.npz", arrays | {key: positions[:, 1:]})).weights
    np.testing.assert_array_equal(weights["positions"][1:], positions[0, 1:])
    assert not weights["positions"][0].any()


def test_scan_stacked_and_twelve_blocks_deep(tmp_path):
    tensors = samples.random_hf_tensors(depth=12)
    arrays = samples.to_google_layout(tensors, heads=2, linen=True)
    stacked = {name: array for name, array in arrays.items() if "encoderblock" not in name}
    for name in [name for name in arrays if "encoderblock_0/" in name]:
        layers = [arrays[name.replace("block_0", f"block_{index}")] for index in range(12)]
        stacked[name.replace("block_0", "block")] = np.stack(layers)
    for layout in (arrays, stacked):
        weights = load(save_npz(tmp_path / "m.npz", layout)).weights
        for index in (2, 10):
            expected = tensors[f"vit.encoder.layer.{index}.intermediate.dense.bias"]
            np.testing.assert_array_equal(weights[f"block_{index}/mlp_in/bias"], expected)


def test_bfloat16_in_an_npz(tmp_path):
    arrays = {name: array.astype(jnp.bfloat16) for name, array in google().items()}
    from_torch = load(CHECKPOINTS / "hf_sharded_bfloat16")
    assert load(save_npz(tmp_path / "m.npz", arrays)).fingerprint == from_torch.fingerprint


def test_what_googles_fine_tuning_saves(tmp_path):
    params = unflatten_dict(google(linen=True), sep="/")
    state = optax.chain(optax.clip_by_global_norm(1), optax.sgd(0.1, 0.9)).init(params)
    (tmp_path / "checkpoint_9").write_bytes(b"an earlier save")
    (tmp_path / "checkpoint_10").write_bytes(to_bytes((params, state, 10)))
    ocp.PyTreeCheckpointer().save(tmp_path / "orbax" / "checkpoint_5", (params, state, 5))
    for path in ("", "checkpoint_10", "orbax", "orbax/checkpoint_5"):
        assert load(tmp_path / path).fingerprint == FROM_HF.fingerprint


def test_big_visions_mean_pooling_with_sincos_positions_and_pre_logits(tmp_path):
    arrays = {n: a for n, a in google(linen=True).items() if n not in ("cls", POSITIONS)}
    arrays |= {"pre_logits/kernel": np.eye(16, dtype="f"), "pre_logits/bias": np.zeros(16, "f")}
    path = save_npz(tmp_path / "m.npz", arrays, "params/")
    assert load(path).config.image_size == 224
    checkpoint = load(path, 16)
    assert (checkpoint.config.pooling, checkpoint.config.tokens) == ("mean", 16)
    frequencies = 10_000.0 ** -(np.arange(4) / 3)
    row_1_column_2 = [wave(place * frequencies) for place in (2, 1) for wave in (np.sin, np.cos)]
    np.testing.assert_allclose(checkpoint.weights["positions"][6], np.ravel(row_1_column_2), 1e-6)

    without = replace(checkpoint.config, pre_logits_width=None)
    features = SlicedViT(ViT(without), Slicing(22))(checkpoint.weights, EXPECTED["images"]).features
    expected = np.tanh(features) @ arrays["head/kernel"] + arrays["head/bias"]
    np.testing.assert_allclose(logits(checkpoint), expected, atol=1e-5)


def test_the_names_that_transformers_5_uses_in_memory(tmp_path):
    folder, tensors = edited(tmp_path, "hf"), {}
    renames = {"encoder.layer": "layers", "attention.output.dense": "attention.o_proj"}
    renames |= {f"attention.{part}": f"{part[0]}_proj" for part in ("query", "key", "value")}
    renames |= {"intermediate.dense": "mlp.fc1", "output.dense": "mlp.fc2"}
    for name, tensor in samples.hf_tensors().items():
        for old, new in renames.items():
            name = name.replace(old, new)
        tensors[name] = tensor
    save_file(tensors, folder / "model.safetensors")
    assert load(folder).fingerprint == FROM_HF.fingerprint


def test_positions_are_resized_as_google_does():
    checkpoint, stored = load(HF, 28), np.asarray(FROM_HF.weights["positions"])
    zoomed = scipy.ndimage.zoom(stored[1:].reshape(4, 4, 16), (7 / 4, 7 / 4, 1), order=1)
    expected = np.concatenate([stored[:1], zoomed.reshape(49, 16)])
    np.testing.assert_allclose(checkpoint.weights["positions"], expected, atol=1e-6)
    halved = resize_positions(np.ones((28 * 28, 1)), (28, 28), (14, 14))
    np.testing.assert_allclose(halved, 1)  # scipy gives 0s
    with pytest.raises(InputError, match="multiple of 4"):
        load(HF, 30)


def test_a_bare_timm_file_is_offered_the_heads_that_are_usual_for_its_width(tmp_path, attent):
    tensors, widen = load_file(CHECKPOINTS / "timm_token" / "model.safetensors"), {16: 192, 48: 576}
    wide = {
        n: np.ones([widen.get(side, side) for side in t.shape], "f") for n, t in tensors.items()
    }
    save_file(wide, file := tmp_path / "bare.safetensors")
    usual = "mean=0.5 std=0.5 crop=0.9 heads=3"
    assert f"--assume '{usual}'" in attent.refuses("inspect", file)
    assert "3 heads" in attent("inspect", file, "--assume", usual)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"conv_root/kernel": np.ones(1)}, "stem/root/kernel"),
        ({"MAPHead_0/probe": np.ones(1)}, "pool/.* is missing"),
        ({"adapter/kernel": np.ones(1)}, "adapter/kernel"),
        ({"head/bias": np.full(12, np.nan)}, "NaN"),
        ({"head/bias": np.ones(12, np.int8)}, "quantised"),
        ({"head/bias": np.ones(11)}, "shape"),
        ({POSITIONS: np.ones((1, 13, 16))}, "square"),
        ({"cls": np.array([{"pickled": 1}])}, "allow_pickle"),
    ],
)
def test_what_is_unsupported_or_broken_is_refused_by_name(tmp_path, changes, named):
    with pytest.raises(InputError, match=named):
        load(save_npz(tmp_path / "m.npz", google() | changes))


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("hf", {"model_type": "swin"}, "swin"),
        ("hf", {"hidden_act": "relu"}, "relu"),
        ("hf", {"image_size": [8, 32]}, "oblong"),
        ("hf", {"num_hidden_layers": 4}, "fewer than the 4 blocks"),
        ("timm_token", {"model_args": {"num_heads": 2, "norm_layer": "rmsnorm"}}, "norm_layer"),
        ("hf", {"num_hidden_layers": 1}, "encoder.layer.1"),
        ("timm_token", {"architecture": "swin_tiny_patch4_window7_224"}, "swin"),
        ("timm_token", {"model_args": {"num_heads": 2, "global_pool": "max"}}, "max"),
    ],
)
def test_other_architectures_are_refused_by_name(tmp_path, name, changes, named):
    with pytest.raises(InputError, match=named):
        load(edited(tmp_path, name, **changes))


@pytest.mark.parametrize("name", ["m.npz", "model.safetensors", "checkpoint_1"])
@pytest.mark.parametrize("contents", [b"", b"<html>Not found</html>", b"PK\x03\x04 cut short"])
def test_a_broken_file_gets_one_line(tmp_path, attent, pets, name, contents):
    (tmp_path / name).write_bytes(contents)
    assert name in attent.refuses_to_adapt(pets, model=tmp_path / name)


def test_a_pickle_is_refused_with_the_line_that_converts_it(tmp_path, attent, pets):
    folder = tmp_path / "it's $(mine)"
    folder.mkdir()
    (folder / "pytorch_model.bin").write_bytes(b"never read")
    command = shlex.split(attent.refuses_to_adapt(pets, model=folder).partition("with: ")[2])
    assert command[3:] == [str(folder / "pytorch_model.bin"), str(folder / "model.safetensors")]
    assert "weights_only=True" in command[2]


def test_a_model_without_a_head_collects_and_does_not_adapt(tmp_path, attent, pets):
    zeroed = save_npz(tmp_path / "m.npz", google() | {"head/kernel": np.zeros((16, 12), "f")})
    for model in (zeroed, CHECKPOINTS / "hf_headless"):
        assert "all-zero classifier head" in attent.refuses_to_adapt(pets, model=model)
    assert "7 images" in attent("inspect", attent.collect(pets, model=CHECKPOINTS / "hf_headless"))
