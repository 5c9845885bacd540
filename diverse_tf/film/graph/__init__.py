"""Represent a Keras model as a list of calls, which FiLM can cut, edit and replay."""
