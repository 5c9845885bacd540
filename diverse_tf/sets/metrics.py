"""Compute the predictive multiplicity metrics (appendix A.1 of the DIVERSE paper).

`probs` is always (members, rows, classes). A decision is the most probable class, and the
lowest such class in a tie. With a `threshold`, it is 1 where class 1's probability is above that.

>>> probs = [[[0.9, 0.1], [0.4, 0.6]], [[0.7, 0.3], [0.6, 0.4]]]
>>> ambiguity(probs, reference=[0, 1])
0.5
>>> viable_prediction_range(probs, labels=[0, 1]).round(2)
array([0.2, 0.2])
"""

import numpy as np
from numpy.typing import ArrayLike

from diverse_tf.data.files.spill import each, slabs
from diverse_tf.errors import DiverseError, check_number
from diverse_tf.sets.capacity import capacity_bits
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rules import Rule
from diverse_tf.tasks import Classification
from diverse_tf.tasks.labels import SUM_TOLERANCE, class_indices

__all__ = [
    "ambiguity",
    "discrepancy",
    "rashomon_capacity",
    "rashomon_ratio",
    "viable_prediction_range",
]


def rashomon_ratio(losses: ArrayLike, reference_loss: float, epsilon: float) -> float:
    """Return the share of candidates within `epsilon` of the reference's loss (Eq. A.1)."""
    losses = np.asarray(losses, dtype=float)
    if losses.ndim != 1 or not losses.size:
        raise DiverseError(f"losses must hold one loss per candidate; its shape is {losses.shape}.")
    reference_loss = check_number("reference_loss", reference_loss, 0)
    return float(Rule(reference_loss, check_number("epsilon", epsilon, 0)).admits(losses).mean())


def ambiguity(probs: ArrayLike, reference: ArrayLike, *, threshold: float | None = None) -> float:
    """Return the share of rows that some member decides otherwise than the reference (Eq. A.2).

    `reference` is its probabilities, (rows, classes), or its decisions, (rows,).
    """
    return float(_dissent(probs, reference, threshold).ambiguity)


def discrepancy(probs: ArrayLike, reference: ArrayLike, *, threshold: float | None = None) -> float:
    """Return the largest share of rows that a single member decides differently (Eq. A.3)."""
    return float(_dissent(probs, reference, threshold).discrepancy)


def viable_prediction_range(probs: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Return the range of the members' probabilities of each row's label (Eq. A.4), as (rows,)."""
    probs = _checked(probs)
    rows = np.arange(probs.shape[1])
    classes = _classes_of("labels", labels, probs)
    lowest, highest = np.full(len(rows), np.inf), np.zeros(len(rows))
    for member in each(probs):
        label_probs = member[rows, classes]
        lowest, highest = np.minimum(lowest, label_probs), np.maximum(highest, label_probs)
    return np.maximum(highest - lowest, 0)


def rashomon_capacity(probs: ArrayLike, *, gap: float = 1e-4) -> np.ndarray:
    """Return each row's Rashomon capacity in bits (Eq. A.5), as (rows,).

    It is proved to be at most `gap` too low.

    >>> rashomon_capacity([[[1.0, 0.0]], [[0.0, 1.0]]])
    array([1.])
    """
    gap = check_number("gap", gap, 1e-8, 1)
    return np.concatenate([capacity_bits(slab, gap) for slab in slabs(_checked(probs))])


def _dissent(probs: ArrayLike, reference: ArrayLike, threshold: float | None) -> Dissent:
    """Check the arguments, and count where the members' decisions differ from the reference's.

    `reference` is its probabilities, (rows, classes), or its decisions, (rows,).
    """
    probs = _checked(probs)
    reference = np.asarray(reference)
    task = Classification(probs.shape[2]).deciding_at(threshold)
    if reference.shape == probs.shape[1:]:
        if not np.isfinite(reference).all():
            raise DiverseError("reference holds NaN or infinity.")
        reference = task.decide(reference)
    return Dissent(_classes_of("reference", reference, probs)).after(map(task.decide, each(probs)))


def _classes_of(name: str, labels: ArrayLike, probs: np.ndarray) -> np.ndarray:
    indices = class_indices(labels, probs.shape[2], name)
    if len(indices) != probs.shape[1]:
        raise DiverseError(f"{name} has {len(indices)} rows, but probs has {probs.shape[1]}.")
    return indices


def _checked(probs: ArrayLike) -> np.ndarray:
    """Return `probs` as an array, or refuse it unless it holds every member's probabilities."""
    probs = np.asarray(probs)
    if probs.ndim != 3 or not probs.shape[1] or probs.shape[2] < 2:
        raise DiverseError(
            "probs must be (members, rows, classes), with a row or more and two classes or more; "
            f"its shape is {probs.shape}. For one sigmoid p, stack 1 - p and p."
        )
    ones = np.ones(probs.shape[2], np.float32)
    for index, member in enumerate(each(probs)):
        if not (member.min() >= 0 and np.abs(member @ ones - 1).max() <= SUM_TOLERANCE):
            raise DiverseError(
                f"probs[{index}] does not hold probabilities: each row must be free of NaN, "
                "non-negative and sum to 1. Apply a softmax to logits."
            )
    return probs
