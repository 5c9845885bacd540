"""Signs, in a model's predictions, that the data is not what it learnt. They catch what no rule
for reading the data can."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy

from diverse_tf.data.splits import Split
from diverse_tf.errors import caveat, listing
from diverse_tf.tasks import Classification, Task

_MOST_REORDERED_CLASSES = 2_000
_FAR_BETTER = 0.3  # in the mean recall of the classes that move
_STANDARD_ERRORS = 4
_NEAR_A_GUESS = 0.95

_SPLITS = {"val": "validation"}
_ADVICE = (
    "Check that the data has the preprocessing and the class order of training: see --divide-by, "
    "--features and --classes."
)


def note_misfit(
    task: Task,
    split: str,
    given: Split,
    probs: np.ndarray,
    names: list[str] | None,
    loss: float | None = None,
    model: str = "The model",
) -> None:
    """`loss` is left out for models such as forests, whose probability of 0 makes it huge."""
    if (labels := given.labels) is None:
        return
    rows = f"the {_SPLITS.get(split, split)} rows"
    if not isinstance(task, Classification):
        guess = np.broadcast_to(np.average(labels, axis=0, weights=given.weights), probs.shape)
        fitted, blind = (task.mean_loss(labels, part, given.weights) for part in (probs, guess))
        if fitted > _NEAR_A_GUESS * blind:
            caveat(
                "near_chance",
                f"{model} does little better than the labels' mean on {rows} (loss {fitted:.3g}, "
                f"against {blind:.3g}). Check that x and the labels are scaled and ordered as in "
                "training.",
            )
        return
    accuracy = replace(task, top_share=None).accuracy(labels, probs)
    if task.is_near_chance(labels, probs, loss):
        own, guessed = f"accuracy {accuracy:.1%}", f"{1 / task.classes:.1%}"
        if loss is not None:
            own, guessed = f"{own}, loss {loss:.3g}", f"{guessed} and {math.log(task.classes):.3g}"
        caveat(
            "near_chance",
            f"{model} does little better than chance on {rows} ({own}; guessing gives {guessed}). "
            f"{_ADVICE}",
        )
    if (order := better_order(labels, probs.argmax(axis=1))) is not None:
        listed = [order.get(index, index) for index in range(task.classes)]
        better = np.mean(np.array(listed)[task.decide_each(probs, np)] == labels)
        caveat(
            "class_order",
            f"{model} fits {rows} far better with the classes in another order (accuracy "
            f"{better:.1%}, not {accuracy:.1%}). If it learnt them as "
            f"{listing([names[i] if names else i for i in listed], 30)}, say so with --classes "
            "(classes=).",
        )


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
