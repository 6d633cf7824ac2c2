"""Records what PyTorch computes for ResNets, fine-tuning and attention reconstruction."""

import math

import numpy as np
import skimage.data
import timm
import torch
from make_checkpoints import CLASSES, HERE, MEAN, STD, pixels
from timm.models._hub import save_for_hf
from transformers import (
    ConvNextImageProcessor,
    ResNetConfig,
    ResNetForImageClassification,
    ViTForImageClassification,
)


def randomised(model):
    for name, value in model.state_dict().items():
        if value.ndim > 1:
            value.copy_(torch.randn_like(value) / math.sqrt(value[0].numel()))
        elif name.endswith(("weight", "running_var")):
            value.copy_(0.5 + torch.rand_like(value))
        elif value.ndim:
            value.copy_(0.2 * torch.randn_like(value))
    return model.eval()


def logits_of(model, inputs):
    output = model(inputs)
    return getattr(output, "logits", output)


def tent(model, batches, lr):
    """With the batch's own statistics, and the paper's optimiser."""
    model.train().requires_grad_(False)
    norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    params = [p.requires_grad_() for m in norms for p in m.parameters()]
    optimizer = torch.optim.SGD(params, lr, momentum=0.9)
    steps = {"loss": [], "grad_norm": [], "logits": []}
    for batch in batches:
        logits = logits_of(model, batch)
        loss = torch.special.entr(logits.softmax(-1)).sum(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        steps["grad_norm"].append(torch.nn.utils.clip_grad_norm_(params, 1.0).item())
        optimizer.step()
        steps["loss"].append(loss.item())
        steps["logits"] += logits.tolist()
    return steps


def resnets():
    images = np.random.default_rng(1).integers(0, 256, (11, 48, 48, 3), dtype=np.uint8)
    expected, models = {"resnet_images": images}, {}
    config = ResNetConfig(
        embedding_size=8,
        hidden_sizes=[16, 16, 32],
        depths=[1, 2, 1],
        id2label=dict(enumerate(CLASSES)),
    )
    models["hf_resnet"] = randomised(ResNetForImageClassification(config))
    models["hf_resnet"].save_pretrained(HERE / "hf_resnet")
    processor = ConvNextImageProcessor(size={"shortest_edge": 48}, image_mean=MEAN, image_std=STD)
    processor.save_pretrained(HERE / "hf_resnet")
    for name in ("resnet50", "resnet18"):
        arguments = {"layers": (2, 1, 1, 1), "channels": (4, 4, 8, 8)}
        model = randomised(timm.create_model(name, num_classes=12, **arguments))
        save_for_hf(model, HERE / f"timm_{name}", model_args=arguments, safe_serialization=True)
        models[f"timm_{name}"] = model
    for name, model in models.items():
        expected[name] = logits_of(model, pixels(images)).detach().numpy()
    steps = tent(models["hf_resnet"], pixels(images).split(4), lr=0.05)
    expected |= {f"hf_resnet/tent/{key}": value for key, value in steps.items()}

    crop = pixels(skimage.data.chelsea()[None, 30:254, 40:264])
    for name, model in {
        "timm/resnet50.a1_in1k": timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True),
        "microsoft/resnet-50": ResNetForImageClassification.from_pretrained("microsoft/resnet-50"),
    }.items():
        expected[name] = logits_of(model.eval(), crop).detach().numpy()
    return expected


def fine_tuning(images):
    """Five steps of six images, round and round ten images of three classes."""
    model = ViTForImageClassification.from_pretrained(HERE / "hf")
    model.classifier = torch.nn.Linear(16, 3)
    for value in model.classifier.parameters():
        torch.nn.init.zeros_(value)
    optimizer = torch.optim.SGD(model.parameters(), 0, momentum=0.9)
    losses = []
    for step, rows in enumerate((torch.arange(30) % 10).split(6)):
        share = step / 2 if step < 2 else (1 + math.cos(math.pi * (step - 2) / 3)) / 2
        optimizer.param_groups[0]["lr"] = 0.3 * share
        loss = torch.nn.functional.cross_entropy(model(pixels(images)[rows]).logits, rows % 3)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    logits = model(pixels(images)).logits.detach().numpy()
    return {"finetune/loss": losses, "finetune/logits": logits}


def reconstruction(images):
    """Eq. 16 for the images dimmed, before and after one step of Tent on the first four."""
    source, model = (
        ViTForImageClassification.from_pretrained(HERE / "hf", attn_implementation="eager")
        for _ in range(2)
    )
    norms = [m for m in model.modules() if isinstance(m, torch.nn.LayerNorm)]
    params = [p for m in norms for p in m.parameters()]
    scores = []
    for clean, dimmed in zip(pixels(images).split(4), pixels(images // 2).split(4), strict=True):
        output = model(dimmed, output_attentions=True)
        a = torch.stack(source(clean, output_attentions=True).attentions)
        b = torch.stack(output.attentions)
        scores.append(-(a * b.log() + b * a.log()).sum(-1).mean().item())
        torch.special.entr(output.logits.softmax(-1)).sum(-1).mean().backward()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        torch.optim.SGD(params, 5.0).step()
    return {"reconstruction": scores}


def prompted(images):
    """Each block's class token through the next LayerNorm, with three prompts behind it."""
    vit = ViTForImageClassification.from_pretrained(HERE / "hf").vit
    prompts = torch.tensor(np.random.default_rng(0).standard_normal((3, 16), np.float32))
    x = vit.embeddings(pixels(images))
    x = torch.cat([x[:, :1], prompts.expand(len(x), -1, -1), x[:, 1:]], 1)
    norms, tokens = [*(layer.layernorm_before for layer in vit.layers[1:]), vit.layernorm], []
    for layer, norm in zip(vit.layers, norms, strict=True):
        x = layer(x)
        tokens.append(norm(x[:, 0]))
    return {"prompted_class_tokens": torch.stack(tokens, 1).detach().numpy()}


if __name__ == "__main__":
    torch.manual_seed(0)
    small = np.load(HERE / "expected.npz")["images"]
    recorded = resnets() | fine_tuning(small[:10]) | reconstruction(small[:7]) | prompted(small[:3])
    np.savez_compressed(HERE / "expected_training.npz", **recorded)
