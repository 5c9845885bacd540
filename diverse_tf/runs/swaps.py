"""List the test rows that an update treats otherwise, with their ids, groups and true outcomes."""

from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.versions import (
    Swaps,
    Version,
    row_changes,
    row_shifts,
    swaps,
    swaps_at_equal_rate,
)
from diverse_tf.data.annotations import with_columns
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.update import update_of


def swapped_rows(run: Run) -> pd.DataFrame:
    """Return a line for each test row that the run's update changes, or swaps at an equal rate.

    `swap` and `swap_at_equal_rate` are "in" for a row that gains the decision which the rates
    count, "out" for one that loses it, and else empty. The scores are the chances of that decision,
    or else of the old one. The rows whose score moves most come first.
    """
    if (update := update_of(run)) is None:
        return pd.DataFrame(columns=["row"])
    old, new = update.old, update.new
    task = run.rashomon_set.task
    is_listed = row_changes(old, new) > 0
    columns: dict[str, Any] = {"row": np.arange(len(is_listed))}
    if task.decides:
        if (positive := run.positive) is not None:
            columns["swap"] = _directions(swaps(old, new, positive))
            if at_equal_rate := swaps_at_equal_rate(task, old, new, positive):
                columns["swap_at_equal_rate"] = _directions(at_equal_rate)
                is_listed |= at_equal_rate.gained | at_equal_rate.lost
        names = np.array([decision_name(run, index) for index in range(max(task.width, 2))], object)
        columns |= {"old_decision": names[old.decisions], "new_decision": names[new.decisions]}
    score = "score" if task.shape else "prediction"
    for name, version in (("old", old), ("new", new)):
        if version.predictions is not None:
            columns[f"{name}_{score}"] = _scores(run, version, old)
    if not task.decides:
        columns["shift"] = row_shifts(old, new)
    if (labels := run.rashomon_set.labels) is not None:
        if task.shape:
            classes = [class_name(run.summary, index) for index in range(task.width)]
            labels = np.array(classes, object)[labels]
        columns["true_outcome"] = labels
    table = pd.DataFrame(columns)
    moves = np.zeros(len(table))
    if old.predictions is not None and new.predictions is not None:
        moves = np.abs(columns[f"new_{score}"] - columns[f"old_{score}"])
    order = np.argsort(-moves, kind="stable")
    table = with_columns(table, run.annotations.ids | run.annotations.groups)
    return table.iloc[order[is_listed[order]]].reset_index(drop=True)


def _directions(swapped: Swaps) -> np.ndarray:
    return np.select([swapped.gained, swapped.lost], ["in", "out"], "").astype(object)


def _scores(run: Run, version: Version, old: Version) -> np.ndarray:
    predictions = np.asarray(version.predictions)
    if predictions.ndim == 1:
        return predictions
    shown_class = old.decisions if run.positive is None else run.positive
    return predictions[np.arange(len(predictions)), shown_class]
