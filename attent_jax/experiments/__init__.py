"""What each command does: settings in, files out."""
