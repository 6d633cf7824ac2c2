"""Saves a small random model of each family with its own library, and records its outputs."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
import torchvision
import transformers as hf
from make_checkpoints import CLASSES, MEAN, STD, entropies, moments, pixels
from PIL import Image
from safetensors.torch import save_file
from timm.layers import HybridEmbed, StdConv2dSame
from timm.models._hub import save_for_hf
from timm.models.resnetv2 import ResNetV2, create_resnetv2_stem
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

HERE = Path(__file__).parent / "families"
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), dtype=np.uint8)
PROMPTS = ("a photo of a {}", "the {}")
SQUARE = {"height": 16, "width": 16}
BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL = BLOCKS | {"image_size": 16, "patch_size": 4}
NAMED = {"id2label": dict(enumerate(CLASSES))}
expected = {"images": IMAGES}


def randomised(model):
    """Leaves no weight at its initial value, which would hide a mix-up."""
    for name, value in model.named_parameters():
        is_scale = value.ndim == 1 and name.endswith(("weight", "gamma", "lambda1"))
        value.data = (torch.randn_like(value) * 0.2 + is_scale).half().float()
    return model.eval()


def save_hf(name, model, processor, output="logits", larger=True):
    """Also records the output at 24 pixels, for which the positions are resized."""
    randomised(model).save_pretrained(HERE / name)
    processor.save_pretrained(HERE / name)
    inputs = processor(list(IMAGES), return_tensors="pt").pixel_values
    expected[name] = getattr(model(pixel_values=inputs), output)
    if larger:
        inputs = torch.nn.functional.pad(inputs, (0, 8, 0, 8), "replicate")
        resized = model(pixel_values=inputs, interpolate_pos_encoding=True)
        expected[f"{name}@24"] = getattr(resized, output)


def from_transformers():
    cropped = hf.BitImageProcessor(
        size={"shortest_edge": 16}, crop_size=SQUARE, image_mean=MEAN, image_std=STD
    )
    dino = SMALL | NAMED | {"image_size": 28, "mlp_ratio": 2}  # its positions are for another size
    save_hf("hf_dinov2", hf.Dinov2ForImageClassification(hf.Dinov2Config(**dino)), cropped)
    swiglu = hf.Dinov2Config(**dino, use_swiglu_ffn=True)
    save_hf("hf_dinov2_swiglu", hf.Dinov2ForImageClassification(swiglu), cropped)
    save_hf("hf_dinov2_headless", hf.Dinov2Model(hf.Dinov2Config(**dino)), cropped, "pooler_output")
    registers = hf.Dinov2WithRegistersConfig(**dino, num_register_tokens=3)
    save_hf("hf_dinov2_registers", hf.Dinov2WithRegistersForImageClassification(registers), cropped)

    plain = SMALL | {"intermediate_size": 24}
    gated = {"use_gated_mlp": True, "hidden_act": "silu", "mlp_bias": False, "rope_theta": 30.0}
    for name, options in {
        "hf_dinov3": {"num_register_tokens": 2},
        "hf_dinov3_gated": gated,
    }.items():
        model = hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**plain, **options))
        save_hf(name, model, hf.DINOv3ViTImageProcessor(size=SQUARE), "pooler_output")

    deit, squashed = hf.DeiTConfig(**plain | NAMED), hf.DeiTImageProcessor(size=16, crop_size=16)
    save_hf("hf_deit", hf.DeiTForImageClassification(deit), squashed)
    save_hf("hf_deit_teacher", hf.DeiTForImageClassificationWithTeacher(deit), squashed)

    words = ["<pad>", "<unk>", "a", "photo", "of", "the", *CLASSES, "<start>", "<end>"]
    text = BLOCKS | {"intermediate_size": 20, "vocab_size": len(words)}
    text |= {"max_position_embeddings": 10, "pad_token_id": 0, "bos_token_id": len(words) - 2}
    towers = {"vision_config": plain, "text_config": text | {"eos_token_id": len(words) - 1}}
    clip = hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=SQUARE)
    siglip = hf.SiglipImageProcessor(size=SQUARE)
    classifier = hf.CLIPForImageClassification(hf.CLIPConfig(**towers | NAMED))
    save_hf("hf_clip_classifier", classifier, clip, larger=False)
    vision = hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(**plain, projection_dim=8))
    save_hf("hf_clip_vision", vision, clip, "image_embeds")
    classifier = hf.SiglipForImageClassification(hf.SiglipConfig(**towers | NAMED))
    save_hf("hf_siglip_classifier", classifier, siglip)
    margin = hf.SiglipVisionModel(hf.SiglipVisionConfig(**plain | {"patch_size": 5}))
    save_hf("hf_siglip_vision", margin, siglip, "pooler_output", larger=False)
    zero_shot("hf_clip", hf.CLIPModel(hf.CLIPConfig(**towers, projection_dim=8)), clip, words)
    zero_shot("hf_siglip", hf.SiglipModel(hf.SiglipConfig(**towers)), siglip, words)


def zero_shot(name, model, processor, words):
    randomised(model).logit_scale.data += 2
    model.save_pretrained(HERE / name)
    processor.save_pretrained(HERE / name)
    inner = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    inner.normalizer, inner.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    ends = [(word, words.index(word)) for word in words[-2:]]
    inner.post_processor = processors.TemplateProcessing("<start> $A <end>", special_tokens=ends)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>")
    tokenizer.save_pretrained(HERE / name)

    def run(prompt):
        texts = [prompt.format(each) for each in CLASSES]
        ids = tokenizer(texts, padding="max_length", max_length=10, return_tensors="pt").input_ids
        return model(ids, processor(list(IMAGES), return_tensors="pt").pixel_values)

    first, second = map(run, PROMPTS)
    mean = torch.nn.functional.normalize(first.text_embeds + second.text_embeds)
    averaged = first.image_embeds @ mean.T * model.logit_scale.exp()
    expected[name] = first.logits_per_image
    expected[f"{name}/two prompts"] = averaged + getattr(model, "logit_bias", 0)


def from_timm():
    small = {"embed_dim": 16, "depth": 2, "num_heads": 2, "img_size": 16, "patch_size": 4}
    for name, (architecture, options) in {
        "timm_dinov2": ("vit_small_patch14_dinov2", {}),
        "timm_dinov2_registers_swiglu": ("vit_giant_patch14_reg4_dinov2", {"mlp_ratio": 6}),
        "timm_dinov2_few_patches": ("vit_small_patch14_reg4_dinov2", {"patch_size": 8}),
        "timm_dinov3": ("vit_small_patch16_dinov3", {}),
        "timm_dinov3_swiglu": ("vit_small_plus_patch16_dinov3_qkvb", {"global_pool": "token"}),
        "timm_deit_teacher": ("deit_tiny_distilled_patch16_224", {}),
        "timm_deit3": ("deit3_small_patch16_224", {}),
        "timm_clip": ("vit_base_patch32_clip_quickgelu_224", {}),
        "timm_siglip": ("vit_base_patch32_siglip_256", {}),
        "timm_siglip_headless": ("vit_base_patch16_siglip_224", {"num_classes": 0}),
    }.items():
        arguments = small | {"num_classes": 12} | options
        model = timm.create_model(architecture, **arguments)
        if "dinov3" in name:  # which takes any size, so that of its preprocessing counts
            model.pretrained_cfg["input_size"] = (3, 16, 16)
        save_timm(name, model, arguments)

    # timm's own stems have millions of weights, so these are narrower ones of the same classes.
    same = {"stem_type": "same", "preact": False, "conv_layer": partial(StdConv2dSame, eps=1e-8)}
    stages = ResNetV2((1, 1), (128, 256), stem_chs=32, num_classes=0, global_pool="", **same)
    for name, architecture, stem, patch in [
        ("timm_hybrid", "vit_small_r26_s32_224", stages, 1),
        ("timm_hybrid_root", "vit_tiny_r_s16_p8_224", create_resnetv2_stem(3, 32, **same), 2),
    ]:
        arguments = small | {"num_classes": 12, "patch_size": patch}
        model = timm.create_model(architecture, **arguments)
        model.patch_embed = HybridEmbed(stem, 16, patch, embed_dim=16)
        model.pos_embed = torch.nn.Parameter(torch.zeros(1, 5, 16))
        save_timm(name, model, arguments)


def save_timm(name, model, arguments):
    randomised(model).half()
    save_for_hf(model, HERE / name, model_args=arguments, safe_serialization=True)
    data = model.pretrained_cfg
    expected[name] = model.float()(pixels(IMAGES, data["mean"], data["std"]))


def timm_architectures():
    """Records, for each of timm's ViTs, the settings that its arrays do not show."""
    found = {}
    for name in timm.list_models(["vit_*", "deit*", "flexivit*"]):
        try:
            with torch.device("meta"):
                block = timm.create_model(name).blocks[0]
            settings = [block.attn.num_heads, type(block.mlp.act).__name__, block.norm1.eps]
        except (AttributeError, NotImplementedError, RuntimeError, TypeError):
            continue  # no plain block
        found[name] = " ".join(map(str, settings))
    (HERE / "timm_architectures.json").write_text(json.dumps(found, indent=0) + "\n")


def from_torchvision():
    for name, options in {
        "torchvision": {},
        "torchvision_tanh": {"representation_size": 8},
    }.items():
        model = torchvision.models.VisionTransformer(16, 4, 2, 2, 16, 24, num_classes=12, **options)
        (HERE / name).mkdir(exist_ok=True)
        save_file(randomised(model).state_dict(), HERE / name / "model.safetensors")
        (HERE / name / "config.json").write_text('{"num_heads": 2, "crop_pct": 1}\n')
        expected[name] = model(pixels(IMAGES))


def from_real_weights():
    """Goes from scikit-image's photos, through each model's Pillow processor."""
    photos = [Image.fromarray(photo) for photo in (skimage.data.chelsea(), skimage.data.coffee())]
    name = "facebook/dinov2-small"
    inputs = hf.BitImageProcessorPil.from_pretrained(name)(photos, return_tensors="pt").pixel_values
    model = hf.Dinov2ForImageClassification.from_pretrained(name, attn_implementation="eager")
    expected["real/dinov2/features"] = model.dinov2(inputs).pooler_output

    kernel = np.random.default_rng(0).normal(0, 0.02, (768, 2)).astype(np.float32)
    model.classifier.weight.data, model.classifier.bias.data = (
        torch.tensor(kernel.T),
        torch.zeros(2),
    )
    goal = moments(entropies(model(inputs.flip(-1) / 2, output_attentions=True)))
    with torch.enable_grad():
        output = model(inputs, output_attentions=True)
        loss = torch.special.entr(output.logits.softmax(-1)).sum(-1).mean()
        for k, (ours, theirs) in enumerate(zip(moments(entropies(output)), goal, strict=True), 1):
            loss += (ours - theirs).norm(dim=-1).mean() / math.log(257) ** k
        loss.backward()
    norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
    gradient = [torch.stack([norm.weight.grad, norm.bias.grad]) for norm in norms]
    expected["real/dinov2/gradient"] = torch.stack(gradient)
    expected["real/dinov2/loss"], expected["real/dinov2/head"] = loss.detach(), kernel

    name = "google/siglip-base-patch16-224"
    texts = [f"a photo of {each}" for each in ("a cat", "a cup of coffee", "Côte d'Azur, at dusk")]
    ids = hf.AutoTokenizer.from_pretrained(name)(texts, padding="max_length", return_tensors="pt")
    inputs = hf.SiglipImageProcessorPil.from_pretrained(name)(photos, return_tensors="pt")
    model = hf.SiglipModel.from_pretrained(name)
    expected["real/siglip"] = model(ids.input_ids, inputs.pixel_values).logits_per_image


if __name__ == "__main__":
    torch.manual_seed(0)
    HERE.mkdir(exist_ok=True)
    with torch.no_grad():
        for make in (from_transformers, from_timm, from_torchvision, from_real_weights):
            make()
    timm_architectures()
    np.savez_compressed(HERE / "expected.npz", **{x: np.asarray(y) for x, y in expected.items()})
