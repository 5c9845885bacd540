"""Detect validation rows that the model was trained on.

If it has memorised them, any change to it looks costly there, and the set comes out far too small.
"""

import math
from collections.abc import Mapping

import numpy as np

from diverse_tf.data.checks.overlap import shared_rows
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, caveat
from diverse_tf.tasks import Task

_STANDARD_ERRORS = 3
_LOSS_FACTOR = 1.15
_WAY_OUT = "Pass validation rows that it was not trained on, with --val (val=)."


def check_held_out(
    task: Task, splits: Mapping[str, Split], predictions: Mapping[str, np.ndarray]
) -> None:
    """Refuse validation rows that the model has memorised.

    That is so if they are training rows, and the model's loss on those is clearly lower than on the
    test rows. Without test labels, its confidence is compared instead, and a caveat is noted.
    `predictions` are the model's on each split.

    The test rows only show what new rows are like. They may stop the audit, but admit no model.
    """
    # Validation rows have an origin if they were taken out of train, and not passed by the user.
    is_from_train = splits["val"].origin is not None
    if splits["test"].labels is None:
        if is_from_train and task.decides:
            _check_by_confidence(task, predictions)
        if is_from_train:
            caveat(
                "unchecked_val",
                "Without test labels it is not known whether the model has memorised the rows "
                f"that were held out of train. If so, the figures are far too low. {_WAY_OUT}",
            )
        return
    on_seen, on_test = (
        task.row_losses(np.asarray(splits[name].labels), predictions[name])
        for name in ("train" if is_from_train else "val", "test")
    )
    if _exceeds(on_test, on_seen) and (
        is_from_train or shared_rows(splits["val"], splits["train"])
    ):
        raise DiverseError(
            "The validation rows are training rows, and the model fits those clearly better than "
            f"the test rows (loss {on_seen.mean():.3g} against {on_test.mean():.3g}). Judged on "
            f"them, too few models would count as equally good. {_WAY_OUT}"
        )


def _check_by_confidence(task: Task, predictions: Mapping[str, np.ndarray]) -> None:
    """Refuse a model that is surer on train: memorising pushes rows away from the boundary."""
    on_seen, on_test = (task.softness(predictions[name]) for name in ("train", "test"))
    if _exceeds(on_test, on_seen):
        raise DiverseError(
            "There are no validation rows, and the model is clearly surer of its training rows "
            f"than of the test rows, so those cannot stand in for them. {_WAY_OUT}"
        )


def _exceeds(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the first mean is clearly higher, both by ratio and in standard errors."""
    error = math.sqrt(first.var() / len(first) + second.var() / len(second))
    return first.mean() > max(
        _LOSS_FACTOR * second.mean(), second.mean() + _STANDARD_ERRORS * error
    )
