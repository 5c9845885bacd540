"""The Rashomon set as a value, and what can be measured from its predictions."""

from diverse_tf.sets import metrics

__all__ = ["metrics"]
