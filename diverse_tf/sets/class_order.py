"""Detect labels that fit a model better with its classes in another order."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError, caveat, listing

_MOST_REORDERED_CLASSES = 2_000
_FAR_BETTER = 0.3  # in the mean recall of the classes that move
_STANDARD_ERRORS = 4


class ClassOrderError(DiverseError):
    """The labels seem to be in another order than the model's outputs."""


def check_class_order(
    data: Data, labels: np.ndarray, probs: np.ndarray, model: str, rows: str
) -> None:
    """Refuse labels that fit the model's `probs` better with the classes in another order.

    If the user or the model has named the order, only note a caveat. `model` and `rows` are the
    words for the two in the message, such as "The model" and "the validation rows".
    """
    decisions = probs.argmax(axis=1)
    names = data.annotations.classes
    moved = better_order(labels, decisions)
    # `order` has, for each of the model's outputs, the label that it seems to stand for.
    order = None if moved is None else [moved.get(index, index) for index in range(probs.shape[1])]
    if order is None and names and not data.knows_class_order:
        order = _rival_order(names, labels, probs)
    if order is None:
        return
    reordered = np.mean(np.array(order)[decisions] == labels)
    accuracy = np.mean(decisions == labels)
    listed = listing([names[index] if names else index for index in order], 30)
    message = (
        f"{model} fits {rows} better with the classes in another order (accuracy {reordered:.1%}, "
        f"not {accuracy:.1%}). If it learnt them as {listed}, say so with --classes (classes=)."
    )
    if not data.knows_class_order:
        raise ClassOrderError(f"{message} If not, list them there in their present order.")
    caveat("class_order", message)


def _rival_order(names: list[str], labels: np.ndarray, probs: np.ndarray) -> list[int] | None:
    """Return another sort order of the names that fits better, or None.

    Names are also sorted with capitals first, as NumPy does, or as numbers. Those orders may differ
    from ours in only two classes, so any gain counts.
    """
    keys: list[Any] = [names.__getitem__, lambda index: _by_numbers(names[index])]
    orders = [list(range(len(names))), *(sorted(range(len(names)), key=key) for key in keys)]
    rows = np.arange(len(labels))
    # An order's fit is the total probability that it gives to the rows' true classes.
    fits = [probs[rows, np.argsort(order)[labels]].sum(dtype=float) for order in orders]
    best = int(np.argmax(fits))
    return orders[best] if best else None


def _by_numbers(name: str) -> list[Any]:
    return [
        int(part) if position % 2 else part
        for position, part in enumerate(re.split(r"(\d+)", name))
    ]


def better_order(labels: np.ndarray, decisions: np.ndarray) -> Mapping[int, int] | None:
    """Return the label that each output seems to stand for, if that is clearly not its own.

    `decisions` are the model's likeliest outputs. Outputs are matched to labels for the highest
    total recall, and only those that move are returned. The result is None if the gain is small or
    could be chance, or if there are too many classes.
    """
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
