"""Learning from a few labels. Arrays go in and come out, and nothing here reads a file."""
