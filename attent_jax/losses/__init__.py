"""Adaptation losses: pure functions, each written to be read beside its equation."""
