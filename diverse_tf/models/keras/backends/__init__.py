"""The few calls that differ between TensorFlow and JAX."""
