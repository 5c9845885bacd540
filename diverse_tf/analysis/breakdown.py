"""Compute the figures that only some tasks have: those of each label, and those of a selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks import MultiLabel


def by_label(rashomon_set: RashomonSet, names: Sequence[str] | None) -> pd.DataFrame:
    """Return a line for each label of a multi-label task, from the labels' columns in `samples`."""
    if not isinstance(rashomon_set.task, MultiLabel):
        return pd.DataFrame(columns=["label", "name"])
    reference = rashomon_set.reference_decisions
    truth = rashomon_set.truth
    labels = range(rashomon_set.task.labels)
    # The reference adds rates of 0, so that there is a maximum even without members.
    flip_rates = [
        (decisions != reference).mean(axis=0)
        for decisions in (reference, *rashomon_set.member_decisions())
    ]
    discrepancy = np.max(flip_rates, axis=0)
    columns = {
        name: rashomon_set.samples[[f"{name}_{label}" for label in labels]].to_numpy()
        for name in ("disagreement", "vpr", "capacity_bits")
    }
    measured = {
        "ambiguity": (columns.pop("disagreement") > 0).mean(axis=0),
        "discrepancy": discrepancy,
        **{name: values.mean(axis=0) for name, values in columns.items()},
    }
    table = {
        "label": labels,
        "name": names or [f"label {label}" for label in labels],
        "selection_rate": reference.mean(axis=0),
        "accuracy": np.nan if truth is None else (reference == truth).mean(axis=0),
    }
    return pd.DataFrame(
        table | (measured if len(rashomon_set) else dict.fromkeys(measured, np.nan))
    )


def selection(rashomon_set: RashomonSet) -> dict[str, Any] | None:
    """Count the rows selected under top k, and those that some member leaves out or takes in.

    `most_replaced` is the most selected rows that any one member swaps for others. Without top k
    the result is None, and without members so is each count of changes.
    """
    if rashomon_set.task.top_share is None:
        return None
    is_selected = rashomon_set.reference_decisions == 1
    contested = rashomon_set.dissent.against > 0
    # A swap changes two decisions, so `most_replaced` is half of those that a member changes.
    counts = {
        "drop_out": int((is_selected & contested).sum()),
        "get_in": int((~is_selected & contested).sum()),
        "most_replaced": round(rashomon_set.dissent.discrepancy * len(is_selected) / 2),
    }
    return {
        "selected": int(is_selected.sum()),
        **(counts if len(rashomon_set) else dict.fromkeys(counts)),
    }
