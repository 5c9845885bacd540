"""Define what a model's output means: its loss, its decision rule and its scores."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from diverse_tf.tasks.classification import Classification
from diverse_tf.tasks.multilabel import MultiLabel
from diverse_tf.tasks.regression import Regression
from diverse_tf.tasks.task import Measure, Task

__all__ = ["KINDS", "Classification", "Measure", "MultiLabel", "Regression", "Task"]

KINDS: dict[str, type[Task]] = {
    task.kind: task for task in (Classification, Regression, MultiLabel)
}


def task_to_json(task: Task) -> dict[str, Any]:
    """Return a task's kind and fields, ready to be stored as JSON."""
    return {"kind": task.kind, **asdict(task)}


def task_from_json(stored: Mapping[str, Any]) -> Task:
    """Rebuild the task that `task_to_json` stored."""
    return KINDS[stored["kind"]](
        **{name: setting for name, setting in stored.items() if name != "kind"}
    )
