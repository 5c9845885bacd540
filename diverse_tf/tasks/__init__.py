"""What a model's output means: its loss, its decision rule and its scores."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from diverse_tf.tasks.classification import Classification
from diverse_tf.tasks.multilabel import MultiLabel
from diverse_tf.tasks.regression import Regression
from diverse_tf.tasks.task import Measure, Task

__all__ = ["KINDS", "Classification", "Measure", "MultiLabel", "Regression", "Task"]

KINDS: dict[str, type[Task]] = {t.kind: t for t in (Classification, Regression, MultiLabel)}


def task_to_json(task: Task) -> dict[str, Any]:
    return {"kind": task.kind, **asdict(task)}


def task_from_json(stored: Mapping[str, Any]) -> Task:
    return KINDS[stored["kind"]](**{name: x for name, x in stored.items() if name != "kind"})
