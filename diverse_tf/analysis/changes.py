"""Count what changes when one version of a model takes the place of another."""

from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.groups import Grouping
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rates import ACCURACY, SELECTION_RATE

OVERALL = "all rows"

_MAX_TRANSITIONS = 100


def changes_by_group(
    rashomon_set: RashomonSet, after: np.ndarray, groupings: list[Grouping]
) -> pd.DataFrame:
    """Count the changed decisions in a line for all rows, then one per group and intersection.

    The set's reference decided first, and `after` are the other version's decisions.
    """
    before = rashomon_set.reference_decisions
    tables = []
    kinds = _correctness_changes(before, after, rashomon_set.truth)
    if rashomon_set.task.is_binary:
        kinds |= {"0_to_1": after > before, "1_to_0": after < before}
    for name, codes, names in [(OVERALL, np.zeros(len(after), int), [OVERALL]), *groupings]:
        # With the other version as the only member, the contested rows are the changed ones.
        dissent = Dissent(before, codes).after([after])
        table = {"grouping": name, "group": names, "rows": dissent.rows}
        table |= {"changed": dissent.contested, "share": dissent.ambiguity}
        table |= {kind: np.bincount(codes, rows).astype(int) for kind, rows in kinds.items()}
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)


def rates_by_group(
    rashomon_set: RashomonSet, after: np.ndarray, groupings: list[Grouping], positive: int | None
) -> pd.DataFrame:
    """Return each group's rate of the `positive` decision and its accuracy, before and after.

    The set's reference decided first, and `after` are the other version's decisions. The lines are
    those of `changes_by_group`. A rate is left out if it lacks the labels or the `positive`
    decision that it needs.
    """
    all_codes = [np.zeros(len(after), int), *(codes for _, codes, _ in groupings)]
    decisions = [rashomon_set.reference_decisions, after]
    truth = rashomon_set.truth
    table = {}
    for name, rate in (("selection_rate", SELECTION_RATE), ("accuracy", ACCURACY)):
        if not rate.is_defined(truth, positive):
            continue
        by_grouping = [rate.by_group(decisions, truth, positive, codes)[0] for codes in all_codes]
        rates = np.concatenate(by_grouping, axis=1)
        table[f"{name}_before"] = rates[0]
        table[f"{name}_after"] = rates[1]
    return pd.DataFrame(table)


def losing(positive: int) -> str:
    """Return the column of `changes_by_group` that counts the rows which lose this decision."""
    return f"{positive}_to_{1 - positive}"


def change_facts(rashomon_set: RashomonSet, after: np.ndarray) -> dict[str, Any]:
    """Return the summary's counts over all rows, and the commonest changes of class."""
    before = rashomon_set.reference_decisions
    changed = before != after
    kinds = _correctness_changes(before, after, rashomon_set.truth)
    pairs = pd.DataFrame({"from_class": before, "to_class": after})[changed]
    commonest = pairs.value_counts().head(_MAX_TRANSITIONS).reset_index(name="rows")
    return {
        "changed": int(changed.sum()),
        **dict.fromkeys(("right_to_wrong", "wrong_to_right")),
        **{kind: int(rows.sum()) for kind, rows in kinds.items()},
        "transitions": commonest.to_dict("records"),
    }


def _correctness_changes(
    before: np.ndarray, after: np.ndarray, labels: Any
) -> dict[str, np.ndarray]:
    if labels is None:
        return {}
    was_right, is_right = before == labels, after == labels
    return {"right_to_wrong": was_right & ~is_right, "wrong_to_right": ~was_right & is_right}
