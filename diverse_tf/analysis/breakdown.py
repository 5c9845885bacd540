"""The figures that only some tasks have: for each of several labels, and for a selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import MultiLabel


def by_label(found: RashomonSet, names: Sequence[str] | None) -> pd.DataFrame:
    """A line for each of several labels, from their columns in `samples`."""
    if not isinstance(found.task, MultiLabel):
        return pd.DataFrame(columns=["label", "name"])
    before, truth, labels = found.reference_decisions, found.truth, range(found.task.labels)
    most = np.max(
        [(own != before).mean(axis=0) for own in (before, *found.member_decisions())], axis=0
    )
    columns = {
        name: found.samples[[f"{name}_{label}" for label in labels]].to_numpy()
        for name in ("disagreement", "vpr", "capacity_bits")
    }
    measured = {
        "ambiguity": (columns.pop("disagreement") > 0).mean(axis=0),
        "discrepancy": most,
        **{name: values.mean(axis=0) for name, values in columns.items()},
    }
    table = {
        "label": labels,
        "name": names or [f"label {label}" for label in labels],
        "selection_rate": before.mean(axis=0),
        "accuracy": np.nan if truth is None else (before == truth).mean(axis=0),
    }
    return pd.DataFrame(table | (measured if len(found) else dict.fromkeys(measured, np.nan)))


def selection(found: RashomonSet) -> dict[str, Any] | None:
    """Under top k: how many rows are selected, and how many some member leaves out or takes in."""
    if found.task.top_share is None:
        return None
    is_in, contested = found.reference_decisions == 1, found.dissent.against > 0
    counts = {
        "drop_out": int((is_in & contested).sum()),
        "get_in": int((~is_in & contested).sum()),
        "most_replaced": round(found.dissent.discrepancy * len(is_in) / 2),
    }
    return {"selected": int(is_in.sum()), **(counts if len(found) else dict.fromkeys(counts))}
