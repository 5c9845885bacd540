"""Signs, in a model's predictions, that the data is not what it learnt. They catch what no rule
for reading the data can."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from diverse_tf.data.prepare import Data
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.sets.figures import FIGURES, Outcome
from diverse_tf.tasks import Classification, Task
from diverse_tf.tasks.regression import Regression

_MOST_REORDERED_CLASSES = 2_000
_FAR_BETTER = 0.3  # in the mean recall of the classes that move
_STANDARD_ERRORS = 4
_NEAR_A_GUESS = 0.95
_LEAST_AUC = 0.58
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
    """`loss` is the `telling_loss`. It is left out for models such as forests, whose probability
    of 0 makes it huge."""
    if (labels := data.splits[split].labels) is None:
        return
    rows = f"the {_SPLITS.get(split, split)} rows"
    if isinstance(task, Classification):
        _check_class_order(data, labels, predictions, model, rows)
    if isinstance(task, Regression):
        weights = data.splits[split].weights
        guess = np.full(len(labels), np.average(labels, weights=weights))
        fitted, blind = (task.mean_loss(labels, own, weights) for own in (predictions, guess))
        if fitted > _NEAR_A_GUESS * blind:
            caveat(
                "near_chance",
                f"{model} does little better than the labels' mean on {rows} (loss {fitted:.3g}, "
                f"against {blind:.3g}). Check that x and the labels are scaled and ordered as in "
                "training.",
            )
    elif (auc := _mean_auc(labels, predictions)) < _LEAST_AUC:
        caveat(
            "near_chance",
            f"{model} does little better than chance on {rows} (AUC {auc:.2f}; guessing gives "
            f"0.5). {_ADVICE}",
        )
    elif isinstance(task, Classification) and loss is not None:
        # A model that was trained with class weights does better by the classes' mean.
        balanced = pd.Series(task.row_losses(labels, predictions)).groupby(labels).mean().mean()
        if min(loss, balanced) > (blind := math.log(task.classes)):
            caveat(
                "near_chance",
                f"{model} has a higher loss than guessing on {rows} ({loss:.3g} or more, against "
                f"{blind:.3g}). {_ADVICE}",
            )


def telling_loss(task: Task, train: Any, val: Any) -> float:
    """Of two splits' `loss` and `reference`. A model that is merely overfitted has a low loss on
    train. But if it is far surer on val, those rows are on another scale."""
    on_train, on_val = (task.softness(rows.reference).mean() for rows in (train, val))
    return val.loss if _FAR_SURER * on_val < on_train else min(train.loss, val.loss)


def note_untrained(model: Any, name: str = "The model") -> None:
    """A network's random weights may well rank the rows, so its fit need not show this."""
    weights = getattr(model, "weights", None)
    last = weights[-1] if isinstance(weights, list) and weights else None
    if last is not None and getattr(last, "name", None) == "bias" and not last.numpy().any():
        caveat(
            "untrained",
            f"{name} seems untrained: the bias of its last layer is exactly 0. Check that its "
            "weights were loaded.",
        )


def _mean_auc(labels: np.ndarray, probs: np.ndarray) -> float:
    """Over the labels, or the commonest classes against the rest. No rarity moves it."""
    if labels.ndim == 1:
        classes = pd.Series(labels).value_counts().index[:_MOST_RANKED_CLASSES].to_numpy()
        labels, probs = labels[:, None] == classes, probs[:, classes]
    pairs = zip(labels.T.astype(int), probs.T, strict=True)
    return pd.Series([FIGURES["auc"](Outcome(y, y, scores))[0] for y, scores in pairs]).mean()


def _check_class_order(
    data: Data, labels: np.ndarray, probs: np.ndarray, model: str, rows: str
) -> None:
    """It is an error unless the user or the model has named the order."""
    decisions, names = probs.argmax(axis=1), data.annotations.classes
    moved = better_order(labels, decisions)
    order = None if moved is None else [moved.get(k, k) for k in range(probs.shape[1])]
    if order is None and names and not data.knows_class_order:
        order = _rival_order(names, labels, probs)
    if order is None:
        return
    better, own = np.mean(np.array(order)[decisions] == labels), np.mean(decisions == labels)
    listed = listing([names[k] if names else k for k in order], 30)
    said = (
        f"{model} fits {rows} better with the classes in another order (accuracy {better:.1%}, "
        f"not {own:.1%}). If it learnt them as {listed}, say so with --classes (classes=)."
    )
    if not data.knows_class_order:
        raise DiverseError(f"{said} If not, list them there in their present order.")
    caveat("class_order", said)


def _rival_order(names: list[str], labels: np.ndarray, probs: np.ndarray) -> list[int] | None:
    """Names are also sorted with capitals first, as NumPy does, or as numbers. Those orders may
    differ from ours in only two classes, so any gain counts."""
    keys: list[Any] = [names.__getitem__, lambda k: _by_numbers(names[k])]
    orders = [list(range(len(names))), *(sorted(range(len(names)), key=key) for key in keys)]
    rows = np.arange(len(labels))
    fits = [probs[rows, np.argsort(order)[labels]].sum(dtype=float) for order in orders]
    return orders[best] if (best := int(np.argmax(fits))) else None


def _by_numbers(name: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def better_order(labels: np.ndarray, decisions: np.ndarray) -> Mapping[int, int] | None:
    """The label that each output seems to stand for, if that is clearly not its own."""
    present, codes = np.unique(np.concatenate([decisions, labels]), return_inverse=True)
    if (size := len(present)) > _MOST_REORDERED_CLASSES:
        return None
    counts = np.zeros((size, size))  # by output, then by label
    np.add.at(counts, (codes[: len(labels)], codes[len(labels) :]), 1)
    recalls = counts / np.maximum(counts.sum(axis=0), 1)
    if (recalls.diagonal() >= recalls.max(axis=0)).all():
        return None
    # The small bonus keeps a class in its place where nothing speaks for moving it.
    outputs, meant = scipy.optimize.linear_sum_assignment(
        recalls + 1e-9 * np.eye(size), maximize=True
    )
    outputs, meant = outputs[outputs != meant], meant[outputs != meant]
    if not len(outputs):
        return None
    gained, lost = counts[outputs, meant].sum(), counts[outputs, outputs].sum()
    rise = np.mean(recalls[outputs, meant] - recalls[meant, meant])
    # The best of many orders gains a little by chance alone: up to a few rows for each class.
    by_chance = _STANDARD_ERRORS * math.sqrt(gained + lost) + 2 * len(outputs)
    if rise < _FAR_BETTER or gained - lost < by_chance:
        return None
    return dict(zip(present[outputs].tolist(), present[meant].tolist(), strict=True))


def fits_better(task: Task, labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the `first` predictions have the lower loss, by more than two standard errors."""
    if len(labels) < 2:
        return False
    gains = task.row_losses(labels, second) - task.row_losses(labels, first)
    return bool(gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains)))
