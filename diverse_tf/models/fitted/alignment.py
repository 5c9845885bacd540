"""Infer from their outputs what fitted models predict, and give them one task and one set of
classes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError, caveat, check_choice
from diverse_tf.models.estimators.objectives import VALUES
from diverse_tf.models.estimators.wrappers import is_a
from diverse_tf.models.fitted.called import CalledModel
from diverse_tf.models.fitted.labels import declared_classes
from diverse_tf.models.fitted.outputs import classes_of, note_only_decisions
from diverse_tf.models.model import has_users_rule
from diverse_tf.tasks import Classification, Regression, Task
from diverse_tf.tasks.trained_loss import is_for_quantities, loss_name, note_assumed_loss

_Fitted = TypeVar("_Fitted", bound=CalledModel)


def with_shared_task(
    models: Sequence[_Fitted], outputs: Sequence[np.ndarray], y: Any
) -> list[_Fitted]:
    """Return copies of the models that read their outputs as predictions of one task.

    `outputs` are each model's raw output on the rows that have the labels `y`, which may be None.
    The models all have the same `options`, where the user may name the task and the loss. Refuse
    models that do not agree on the task, and note a caveat for any that give only decisions.
    """
    options = models[0].options
    kinds = "auto", Classification.kind, Regression.kind
    kind = check_choice("task", options.get("task", "auto"), kinds)
    _check_row_counts(outputs, y)
    if y is None:
        if kind == "auto":
            for model, output in zip(models, outputs, strict=True):
                _refuse_unknown_scores(model, output)
        # The models' own decisions stand in for the labels. If there are none, 0 and 1 do.
        y = np.concatenate([*filter(_are_decisions, outputs)] or [np.arange(2)])
    if kind == "auto":
        kind = _shared_kind(models, outputs, y)
    classes = None
    task: Task
    if kind == Regression.kind:
        task = Regression.judged_by(options.get("loss") or _shared_loss(models))
    else:
        classes = _shared_classes(models, outputs, y)
        task = Classification(len(classes))
    aligned = [
        model.reading_output(output, classes, task)
        for model, output in zip(models, outputs, strict=True)
    ]
    note_only_decisions([model.name for model in aligned if model.form == "decisions"])
    return aligned


def prefers(models: Sequence[CalledModel]) -> Callable[[Any, Any, np.ndarray | None], bool]:
    """Return a test of whether any model fits the labels better on the first of two x."""

    def fits_first_better(first: Any, second: Any, y: np.ndarray | None) -> bool:
        return y is not None and any(
            model.task.fits_better(y, model.predictions_on(first), model.predictions_on(second))
            for model in models
        )

    return fits_first_better


def note_overridden_rule(model: CalledModel, x: Any, output: np.ndarray) -> None:
    """Note a caveat if the user's threshold or top k overrides a rule of the model's own.

    `output` is the model's raw output on the rows `x`. It has a rule of its own if its `predict`
    does not always give the likeliest class.
    """
    if not has_users_rule(model) or (decisions := model.decisions_on(x)) is None:
        return
    probs = model.as_predictions(output)
    changed = (decisions != model.task.decide(probs)).sum()
    if changed and (decisions != probs.argmax(1)).any():
        caveat(
            "own_threshold",
            f"Model {model.name!r} has a rule of its own, by which it decides {changed:,} rows "
            "otherwise than here. To follow it, leave out the threshold or top_k.",
        )


def _check_row_counts(outputs: Sequence[np.ndarray], y: Any) -> None:
    rows = {len(output) for output in outputs}
    if y is None and len(rows) > 1:
        raise DiverseError(f"The models give different numbers of rows: {rows}.")
    if y is not None and rows != {len(y)}:
        raise DiverseError(f"There are {len(y):,} labels, but the models give {rows} rows.")


def _are_decisions(output: np.ndarray) -> bool:
    return output.ndim == 1 and output.dtype.kind != "f"


def _refuse_unknown_scores(model: CalledModel, output: np.ndarray) -> None:
    """Refuse scores that only labels could show to be logits or a quantity.

    Those are single numbers that go outside 0 to 1, from a model that does not show what it
    predicts by being an estimator, or by a recorded loss or objective.
    """
    objective = model.objective
    is_declared = (
        hasattr(model.wrapped, "get_params")
        or model.compiled_loss
        or (objective and objective.form)
    )
    is_score = output.ndim == 1 and output.dtype.kind == "f"
    if is_score and not is_declared and (output.min() < 0 or output.max() > 1):
        raise DiverseError(
            f"Model {model.name!r} gives numbers that may be logits or a quantity, and there are "
            "no labels to tell by. Pass task='classification' or task='regression'."
        )


def _shared_kind(models: Sequence[CalledModel], outputs: Sequence[np.ndarray], y: Any) -> str:
    """Return the kind of task of all the models. Refuse if some classify and some regress."""
    labels = set(pd.unique(np.ravel(y)).tolist())
    names = {
        _kind_of(model, output, labels): model.name
        for model, output in zip(models, outputs, strict=True)
    }
    if len(names) > 1:
        raise DiverseError(
            f"Model {names['classification']!r} classifies, but {names['regression']!r} regresses."
        )
    return next(iter(names))


def _kind_of(model: CalledModel, output: np.ndarray, labels: set[Any]) -> str:
    """Return whether one model is for "classification" or for "regression".

    What the model declares counts first. Otherwise its raw `output` is compared with the distinct
    `labels`. Refuse whole numbers that could be either.
    """
    plain = model.wrapped
    if classes_of(plain) is not None or output.ndim == 2 or output.dtype.kind not in "iuf":
        return "classification"
    if (objective := model.objective) and objective.form:
        return "regression" if objective.form == VALUES else "classification"
    gives_labels = set(np.unique(output).tolist()) <= labels
    decides = gives_labels and labels <= {0, 1} and not is_a(plain, "RegressorMixin")
    if hasattr(plain, "get_params") and not decides:
        return "regression"
    is_probability = output.min() >= 0 and output.max() <= 1
    loss = model.compiled_loss
    if loss is not None and is_for_quantities(loss_name(loss)) and not is_probability:
        return "regression"
    if labels <= {0, 1} or labels == {-1, 1} or (len(labels) == 2 and is_probability):
        return "classification"
    if gives_labels and np.all(output % 1 == 0):
        raise DiverseError(
            f"Model {model.name!r} gives whole numbers, which may be classes or quantities. "
            "Pass task='classification' or task='regression'."
        )
    return "regression"


def _shared_classes(
    models: Sequence[CalledModel], outputs: Sequence[np.ndarray], y: Any
) -> pd.Index:
    """Return the labels that the columns of all the models' probabilities stand for.

    They are the classes that the models declare; else the positions of the columns of the raw
    `outputs`; else the sorted labels in `y`. Labels of -1 and 1 name two columns themselves.
    """
    if (declared := declared_classes(models)) is not None:
        return declared
    widths = [output.shape[1] for output in outputs if output.ndim == 2]
    if widths[:1] == [2] and np.array_equal(np.unique(y), [-1, 1]):
        return pd.Index([-1, 1])
    if widths:
        return pd.RangeIndex(widths[0])
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:  # one-hot
        return pd.RangeIndex(np.shape(y)[1])
    labels = np.unique(y)
    return pd.RangeIndex(2) if set(labels.tolist()) <= {0, 1} else pd.Index(labels)


def _shared_loss(models: Sequence[CalledModel]) -> str | None:
    """Return the loss that the regressors were trained for, if all that record one agree.

    Otherwise return None. A caveat is noted if one has an objective for which there is no loss
    here.
    """
    objectives = [*filter(None, (model.objective for model in models))]
    if unknown := [objective.name for objective in objectives if objective.loss is None]:
        note_assumed_loss(unknown[0])
    losses = {objective.loss for objective in objectives}
    return losses.pop() if len(losses) == 1 else None
