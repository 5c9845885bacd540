"""Fitted models of any library, as functions with one form of output."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from diverse_tf.errors import DiverseError, brief, check_choice, listing, warn
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.labels import class_indices

Predict = Callable[[Any], np.ndarray]
Measure = Callable[[np.ndarray, np.ndarray], float]

_LEAST_PROBABILITY = 1e-15


def log_loss(y: np.ndarray, probs: np.ndarray) -> float:
    return float(-np.log(np.maximum(probs[np.arange(len(y)), y], _LEAST_PROBABILITY)).mean())


LOSSES: dict[str, dict[str, Measure]] = {
    "classification": {
        "log_loss": log_loss,
        "error": lambda y, probs: float(np.mean(probs.argmax(axis=1) != y)),
    },
    "regression": {"mse": lambda y, values: float(np.mean((y - values) ** 2))},
}


def loss_function(loss: Any, task: str) -> Measure:
    if callable(loss):
        return loss
    known = LOSSES[task]
    return known[check_choice(f"{task} loss", loss or next(iter(known)), known)]


@dataclass(frozen=True)
class Pool:
    """Each predictor gives probabilities (rows, classes) or, for regression, values (rows,).

    `classes` are the labels that the columns stand for.
    """

    models: dict[Any, Any]
    predictors: dict[Any, Predict]
    task: str
    classes: pd.Index | None

    @classmethod
    def of(cls, models: Any, x: Any, y: Any, task: str) -> "Pool":
        """What each model's output means is settled here, once, on `x`."""
        check_choice("task", task, ("auto", *LOSSES))
        if isinstance(models, RashomonSet):
            task = "classification" if models.classifies else "regression"
        named = _named(models)
        samples = {name: _output(name, model, x) for name, model in named.items()}
        if (rows := {len(sample) for sample in samples.values()}) != {len(y)}:
            raise DiverseError(f"There are {len(y):,} labels, but the models give {rows} rows.")
        if task == "auto":
            task = _task(named, samples, y)
        classes = None if task == "regression" else _classes(named, samples, y)
        predictors = {n: _predictor(n, model, samples[n], classes) for n, model in named.items()}
        return cls(named, predictors, task, classes)

    def targets(self, y: Any) -> np.ndarray:
        """Class indices, or finite values."""
        y = np.asarray(y)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if self.classes is None:
            values = pd.to_numeric(y.ravel(), errors="coerce").astype(float)
            if y.ndim != 1 or not np.isfinite(values).all():
                raise DiverseError("y must be one finite number per row.")
            return values
        if y.ndim == 2 or self.classes.equals(pd.RangeIndex(len(self.classes))):
            return class_indices(y, len(self.classes), "y")
        if ((indices := self.classes.get_indexer(y)) < 0).any():
            unknown = listing(dict.fromkeys(y[indices < 0].tolist()))
            raise DiverseError(f"y holds {unknown}; the models know {listing(self.classes)}.")
        return indices


def _named(models: Any) -> dict[Any, Any]:
    if isinstance(models, RashomonSet):
        if models.models is None:
            raise DiverseError("This set holds no models. An audit has `result.importances`.")
        models = models.models
    elif isinstance(models, list | tuple):
        models = dict(enumerate(models))
    elif not isinstance(models, Mapping):
        models = {0: models}
    if not models:
        raise DiverseError("There are no models.")
    return dict(models)


def _output(name: Any, model: Any, x: Any) -> np.ndarray:
    """(rows,) or (rows, columns), as the model gives it."""
    try:
        if hasattr(model, "predict_proba"):
            output = model.predict_proba(x)
        elif hasattr(model, "predict_on_batch"):  # Keras
            output = model.predict(x, batch_size=1024, verbose=0)
        else:
            output = getattr(model, "predict", model)(x)
        array = np.asarray(output)
    except Exception as error:
        raise DiverseError(f"Model {name!r} cannot predict ({brief(error)}).") from error
    if array.ndim not in (1, 2) or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise DiverseError(f"Model {name!r} must give one finite value or vector per row.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _task(models: Mapping[Any, Any], samples: Mapping[Any, np.ndarray], y: Any) -> str:
    labels = set(pd.unique(np.ravel(y)).tolist())

    def of(name: Any) -> str:
        model, sample = models[name], samples[name]
        if hasattr(model, "classes_") or sample.ndim == 2 or sample.dtype.kind not in "iuf":
            return "classification"
        if hasattr(model, "get_params"):  # scikit-learn's interface, without classes
            return "regression"
        if labels <= {0, 1}:
            return "classification"
        if set(np.unique(sample).tolist()) <= labels and np.all(sample % 1 == 0):
            raise DiverseError(
                f"Model {name!r} gives whole numbers, which may be classes or quantities. "
                "Pass task='classification' or task='regression'."
            )
        return "regression"

    tasks = {of(name): name for name in models}
    if len(tasks) > 1:
        raise DiverseError(
            f"Model {tasks['classification']!r} classifies, but {tasks['regression']!r} regresses."
        )
    return next(iter(tasks))


def _classes(models: Mapping[Any, Any], samples: Mapping[Any, np.ndarray], y: Any) -> pd.Index:
    """Those that a model declares, else the positions of the columns, else the sorted labels."""
    if declared := [model.classes_ for model in models.values() if hasattr(model, "classes_")]:
        return pd.Index(np.unique(np.concatenate(declared)))
    widths = [sample.shape[1] for sample in samples.values() if sample.ndim == 2]
    if widths or np.ndim(y) == 2 < np.shape(y)[-1] + 1:
        return pd.RangeIndex((widths or [np.shape(y)[-1]])[0])
    labels = np.unique(y)
    return pd.RangeIndex(2) if set(labels.tolist()) <= {0, 1} else pd.Index(labels)


def _predictor(name: Any, model: Any, sample: np.ndarray, classes: pd.Index | None) -> Predict:
    convert = _conversion(name, model, sample, classes)

    def predict(x: Any) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")  # said once
            return convert(_output(name, model, x))

    return predict


def _conversion(name: Any, model: Any, sample: np.ndarray, classes: pd.Index | None) -> Predict:
    if classes is None:
        if sample.ndim != 1 or sample.dtype.kind not in "biuf":
            raise DiverseError(f"Model {name!r} must give one number per row for regression.")
        return lambda output: output.astype(float)
    columns = np.eye(len(classes))
    if sample.ndim == 2:
        columns = columns[classes.get_indexer(getattr(model, "classes_", classes))]
        if sample.shape[1] != len(columns):
            raise DiverseError(f"Model {name!r} has {sample.shape[1]} classes, not {len(columns)}.")
        if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.02):
            return lambda probs: probs @ columns
        if sample.min() >= 0 and sample.max() <= 1:
            raise DiverseError(f"Model {name!r} gives probabilities that do not sum to 1.")
        return lambda logits: softmax(logits.astype(float), axis=1) @ columns
    if sample.dtype.kind == "f" and len(classes) == 2 and not hasattr(model, "classes_"):
        squash = np.asarray if sample.min() >= 0 and sample.max() <= 1 else expit
        return lambda output: np.column_stack([1 - squash(output), squash(output)]).astype(float)
    warn(f"Model {name!r} gives only decisions, so its log loss, VPR and capacity mean little.")

    def one_hot(decisions: np.ndarray) -> np.ndarray:
        found = classes.get_indexer(
            decisions.astype(int)
            if decisions.dtype == bool and classes.dtype != bool
            else decisions
        )
        if (found < 0).any():
            raise DiverseError(f"Model {name!r} gives a class other than {listing(classes)}.")
        return columns[found]

    return one_hot
