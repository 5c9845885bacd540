"""Adapt the fitted results of statsmodels. docs/statsmodels.md says what is followed."""
