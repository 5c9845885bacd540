"""What changes when one version of a model takes the place of another."""

from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.groups import Grouping
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet

OVERALL = "all rows"

_MOST_TRANSITIONS = 100


def changes_by_group(found: RashomonSet, after: np.ndarray, coded: list[Grouping]) -> pd.DataFrame:
    """A line for all rows, and then one for each group and intersection. The set's reference
    decided first, and `after` are the other version's decisions."""
    before, parts = found.reference_decisions, []
    kinds = _kinds(before, after, found.truth)
    if found.task.is_binary:
        kinds |= {"0_to_1": after > before, "1_to_0": after < before}
    for name, codes, names in [(OVERALL, np.zeros(len(after), int), [OVERALL]), *coded]:
        dissent = Dissent(before, codes).after([after])
        table = {"grouping": name, "group": names, "rows": dissent.rows}
        table |= {"changed": dissent.contested, "share": dissent.ambiguity}
        table |= {kind: np.bincount(codes, rows).astype(int) for kind, rows in kinds.items()}
        parts.append(pd.DataFrame(table))
    return pd.concat(parts, ignore_index=True)


def rates_by_group(
    found: RashomonSet, after: np.ndarray, coded: list[Grouping], positive: int | None
) -> pd.DataFrame:
    """For the same lines: the `positive` decision's rate and the accuracy, before and after."""
    every, table = [np.zeros(len(after), int), *(codes for _, codes, _ in coded)], {}
    counted = {"selection_rate": positive, "accuracy": found.truth}
    for name, wanted in ((k, own) for k, own in counted.items() if own is not None):
        for when, decisions in (("before", found.reference_decisions), ("after", after)):
            rates = (np.bincount(own, decisions == wanted) / np.bincount(own) for own in every)
            table[f"{name}_{when}"] = np.concatenate([*rates])
    return pd.DataFrame(table)


def losing(positive: int) -> str:
    """Return the column of `changes_by_group` that counts the rows which lose this decision."""
    return f"{positive}_to_{1 - positive}"


def change_facts(found: RashomonSet, after: np.ndarray) -> dict[str, Any]:
    """For the summary: the counts over all rows, and the commonest changes of class."""
    before = found.reference_decisions
    changed, kinds = before != after, _kinds(before, after, found.truth)
    pairs = pd.DataFrame({"from_class": before, "to_class": after})[changed]
    commonest = pairs.value_counts().head(_MOST_TRANSITIONS).reset_index(name="rows")
    return {
        "changed": int(changed.sum()),
        **dict.fromkeys(("right_to_wrong", "wrong_to_right")),
        **{kind: int(rows.sum()) for kind, rows in kinds.items()},
        "transitions": commonest.to_dict("records"),
    }


def _kinds(before: np.ndarray, after: np.ndarray, labels: Any) -> dict[str, np.ndarray]:
    if labels is None:
        return {}
    was_right, is_right = before == labels, after == labels
    return {"right_to_wrong": was_right & ~is_right, "wrong_to_right": ~was_right & is_right}
