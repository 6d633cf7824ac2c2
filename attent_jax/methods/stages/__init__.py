"""The stages that recipes are made of, with a file for each question. See `methods/chain.py`."""
