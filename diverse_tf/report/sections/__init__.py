"""The sections of the page, a file for each. `registry.py` has their order."""
