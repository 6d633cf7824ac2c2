"""Adaptation methods, each a pure `init` and `step`."""
