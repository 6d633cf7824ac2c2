"""Writes lora/: adapters of checkpoints/hf as PEFT saves them, and the logits that PEFT gives."""

import json
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import ViTForImageClassification

HERE = Path(__file__).parent
BASE = HERE / "checkpoints" / "hf"
VARIANTS = {
    "plain": {"target_modules": ["q_proj", "v_proj"]},
    "patterns": {
        "target_modules": "all-linear",
        "use_rslora": True,
        "rank_pattern": {"fc1": 3},
        "alpha_pattern": {"layers.1.attention.k_proj": 1},
    },
    "dora": {"target_modules": ["o_proj", "fc2", "projection"], "use_dora": True},
    "biases": {"target_modules": ["q_proj", "fc1"], "bias": "all", "lora_bias": True},
}


def main():
    processor = json.loads((BASE / "preprocessor_config.json").read_text())
    images = np.load(HERE / "checkpoints" / "expected.npz")["images"]
    pixels = (images / 255 - processor["image_mean"]) / processor["image_std"]
    pixels = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
    expected = {}
    for name, settings in VARIANTS.items():
        torch.manual_seed(0)
        new_head = {"num_labels": 3, "ignore_mismatched_sizes": True} if name == "plain" else {}
        base = ViTForImageClassification.from_pretrained(BASE, **new_head)
        config = LoraConfig(r=2, lora_alpha=5, modules_to_save=["classifier"], **settings)
        model = get_peft_model(base, config).eval()
        with torch.no_grad():
            for weight in (x for x in model.parameters() if x.requires_grad):
                weight += 0.1 * torch.randn_like(weight)
            expected[name] = model(pixel_values=pixels).logits.numpy()
        model.peft_config["default"].base_model_name_or_path = "checkpoints/hf"
        model.save_pretrained(HERE / "lora" / name, save_embedding_layers=False)
        (HERE / "lora" / name / "README.md").unlink()
    np.savez(HERE / "lora" / "expected.npz", **expected)


if __name__ == "__main__":
    main()
