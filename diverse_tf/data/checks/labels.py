"""Check the labels for signs that the audit will not mean what the user expects."""

from collections.abc import Mapping

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.tasks import Classification, MultiLabel, Task

_MIN_MISSING_SHARE = 0.05
_BEYOND_CHANCE = 10  # rows that a random draw would have had of one class


def note_doubtful_labels(splits: Mapping[str, Split], task: Task, names: list[str] | None) -> None:
    """Record a caveat if the labels suggest another task, or if the validation rows lack classes.

    Classes whose absence chance cannot explain raise an error instead. `names` are the names of the
    classes, for the message.
    """
    labels = {name: split.labels for name, split in splits.items() if split.labels is not None}
    if not labels:
        return
    all_labels = np.concatenate(list(labels.values()))
    if isinstance(task, Classification) and "val" in labels:
        _check_missing_classes(labels["val"], all_labels, names)
    elif isinstance(task, MultiLabel) and (all_labels.sum(axis=1) == 1).all():
        caveat(
            "one_label_each",
            "Each row has exactly one label, but each is decided on its own. If the model decides "
            "by its highest output, pass --task classification (task='classification').",
        )
    elif not task.decides and np.isin(all_labels, (0, 1)).all():
        caveat(
            "two_values",
            "The model is audited as a regression, but the labels are all 0 or 1. For its "
            "decisions, pass --threshold 0.5 (threshold=0.5); if its output is a logit, "
            "--task classification.",
        )


def _check_missing_classes(
    val: np.ndarray, all_labels: np.ndarray, names: list[str] | None
) -> None:
    """Refuse validation labels that lack classes, or record a caveat if chance explains it.

    Whether a model is as good as the user's is judged on `val` alone, which puts no bound on a
    class that it lacks. Among many rare classes some are missing by chance, and no draw would mend
    that, so they pass in silence if they make up few of `all_labels`.
    """
    present = np.unique(val)
    missing = all_labels[~np.isin(all_labels, present)]
    if len(present) > 1 and len(missing) < _MIN_MISSING_SHARE * len(all_labels):
        return
    shown = present if len(present) == 1 else np.unique(missing)
    classes = listing(names[index] if names else index for index in shown.tolist())
    message = (
        f"The validation rows have {'only' if len(present) == 1 else 'none of'} the class "
        f"{classes}. So a model that is worse on the classes that they lack would count as "
        "equally good. Draw more of them, at random."
    )
    # How many rows of the commonest missing class a random draw of this size would have had.
    expected = np.bincount(missing).max(initial=0) * len(val) / len(all_labels)
    if expected >= _BEYOND_CHANCE:
        raise DiverseError(message)
    caveat("missing_classes", message)
