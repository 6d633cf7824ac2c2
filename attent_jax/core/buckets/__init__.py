"""gs:// paths, through gcsfs alone."""
