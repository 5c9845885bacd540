"""The budget of a forecast, its runs, and the churn that they show."""
