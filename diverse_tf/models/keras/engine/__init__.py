"""Compiled, batched evaluation of many modulations of one network."""
