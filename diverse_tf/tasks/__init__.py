"""What a model's output means: its loss, its decision rule and its scores."""
