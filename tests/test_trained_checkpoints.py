"""Checkpoints as training leaves them: adapters, wrapped names, grey inputs and missing records."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import attent_jax
from attent_jax import InputError
from attent_jax.core.errors import DoubtError
from attent_jax.core.resize import PAPER_RESIZE, Resize
from attent_jax.models.formats.huggingface_writer import is_writable
from attent_jax.models.formats.image_processors import processor_for
from attent_jax.models.load import load_checkpoint
from tests.containers import model_like, write
from tests.families import FAMILIES, outputs_of
from tests.samples import CHECKPOINTS, DATA, EXPECTED, HF

LORA, TIMM, RESNET = DATA / "lora", CHECKPOINTS / "timm_token", CHECKPOINTS / "timm_resnet18"
LIBRARIES = [
    HF,
    TIMM,
    RESNET,
    FAMILIES / "torchvision",
    FAMILIES / "hf_dinov2",
    FAMILIES / "hf_clip",
]


def load(path, *flags, **named):
    return load_checkpoint(str(path), *flags, **named)


def tensors_of(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("name", ["plain", "patterns", "dora", "biases"])
def test_a_lora_adapter_gives_pefts_logits(name):
    checkpoint = load(LORA / name)
    logits = outputs_of(checkpoint, EXPECTED["images"]).logits
    np.testing.assert_allclose(logits, np.load(LORA / "expected.npz")[name], atol=1e-4)
    assert checkpoint.class_names == (None if name == "plain" else load(HF).class_names)


def adapter_like(folder, **config):
    shutil.copytree(LORA / "dora", folder, dirs_exist_ok=True)
    own = json.loads((folder / "adapter_config.json").read_text())
    own["base_model_name_or_path"] = str(HF)
    return write(folder / "adapter_config.json", json.dumps(own | config)).parent


def test_an_adapter_beside_its_base_is_chosen_or_left_by_the_files_name(tmp_path):
    both = adapter_like(model_like(tmp_path / "both"), base_model_name_or_path="gone")
    with pytest.raises(InputError, match="both a model and a LoRA adapter"):
        load(both)
    assert load(both / "model.safetensors").fingerprint == load(HF).fingerprint
    assert load(both / "adapter_model.safetensors").fingerprint == load(LORA / "dora").fingerprint


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"peft_type": "IA3"}, "IA3.*merge_and_unload"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 2], [0, 2]]}, "layer_replication"),
        ({"base_model_name_or_path": "/gone/for/good"}, "base_model_name_or_path"),
        ({"base_model_name_or_path": str(TIMM)}, "its base model lacks"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(tmp_path, config, named):
    with pytest.raises(InputError, match=named):
        load(adapter_like(tmp_path, **config))


def test_an_adapter_of_a_timm_model(tmp_path):
    name, tensors = "blocks.0.attn.qkv", tensors_of(TIMM)
    down, up = np.ones((2, 16), np.float32), np.ones((48, 2), np.float32)
    factors = {f"base_model.model.{name}.lora_{x}.weight": y for x, y in (("A", down), ("B", up))}
    folder = adapter_like(tmp_path / "adapter", base_model_name_or_path=str(TIMM), lora_alpha=1)
    save_file(factors, folder / "adapter_model.safetensors")
    tensors[f"{name}.weight"] += 1
    assert load(folder).fingerprint == load(model_like(tmp_path / "m", TIMM, tensors)).fingerprint


@pytest.mark.parametrize("source", LIBRARIES, ids=lambda path: path.name)
def test_any_prefix_gives_the_same_weights(tmp_path, source):
    expected = load(source).fingerprint
    for prefix in ("module.", "model._orig_mod.", "net.backbone.", "vit."):
        wrapped = {
            prefix + x.replace(".0.", ".0._orig_mod."): t for x, t in tensors_of(source).items()
        }
        wrapped["criterion.weight"] = np.ones(3, np.float32)
        assert load(model_like(tmp_path / prefix, source, wrapped)).fingerprint == expected


@pytest.mark.parametrize(
    ("others", "named"),
    [
        ({"ema.patch_embed.proj.weight": (1,)}, "several models, under 'ema.' and 'model.'"),
        ({"fc.weight": (3, 16)}, "'fc.weight' beside the model"),
        ({"model.head.weight": (12, 16, 1, 1)}, r"1×1 convolution.*\(12, 16\)"),
    ],
)
def test_what_only_the_training_code_could_explain_is_refused(tmp_path, others, named):
    tensors = {f"model.{name}": x for name, x in tensors_of(TIMM).items()}
    tensors |= {name: np.ones(shape, np.float32) for name, shape in others.items()}
    with pytest.raises(InputError, match=named):
        load(model_like(tmp_path / "model", TIMM, tensors))


def test_a_resnets_head_may_be_a_convolution(tmp_path):
    tensors = tensors_of(RESNET)
    tensors["fc.weight"] = tensors["fc.weight"][..., None, None]
    assert load(model_like(tmp_path / "m", RESNET, tensors)).fingerprint == load(RESNET).fingerprint


@pytest.mark.parametrize(
    ("source", "name", "ours"),
    [
        (TIMM, "patch_embed.proj.weight", "embedding/kernel"),
        (HF, "vit.embeddings.patch_embeddings.projection.weight", "embedding/kernel"),
        (RESNET, "conv1.weight", "stem/kernel"),
    ],
)
def test_a_model_of_one_channel_sees_the_grey_of_a_colour(tmp_path, source, name, ours):
    tensors = tensors_of(source)
    tensors[name] = grey = tensors[name][:, :1].copy()
    folder = model_like(tmp_path / "model", source, tensors)
    kernel = np.asarray(load(folder, assume="mean=0.4 std=0.2").weights[ours])
    of_orange = np.einsum("hwco,c->ohw", kernel, [255, 128, 0])
    np.testing.assert_allclose(of_orange, 151.4 * grey[:, 0], rtol=1e-3)  # 151 in Pillow's "L"
    with pytest.raises(InputError, match="one input channel and a normalisation of three"):
        load(folder, assume="mean=0.4,0.5,0.6")


@pytest.mark.parametrize("name", ["hf_dinov2", "hf_deit", "hf_clip"])
def test_a_processor_has_the_defaults_of_its_own_class(tmp_path, name):
    folder = model_like(tmp_path / "model", FAMILIES / name)
    (folder / "processor_config.json").unlink(missing_ok=True)
    processor = {
        "image_processor_type": "ViTImageProcessorFast",
        "size": {"height": 32, "width": 32},
    }
    write(folder / "preprocessor_config.json", json.dumps(processor))
    checkpoint = load(folder)
    assert (checkpoint.config.image_size, checkpoint.config.pixel_mean) == (32, (0.5,) * 3)
    assert checkpoint.resize == Resize(squash=True)


@pytest.mark.parametrize(
    ("resize", "named"),
    [(Resize(squash=True), "ViT"), (Resize(0.875, squash=True), "DeiT"), (PAPER_RESIZE, "Bit")],
)
def test_an_exported_processor_is_of_a_class_that_can_resize_so(resize, named):
    processor = processor_for(resize, 224, {"image_processor_type": "ViTImageProcessor"})
    assert processor["image_processor_type"] == f"{named}ImageProcessor"


def test_a_model_that_pads_is_not_written_for_transformers(tmp_path):
    data = json.loads((TIMM / "config.json").read_text())["pretrained_cfg"]
    pads = model_like(tmp_path / "m", TIMM, pretrained_cfg=data | {"crop_mode": "border"})
    assert is_writable(load(TIMM)) and not is_writable(load(pads))


def test_a_processor_of_another_size_than_the_positions_is_a_doubt(tmp_path):
    folder = model_like(tmp_path / "model", processor={"size": {"height": 24, "width": 24}})
    with pytest.raises(InputError, match="--image-size 16 or --image-size 24"):
        load(folder)
    assert [load(folder, size).config.image_size for size in (16, 24)] == [16, 24]


@pytest.mark.parametrize(
    ("source", "record", "usual"),
    [
        (HF, "preprocessor_config.json", "mean=0.5 std=0.5 crop=1"),
        (TIMM, "config.json", "mean=0.5 std=0.5 crop=0.9 heads=N"),
        (RESNET, "config.json", "mean=0.485,0.456,0.406 std=0.229,0.224,0.225 crop=0.9"),
        (FAMILIES / "torchvision", "config.json", "crop=0.875 heads=N"),
    ],
)
def test_what_a_checkpoint_does_not_record_must_be_given(tmp_path, source, record, usual):
    (model_like(tmp_path / "model", source) / record).unlink()
    with pytest.raises(DoubtError, match=f"--assume '.*{usual}"):
        load(tmp_path / "model")
    checkpoint = load(tmp_path / "model", assume="mean=0.1,0.2,0.3 std=0.4\ncrop=0.8 heads=2")
    assert (checkpoint.config.pixel_mean, checkpoint.config.pixel_std) == (
        (0.1, 0.2, 0.3),
        (0.4,) * 3,
    )
    assert (checkpoint.resize.crop_fraction, checkpoint.fingerprint) == (
        0.8,
        load(source).fingerprint,
    )


@pytest.mark.parametrize("text", ["mean=128", "std=0", "mean=0.5,0.5", "heads=two", "depth=3"])
def test_an_assumption_that_makes_no_sense_is_refused(text):
    with pytest.raises(InputError, match=f"--assume {text} is not understood"):
        attent_jax.load(HF, assume=text)
