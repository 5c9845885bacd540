"""Solve the Rashomon set of a linear model, which is convex. docs/searches.md describes it."""
