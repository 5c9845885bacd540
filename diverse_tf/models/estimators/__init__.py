"""The adapter for scikit-learn and the boosting libraries."""
