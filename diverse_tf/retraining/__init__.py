"""Retrain a model within a budget, and forecast its churn from the runs."""
