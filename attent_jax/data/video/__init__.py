"""Video files as data sets of frames."""
