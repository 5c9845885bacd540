"""Explain why one case is decided as it is, and what would change that."""
