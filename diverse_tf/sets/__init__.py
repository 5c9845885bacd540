"""This package holds the Rashomon set as a value, and the metrics of its predictions."""

from diverse_tf.sets import metrics

__all__ = ["metrics"]
