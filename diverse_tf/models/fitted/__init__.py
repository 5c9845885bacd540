"""Adapt models of any library that can only predict, and predictions that were made elsewhere."""
