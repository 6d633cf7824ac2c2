"""Statistics of the source data: measured, merged and stored."""
