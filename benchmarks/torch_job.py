"""The job of `attent adapt`, as one would write it with PyTorch and transformers."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import ViTForImageClassification


def load_photo(path: str) -> torch.Tensor:
    image = Image.open(path).convert("RGB")
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.array(image.crop((left, top, left + 224, top + 224)))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 127.5 - 1


def attent_loss(attentions: tuple[torch.Tensor, ...], source: torch.Tensor) -> torch.Tensor:
    entropy = torch.stack([-(p * (p + 1e-30).log()).sum(-1) for p in attentions], 1)
    mean = entropy.mean(0)
    moments = [mean, ((entropy - mean) ** 2).mean(0), ((entropy - mean) ** 3).mean(0)]
    span = math.log(entropy.shape[-1])
    return sum((m - source[k]).norm(dim=-1).mean() / span ** (k + 1) for k, m in enumerate(moments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a file with a path a line")
    parser.add_argument("--moments", type=Path, required=True, help="source moments, as .npy")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--method", choices=["source", "tent", "attent+tent"], required=True)
    parser.add_argument("--attention", choices=["eager", "sdpa"], required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    adapts, with_attent = options.method != "source", options.method == "attent+tent"

    model = ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", attn_implementation=options.attention
    )
    model = model.to(options.device).eval().requires_grad_(False)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
    params = [param.requires_grad_(adapts) for norm in norms for param in norm.parameters()]
    optimizer = torch.optim.SGD(params, lr=0.001, momentum=0.9)
    source = torch.from_numpy(np.load(options.moments)).to(options.device)

    def forward(pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = model(pixels, output_attentions=with_attent)
        log_p = output.logits.log_softmax(-1)
        loss = -(log_p.exp() * log_p).sum(-1).mean()
        return output.logits, loss + attent_loss(output.attentions, source) if with_attent else loss

    run = torch.compile(forward) if options.compile else forward
    photos, predictions = options.photos.read_text().splitlines(), []
    for start in range(0, len(photos), options.batch_size):
        batch = torch.stack([load_photo(path) for path in photos[start:][: options.batch_size]])
        with torch.inference_mode(not adapts):
            logits, loss = run(batch.to(options.device))
        if adapts:
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(params, 1.0)
            optimizer.step()
        predictions += logits.argmax(-1).tolist()
        print(f"{options.method}: {len(predictions)}/{len(photos)} images", flush=True)
    options.out.mkdir()
    (options.out / "predictions.csv").write_text("\n".join(["prediction", *map(str, predictions)]))


if __name__ == "__main__":
    main()
