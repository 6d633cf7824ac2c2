"""Heads: what a model's features become. `head.py` is the contract, and `catalogue.py` the list."""
