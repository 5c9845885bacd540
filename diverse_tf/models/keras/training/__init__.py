"""Retrain a Keras model in a compiled loop that follows the model's own recipe."""
