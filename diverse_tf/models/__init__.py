"""The three interfaces to a model, and an adapter for each library."""
