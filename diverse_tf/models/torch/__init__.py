"""The adapter for PyTorch runs the module's own `forward`, on a copy, with hooks."""
