"""Read users' data, with one module for each format."""
