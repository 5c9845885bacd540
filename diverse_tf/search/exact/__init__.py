"""Solve the Rashomon set of a linear model, which is convex. See docs/reference/searches.md."""
