"""Adapt the models of scikit-learn and of the boosting libraries."""
