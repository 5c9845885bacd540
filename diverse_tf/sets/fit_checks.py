"""Look in a model's predictions for signs that the data is not what it learnt.

These checks catch what no rule for reading the data can.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.prepared import Data
from diverse_tf.errors import Caveat, caveat
from diverse_tf.sets.class_order import check_class_order
from diverse_tf.sets.guarded_figures import FIGURES, Outcome
from diverse_tf.tasks import Classification, Task
from diverse_tf.tasks.regression import Regression

_NEAR_A_GUESS = 0.95
_LEAST_AUC = 0.58
_USEFUL_AUC = 0.65
_LEAST_TEST_ROWS = 100
_FAR_SURER = 3
_MOST_RANKED_CLASSES = 50

_SPLITS = {"val": "validation"}
_ADVICE = (
    "Check that the data has the preprocessing and the class order of training: see --divide-by, "
    "--features and --classes."
)


def note_misfit(
    task: Task,
    data: Data,
    split: str,
    predictions: np.ndarray,
    model: str = "The model",
    loss: float | None = None,
) -> None:
    """Note a caveat if the model does little better than chance on `split`.

    A classifier's class order is checked first, which may refuse the labels. `model` is its name in
    the messages. `loss` is the `diagnostic_loss`, to compare with that of guessing. It is left out
    for models such as forests, whose probability of 0 makes it huge.
    """
    if (labels := data.splits[split].labels) is None:
        return
    rows = f"the {_SPLITS.get(split, split)} rows"
    if isinstance(task, Classification):
        check_class_order(data, labels, predictions, model, rows)
    if isinstance(task, Regression):
        model_loss, guess_loss = _losses(task, labels, predictions, data.splits[split].weights)
        if model_loss > _NEAR_A_GUESS * guess_loss:
            caveat(
                "near_chance",
                f"{model} does little better than one guess for all on {rows} "
                f"(loss {model_loss:.3g}, against {guess_loss:.3g}). Check that x and the labels "
                "are scaled and ordered as in training.",
            )
    elif (auc := _mean_auc(labels, predictions)) < _LEAST_AUC:
        caveat(
            "near_chance",
            f"{model} does little better than chance on {rows} (AUC {auc:.2f}; guessing gives "
            f"0.5). {_ADVICE}",
        )
    elif isinstance(task, Classification) and loss is not None:
        # A model that was trained with class weights does better by the classes' mean.
        losses = pd.Series(task.row_losses(labels, predictions))
        loss *= min(losses.groupby(labels).mean().mean() / (losses.mean() or 1), 1)
        if loss > (guess_loss := math.log(task.classes)):
            caveat(
                "near_chance",
                f"{model} has a higher loss than guessing on {rows} ({loss:.3g} or more, against "
                f"{guess_loss:.3g}). {_ADVICE}",
            )


def misfit_on_test(task: Task, labels: np.ndarray, predictions: np.ndarray) -> Caveat | None:
    """Return a caveat if the test rows are enough to show that the model is no use on them.

    A regressor must be hardly better than one guess for all, on enough rows. A classifier's AUC
    must be near chance, and two standard errors below a useful one.
    """
    if isinstance(task, Regression):
        model_loss, guess_loss = _losses(task, labels, predictions, None)
        is_shown = model_loss > _NEAR_A_GUESS * guess_loss and len(labels) >= _LEAST_TEST_ROWS
        figure = f"loss {model_loss:.3g}, against {guess_loss:.3g} for one guess for all"
    else:
        auc = _mean_auc(labels, predictions)
        is_shown = auc < _LEAST_AUC and auc + 2 * _error_of_auc(labels) < _USEFUL_AUC
        figure = f"AUC {auc:.2f}; guessing gives 0.5"
    if not is_shown:
        return None
    return Caveat(
        "near_chance",
        f"The model does little better than chance on the test rows, or worse ({figure}). Check "
        "that their columns and labels are coded as in training, and that each has its own label.",
    )


def _losses(
    task: Regression, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
) -> tuple[float, float]:
    """Return the loss of the predictions, and that of the best single guess."""
    kind, quantile = task.own_loss
    is_quantile = kind == "pinball"
    best = np.quantile(labels, quantile) if is_quantile else np.average(labels, weights=weights)
    guess = np.full(len(labels), best)
    return task.mean_loss(labels, predictions, weights), task.mean_loss(labels, guess, weights)


def _error_of_auc(labels: np.ndarray) -> float:
    """Return the standard error of a guesser's AUC, for the class or label with the least."""
    counts = labels.sum(axis=0) if labels.ndim > 1 else np.bincount(labels)
    pairs = np.max(counts * (len(labels) - counts))
    return math.sqrt((len(labels) + 1) / (12 * pairs)) if pairs else math.inf


def diagnostic_loss(task: Task, train: Any, val: Any) -> float:
    """Return the loss that `note_misfit` compares with guessing.

    `train` and `val` each have the model's `loss` and its predictions, `reference`. The lower loss
    counts, since a model that is merely overfitted has a low one on train. But if the model is far
    surer on val, those rows are on another scale, and their loss counts.
    """
    # Softness is lower the surer the model is.
    on_train, on_val = (task.softness(rows.reference).mean() for rows in (train, val))
    return val.loss if _FAR_SURER * on_val < on_train else min(train.loss, val.loss)


def _mean_auc(labels: np.ndarray, probs: np.ndarray) -> float:
    """Return the mean AUC over the labels, or over the commonest classes against the rest.

    Class imbalance does not move it.
    """
    if labels.ndim == 1:
        classes = pd.Series(labels).value_counts().index[:_MOST_RANKED_CLASSES].to_numpy()
        labels, probs = labels[:, None] == classes, probs[:, classes]
    pairs = zip(labels.T.astype(int), probs.T, strict=True)
    # The AUC reads no decisions, so the labels fill their place. The mean skips undefined AUCs.
    return pd.Series([FIGURES["auc"](Outcome(y, y, scores))[0] for y, scores in pairs]).mean()
