"""Did a run help? Two sets of answers compared, with no labels, a few or all."""
