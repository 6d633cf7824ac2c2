"""The folder that `finetune` writes. Its weights are in one of the checkpoint formats."""

from attent_jax.models.formats.huggingface_writer import (
    FILES,
)
from attent_jax.models.load import NPZ_IN_FOLDER, STATISTICS_FOLDER
from attent_jax.stored.jobs import Layout
from attent_jax.stored.runs import STEPS

MODEL = Layout("finetuning.json", 1, others=(*FILES, NPZ_IN_FOLDER, STEPS, STATISTICS_FOLDER))
