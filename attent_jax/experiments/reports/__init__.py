"""Tables and plots of a grid, beside the published figures."""
