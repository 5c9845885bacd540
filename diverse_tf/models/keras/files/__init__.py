"""Opening `.keras` and `.h5` files, also those of other versions."""
