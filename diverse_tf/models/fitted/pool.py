"""Run fitted models of any library as functions with one form of output."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.columns import Feed
from diverse_tf.errors import DiverseError, check_choice, listing
from diverse_tf.models.estimators.libraries import objective_of
from diverse_tf.models.estimators.objectives import VALUES
from diverse_tf.models.estimators.wrappers import is_a
from diverse_tf.models.fitted.columns import as_taken
from diverse_tf.models.fitted.outputs import (
    bare,
    classes_of,
    converted,
    form_of,
    is_keras,
    note_only_decisions,
    output_of,
    own_decisions,
)
from diverse_tf.tasks import Classification, Regression, Task
from diverse_tf.tasks.trained_loss import is_for_quantities, loss_name, note_assumed_loss

Samples = Mapping[Any, np.ndarray]  # each model's output on the same rows


@dataclass(frozen=True)
class Pool:
    """A pool holds fitted models by name, and knows how to read each one's output.

    Attributes:
        forms: what each model's output is.
        classes: the labels that the predictions' columns stand for, or None for regression.
        feeds: the columns that each model reads of a DataFrame, if they were chosen.
        threshold, top_share: those of the `task`.
        loss: for a regression, the name of its loss.
    """

    models: dict[Any, Any]
    forms: dict[Any, str]
    classes: pd.Index | None
    feeds: Mapping[Any, list[Feed]] = field(default_factory=dict)
    threshold: float | None = None
    top_share: float | None = None
    loss: str | None = None

    @classmethod
    def infer_task(
        cls, models: dict[Any, Any], samples: Samples, y: Any, task: str, loss: str | None = None
    ) -> "Pool":
        """Build a pool, inferring once from `samples` what each output means. `y` may be None."""
        check_choice("task", task, ("auto", Classification.kind, Regression.kind))
        rows = {len(sample) for sample in samples.values()}
        if y is None and len(rows) > 1:
            raise DiverseError(f"The models give different numbers of rows: {rows}.")
        if y is not None and rows != {len(y)}:
            raise DiverseError(f"There are {len(y):,} labels, but the models give {rows} rows.")
        if y is None and task == "auto":
            _refuse_unknown_scores(models, samples)
        if y is None:
            y = np.concatenate([*filter(_are_decisions, samples.values())] or [np.arange(2)])
        if task == "auto":
            task = _task(models, samples, y)
        classes = None if task == Regression.kind else _classes(models, samples, y)
        forms = {name: form_of(name, models[name], samples[name], classes) for name in models}
        note_only_decisions([name for name in models if forms[name] == "decisions"])
        if classes is None:
            return cls(models, forms, None, loss=loss or _shared_loss(models))
        return cls(models, forms, classes)

    @property
    def task(self) -> Task:
        task: Task = Regression.judged_by(self.loss)
        if self.classes is not None:
            task = Classification(len(self.classes))
        return replace(task, threshold=self.threshold, top_share=self.top_share)

    @property
    def has_rule(self) -> bool:
        """Whether the user has set a threshold or top k, which overrides the models' own rules."""
        return self.threshold is not None or self.top_share is not None

    def deciding_as(self, task: Task) -> "Pool":
        """Return a copy with the threshold or top k of `task`."""
        return replace(self, threshold=task.threshold, top_share=task.top_share)

    def predict(self, name: Any, x: Any) -> np.ndarray:
        """Return a model's predictions on `x`: probabilities, or a regressor's values."""
        return self.read(name, self._run(output_of, name, x))

    def decide(self, name: Any, x: Any, predictions: np.ndarray) -> np.ndarray:
        """Return the decisions that the model itself makes, unless the user has named a rule."""
        decisions = None if self.has_rule else self.own_decisions(name, x)
        return self.task.decide(predictions) if decisions is None else decisions

    def own_decisions(self, name: Any, x: Any) -> np.ndarray | None:
        """Return the class indices from a model's `predict`, if it gives probabilities too."""
        return self._run(partial(own_decisions, classes=self.classes), name, x)

    def _run(self, function: Callable[..., Any], name: Any, x: Any) -> Any:
        model = self.models[name]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")  # noted once
            return function(name, model, as_taken(model, x, self.feeds.get(name)))

    def read(self, name: Any, output: np.ndarray) -> np.ndarray:
        """Convert a model's raw output to predictions."""
        return converted(name, self.models[name], output, self.forms[name], self.classes)

    def targets(self, y: Any, name: str = "y") -> np.ndarray:
        """Return the labels as class indices, or as finite values for regression."""
        y = np.asarray(y)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if self.classes is None or y.ndim == 2 or are_positions(self.classes):
            return self.task.targets(y, name)
        if ((indices := self.classes.get_indexer(y)) < 0).any():
            unknown = listing(dict.fromkeys(y[indices < 0].tolist()))
            raise DiverseError(f"{name} holds {unknown}; the models know {listing(self.classes)}.")
        return indices


def declared_classes(models: Mapping[Any, Any]) -> pd.Index | None:
    """Return the sorted union of the classes that the models declare, or None.

    Where some models name them and others only number them, the names are used.
    """
    declared = {
        name: pd.Index(model_classes)
        for name, model in models.items()
        if (model_classes := classes_of(model)) is not None
    }
    if not declared:
        return None
    first = next(
        (name for name, model_classes in declared.items() if not _are_numbered(model_classes)),
        next(iter(declared)),
    )
    classes = declared[first]
    named = []
    for name, model_classes in declared.items():
        if _are_numbered(model_classes) and len(model_classes) == len(classes) and name != first:
            continue
        if not {*model_classes} & {*classes}:
            raise DiverseError(
                f"Model {first!r} has the classes {listing(classes)}, and {name!r} has "
                f"{listing(model_classes)}. Fit them to the same labels."
            )
        named.append(np.array(model_classes.tolist()))
    return pd.Index(np.unique(np.concatenate(named)))


def _shared_loss(models: Mapping[Any, Any]) -> str | None:
    """Return the loss that the regressors were trained for, if all that record one agree."""
    objectives = [*filter(None, map(objective_of, models.values()))]
    if unknown := [objective.name for objective in objectives if objective.loss is None]:
        note_assumed_loss(unknown[0])
    losses = {objective.loss for objective in objectives}
    return losses.pop() if len(losses) == 1 else None


def _are_numbered(classes: pd.Index) -> bool:
    return classes.dtype.kind in "biuf" and np.array_equal(classes, range(len(classes)))


def are_positions(classes: pd.Index) -> bool:
    """Return whether the classes are just 0, 1, 2, ..."""
    return classes.equals(pd.RangeIndex(len(classes)))


def _are_decisions(sample: np.ndarray) -> bool:
    return sample.ndim == 1 and sample.dtype.kind != "f"


def _refuse_unknown_scores(models: Mapping[Any, Any], samples: Samples) -> None:
    for name, model in models.items():
        sample = samples[name]
        is_declared = hasattr(model, "get_params") or (
            is_keras(model) and getattr(model, "loss", None)
        )
        is_declared = is_declared or bool((objective := objective_of(model)) and objective.form)
        is_score = sample.ndim == 1 and sample.dtype.kind == "f"
        if is_score and not is_declared and (sample.min() < 0 or sample.max() > 1):
            raise DiverseError(
                f"Model {name!r} gives numbers that may be logits or a quantity, and there are no "
                "labels to tell by. Pass task='classification' or task='regression'."
            )


def _task(models: Mapping[Any, Any], samples: Samples, y: Any) -> str:
    labels = set(pd.unique(np.ravel(y)).tolist())

    def task_of(name: Any) -> str:
        model, sample = models[name], samples[name]
        if classes_of(model) is not None or sample.ndim == 2 or sample.dtype.kind not in "iuf":
            return "classification"
        if (objective := objective_of(bare(model))) and objective.form:
            return "regression" if objective.form == VALUES else "classification"
        is_labels = labels <= {0, 1} and set(np.unique(sample).tolist()) <= labels
        if hasattr(model, "get_params") and not (is_labels and not is_a(model, "RegressorMixin")):
            return "regression"
        is_probability = sample.min() >= 0 and sample.max() <= 1
        if (
            is_keras(model)
            and is_for_quantities(loss_name(getattr(model, "loss", None)))
            and not is_probability
        ):
            return "regression"
        if labels <= {0, 1} or labels == {-1, 1} or (len(labels) == 2 and is_probability):
            return "classification"
        if set(np.unique(sample).tolist()) <= labels and np.all(sample % 1 == 0):
            raise DiverseError(
                f"Model {name!r} gives whole numbers, which may be classes or quantities. "
                "Pass task='classification' or task='regression'."
            )
        return "regression"

    tasks = {task_of(name): name for name in models}
    if len(tasks) > 1:
        raise DiverseError(
            f"Model {tasks['classification']!r} classifies, but {tasks['regression']!r} regresses."
        )
    return next(iter(tasks))


def _classes(models: Mapping[Any, Any], samples: Samples, y: Any) -> pd.Index:
    """Return the classes that a model declares, else the columns' positions, else the labels.

    The labels are sorted.
    """
    if (declared := declared_classes(models)) is not None:
        return declared
    widths = [sample.shape[1] for sample in samples.values() if sample.ndim == 2]
    if widths[:1] == [2] and np.array_equal(np.unique(y), [-1, 1]):
        return pd.Index([-1, 1])
    if widths or np.ndim(y) == 2 < np.shape(y)[-1] + 1:
        return pd.RangeIndex((widths or [np.shape(y)[-1]])[0])
    labels = np.unique(y)
    return pd.RangeIndex(2) if set(labels.tolist()) <= {0, 1} else pd.Index(labels)
