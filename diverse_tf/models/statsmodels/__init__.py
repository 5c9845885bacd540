"""Adapt the fitted results of statsmodels. docs/reference/statsmodels.md says what is followed."""
