"""This package adapts Keras models to the `Model` interface."""
