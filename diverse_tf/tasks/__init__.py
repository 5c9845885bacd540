"""What a model's output means: its loss, its decision rule and its scores."""

from diverse_tf.tasks.classification import Classification
from diverse_tf.tasks.regression import Regression
from diverse_tf.tasks.task import Measure, Task

__all__ = ["KINDS", "Classification", "Measure", "Regression", "Task"]

KINDS = {task.kind: task for task in (Classification, Regression)}
