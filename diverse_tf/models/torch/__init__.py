"""The adapter for PyTorch. It runs the module's own `forward`, on a copy, with hooks."""
