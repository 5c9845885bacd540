"""Solve the Rashomon set of a linear model, which is convex. docs/tasks/search.md describes it."""
