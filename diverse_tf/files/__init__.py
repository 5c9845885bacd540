"""Reading data sets, and writing and reading runs. NumPy only."""
