"""Rewrite a Keras model so that FiLM modulates it, and fold a modulation back in."""
