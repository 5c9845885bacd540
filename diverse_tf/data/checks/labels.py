"""Signs, in the labels alone, that the audit will not mean what the user expects."""

from collections.abc import Mapping

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.tasks import Classification, MultiLabel, Task

_TELLING_SHARE = 0.05
_BEYOND_CHANCE = 10  # rows that a random draw would have had of one class


def note_doubtful_labels(splits: Mapping[str, Split], task: Task, names: list[str] | None) -> None:
    if not (labels := {k: s.labels for k, s in splits.items() if s.labels is not None}):
        return
    every = np.concatenate(list(labels.values()))
    if isinstance(task, Classification) and "val" in labels:
        _check_missing_classes(labels["val"], every, names)
    elif isinstance(task, MultiLabel) and (every.sum(axis=1) == 1).all():
        caveat(
            "one_label_each",
            "Each row has exactly one label, but each is decided on its own. If the model decides "
            "by its highest output, pass --task classification (task='classification').",
        )
    elif not task.decides and np.isin(every, (0, 1)).all():
        caveat(
            "two_values",
            "The model is audited as a regression, but the labels are all 0 or 1. For its "
            "decisions, pass --threshold 0.5 (threshold=0.5); if its output is a logit, "
            "--task classification.",
        )


def _check_missing_classes(val: np.ndarray, every: np.ndarray, names: list[str] | None) -> None:
    """Membership is judged on val alone, so it puts no bound on a class that val lacks. Among many
    rare classes some are missing by chance, and no draw would mend that."""
    missing = every[~np.isin(every, present := np.unique(val))]
    if len(present) > 1 and len(missing) < _TELLING_SHARE * len(every):
        return
    shown = present if len(present) == 1 else np.unique(missing)
    classes = listing(names[index] if names else index for index in shown.tolist())
    said = (
        f"The validation rows have {'only' if len(present) == 1 else 'none of'} the class "
        f"{classes}. So a model that is worse on the classes that they lack would count as "
        "equally good. Draw more of them, at random."
    )
    expected = np.bincount(missing).max(initial=0) * len(val) / len(every)
    if expected >= _BEYOND_CHANCE:
        raise DiverseError(said)
    caveat("missing_classes", said)
