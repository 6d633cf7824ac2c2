"""Vision Transformers, and a reader for each checkpoint format."""
