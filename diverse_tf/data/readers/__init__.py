"""A file for each format in which users hold their rows."""
