"""Saves a small random DPT with transformers, and records its logits and masks.

It also records the patches that two of the small backbones give for oblong images.
"""

from pathlib import Path

import numpy as np
import torch
import transformers as hf

HERE = Path(__file__).parent / "segmenters"
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 36, 52, 3), dtype=np.uint8)

torch.manual_seed(0)
torch.set_grad_enabled(False)
config = hf.DPTConfig(
    hidden_size=8,
    intermediate_size=12,
    num_hidden_layers=5,
    num_attention_heads=2,
    image_size=32,
    patch_size=16,
    backbone_out_indices=[0, 1, 3, 4],
    neck_hidden_sizes=[3, 4, 5, 6],
    fusion_hidden_size=4,
    use_batch_norm_in_fusion_residual=True,
    id2label=dict(enumerate(["road", "sky", "car"])),
)
model = hf.DPTForSemanticSegmentation(config).eval()
for name, value in model.named_parameters():  # an initial value would hide a mix-up
    value.normal_(float(value.ndim == 1 and name.endswith("weight")), 0.2)
for name, value in model.named_buffers():
    if "running" in name:
        value.uniform_(*(0.5, 1.5) if "var" in name else (-0.3, 0.3))
# Three patches a side differ from the positions' two, and do not halve evenly.
processor = hf.DPTImageProcessorPil(size={"height": 48, "width": 48})
inputs = processor(list(FRAMES), return_tensors="pt").pixel_values
model.head.head[4].bias -= model(inputs).logits.mean(dim=(0, 2, 3))  # so that every class appears
outputs = model(inputs)
masks = processor.post_process_semantic_segmentation(outputs, [FRAMES.shape[1:3]] * len(FRAMES))
model.save_pretrained(HERE / "dpt")
processor.save_pretrained(HERE / "dpt")
expected = {"frames": FRAMES, "logits": outputs.logits, "masks": np.uint8(masks)}

expected["oblong"] = oblong = FRAMES[:, :12, :20]
for name in ("hf_dinov2_registers", "hf_dinov3"):
    folder = HERE.with_name("families") / name
    whole = {"do_resize": False, "do_center_crop": False, "return_tensors": "pt"}
    inputs = hf.AutoImageProcessor.from_pretrained(folder)(list(oblong), **whole)
    tokens = hf.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state
    expected[name] = tokens[:, -15:].unflatten(1, (3, 5))
np.savez_compressed(HERE / "expected.npz", **expected)
