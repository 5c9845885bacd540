"""Searches for modulations that disagree with the reference and fit as well as it does."""
