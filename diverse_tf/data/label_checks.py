"""Signs, in the labels alone, that the audit will not mean what the user expects."""

from collections.abc import Mapping

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.errors import caveat, listing
from diverse_tf.tasks import Classification, MultiLabel, Task

_TELLING_SHARE = 0.05


def note_doubtful_labels(splits: Mapping[str, Split], task: Task, names: list[str] | None) -> None:
    if not (labels := {k: s.labels for k, s in splits.items() if s.labels is not None}):
        return
    every = np.concatenate(list(labels.values()))
    if isinstance(task, Classification) and "val" in labels:
        _note_missing_classes(np.unique(labels["val"]), every, names)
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


def _note_missing_classes(present: np.ndarray, every: np.ndarray, names: list[str] | None) -> None:
    """Membership is judged on val alone, so it puts no bound on a class that val lacks."""
    missing = every[~np.isin(every, present)]
    if len(present) == 1 or len(missing) >= _TELLING_SHARE * len(every):
        shown = present if len(present) == 1 else np.unique(missing)
        classes = listing(names[index] if names else index for index in shown.tolist())
        caveat(
            "missing_classes",
            f"The validation rows have {'only' if len(present) == 1 else 'none of'} the class "
            f"{classes}. So a model that is worse on the classes that they lack still counts as "
            "equally good, which overstates the multiplicity. Draw them at random.",
        )
