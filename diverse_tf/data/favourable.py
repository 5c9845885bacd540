"""Find the decision that people want, such as "approved"."""

from typing import Any

import pandas as pd

from diverse_tf.data.classes import label_keys
from diverse_tf.data.tables import as_texts
from diverse_tf.errors import DiverseError, listing
from diverse_tf.tasks import MultiLabel, Task

_SIDES_OF_A_THRESHOLD = ["below", "above"]


def favourable_decision(favourable: Any, task: Task, classes: list[str] | None) -> int | None:
    """Return the number of the decision that the option `favourable` names, or None without it.

    The option names the outcome that people want, in any way that `_spellings` lists. It is refused
    unless the model makes one decision for each row.
    """
    if favourable is None:
        return None
    if isinstance(task, MultiLabel):
        raise DiverseError(
            "favourable needs one decision per row, but this model gives several labels. "
            "Leave it out."
        )
    if not task.decides:
        raise DiverseError(
            "favourable names a decision, but this model predicts a quantity. Pass --threshold "
            "(threshold=) or --top-k (top_k=) too."
        )
    [text] = as_texts(pd.Series([favourable], dtype=object))
    for names in _spellings(task, classes):
        wanted, *known = label_keys(pd.Series([text, *names]), ".")
        if wanted in known:
            return known.index(wanted)
    raise DiverseError(
        f"favourable is {text[:40]!r}, which is none of the model's decisions: "
        f"{listing(decision_spellings(task, classes))}."
    )


def decision_spellings(task: Task, classes: list[str] | None) -> list[str]:
    """Return how to name each decision in the option `favourable`."""
    return _spellings(task, classes)[0]


def _spellings(task: Task, classes: list[str] | None) -> list[list[str]]:
    """Return each way to name the decisions, with the usual one first."""
    spellings = []
    # An empty shape means a regression, whose decisions are the two sides of its threshold.
    if not task.shape and task.threshold is not None:
        spellings.append(_SIDES_OF_A_THRESHOLD)
    if task.decision_names:
        spellings.append(task.decision_names)
    if classes:
        spellings.append(classes)
    elif task.shape:
        spellings.append([str(number) for number in range(task.width)])
    if task.is_binary and not classes:
        spellings.append(["False", "True"])
    return spellings
