"""Rewriting a Keras model so that FiLM modulates it, and folding a modulation back in."""
