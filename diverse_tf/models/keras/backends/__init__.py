"""This package holds the few calls that differ between TensorFlow and JAX."""
