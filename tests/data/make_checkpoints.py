"""Saves small random ViTs with transformers and timm, and records what PyTorch computes."""

import copy
import math
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from timm.models._hub import save_for_hf
from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor, ViTModel

HERE = Path(__file__).parent / "checkpoints"
CLASSES = "ant bee cat dog eel fox gnu hen ibis jay kiwi lynx".split()
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def randomised(model):
    """Fresh models have zero biases and unit scales, which would hide a mix-up."""
    for name, value in model.named_parameters():
        is_scale = "norm" in name and name.endswith("weight")
        value.data = torch.randn_like(value) * 0.15 + is_scale
    return model.eval()


def pixels(images, mean=MEAN, std=STD):
    return torch.tensor((images / 255 - mean) / std).float().permute(0, 3, 1, 2)


def entropies(output):
    # Some real weights underflow to zero, where the gradient of p log p is not finite.
    return torch.stack([-(a * (a + 1e-30).log()).sum(-1) for a in output.attentions], 1)


def moments(values):
    mean = values.mean(0)
    return [mean, ((values - mean) ** 2).mean(0), ((values - mean) ** 3).mean(0)]


def adapt(model, method, source, batches, lr):
    """The paper's Algorithm 1."""
    model = copy.deepcopy(model).requires_grad_(False)
    model.set_attn_implementation("eager")
    goal = moments(entropies(model(source, output_attentions=True)))
    norms = [m for m in model.modules() if isinstance(m, torch.nn.LayerNorm)]
    params = [p.requires_grad_() for m in norms for p in m.parameters()]
    optimizer = torch.optim.SGD(params, lr, momentum=0.9)
    losses, gradient_norms, logits = [], [], []
    for batch in batches:
        output = model(batch, output_attentions=True)
        entropy, loss = entropies(output), 0
        if "attent" in method.split("+"):
            for k, (ours, theirs) in enumerate(zip(moments(entropy), goal, strict=True), 1):
                loss += (ours - theirs).norm(dim=-1).mean() / math.log(entropy.shape[-1]) ** k
        if "tent" in method.split("+"):
            loss += torch.special.entr(output.logits.softmax(-1)).sum(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        gradient_norms.append(torch.nn.utils.clip_grad_norm_(params, 1.0).item())
        optimizer.step()
        losses.append(loss.item())
        logits.append(output.logits.detach())
    return {"loss": losses, "grad_norm": gradient_norms, "logits": torch.cat(logits).numpy()}


def main():
    torch.manual_seed(0)
    images = np.random.default_rng(0).integers(0, 256, (22, 16, 16, 3), dtype=np.uint8)
    expected = {"images": images}

    config = ViTConfig(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        image_size=16,
        patch_size=4,
        id2label=dict(enumerate(CLASSES)),
    )
    model = randomised(ViTForImageClassification(config))
    processor = ViTImageProcessor(size={"height": 16, "width": 16}, image_mean=MEAN, image_std=STD)
    rounded = copy.deepcopy(model).bfloat16()
    for name, saved, options in [
        ("hf", model, {}),
        ("hf_sharded_bfloat16", rounded, {"max_shard_size": "4KB"}),
        ("hf_headless", randomised(ViTModel(config)), {}),
    ]:
        saved.save_pretrained(HERE / name, **options)
        processor.save_pretrained(HERE / name)
    inputs = processor(list(images), return_tensors="pt").pixel_values
    expected["hf"] = model(inputs).logits.detach().numpy()
    expected["hf_sharded_bfloat16"] = rounded.float()(inputs).logits.detach().numpy()
    for method in ("attent", "tent", "attent+tent"):
        # Statistics of the first 12 images; then the other 10, dimmed, in batches of 4, 4 and 2.
        steps = adapt(model, method, inputs[:12], pixels(images[12:] // 2).split(4), lr=0.05)
        expected |= {f"hf/{method}/{key}": value for key, value in steps.items()}

    size = {"embed_dim": 16, "depth": 2, "num_heads": 2, "img_size": 16, "patch_size": 4}
    for name, options in {
        "timm_token": {},
        "timm_mean": {"global_pool": "avg"},
        "timm_mean_no_token": {"global_pool": "avg", "class_token": False, "fc_norm": False},
        "timm_unplaced_token": {"no_embed_class": True, "qkv_bias": False},
    }.items():
        arguments = size | options
        model = randomised(timm.create_model("deit_tiny_patch16_224", num_classes=12, **arguments))
        save_for_hf(model, HERE / name, model_args=arguments, safe_serialization=True)
        expected[name] = model(pixels(images)).detach().numpy()

    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    photos = [skimage.data.chelsea(), skimage.data.coffee()]
    crops = np.stack([p[30:254, left : left + 224] for left in (40, 180) for p in photos])
    real = pixels(crops, 0.5, 0.5)
    steps = adapt(model, "attent+tent", real[:3], [real[2:], real[:2]], lr=0.05)
    expected |= {f"real/attent+tent/{key}": value for key, value in steps.items()}
    np.savez_compressed(HERE / "expected.npz", **expected)


if __name__ == "__main__":
    main()
