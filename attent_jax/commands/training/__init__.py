"""The two ways in which `finetune` makes a model, and the folder that both write."""
