"""This package opens `.keras` and `.h5` files, including those of other Keras versions."""
