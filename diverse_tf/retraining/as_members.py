"""Build a review's set: its search's members, then the retrainings that its rule admits."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from diverse_tf.data.files.spill import each, stacked
from diverse_tf.sets.guards import PASSES_GUARDS, ReferenceMetrics
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import IS_RETRAINING, admitted
from diverse_tf.tasks import Task
from diverse_tf.tasks.top_k import ranks

_ENDS = ("lowest", "highest", "best_rank", "worst_rank")


def with_retrainings(
    searched: RashomonSet,
    runs: RashomonSet,
    on_val: RashomonSet,
    reference_metrics: ReferenceMetrics,
    folder: Path | None,
) -> RashomonSet:
    """Return the `searched` set with the `runs` that its rule admits as further members.

    `runs` are a forecast's retrainings on the test rows, and `on_val` the same on the validation
    rows. `reference_metrics` measures what the rule's guards read. Predictions that are too large
    for memory are kept in `folder`.
    """
    table = among_candidates(searched.candidates, on_val, reference_metrics)
    is_run = table[IS_RETRAINING].to_numpy()
    is_member = admitted(searched.rule, table)[is_run]
    # The runs' lines have only a blank in this column so far.
    if PASSES_GUARDS in table and searched.rule.guards:
        table.loc[is_run, PASSES_GUARDS] = is_member
    return with_runs(searched, runs, np.flatnonzero(is_member), table, folder)


def among_candidates(
    searched: pd.DataFrame, on_val: RashomonSet, reference_metrics: ReferenceMetrics
) -> pd.DataFrame:
    """Return a search's table of candidates, with a line for each of a forecast's runs below it.

    `on_val` holds the runs on the validation rows. Their lines get the figures that the guards
    read, so that one rule can judge the whole table.
    """
    searched = searched.assign(**{IS_RETRAINING: False})
    # A run lacks the search's own columns. These blanks keep booleans and integers as they are.
    blank_by_kind = {"b": False, "i": -1}
    blank = {
        name: blank_by_kind.get(column.dtype.kind, np.nan) for name, column in searched.items()
    }
    # The first entry is for the user's model.
    _, *run_decisions = _own_decisions(on_val)
    runs = zip(
        on_val.candidates.to_dict("records"), each(on_val.predictions), run_decisions, strict=True
    )
    records = [
        blank
        | record
        | reference_metrics.figures(predictions, (), decisions)
        | {IS_RETRAINING: True}
        for record, predictions, decisions in runs
    ]
    run_table = pd.DataFrame(records)[searched.columns]
    return pd.concat([searched, run_table], ignore_index=True) if len(searched) else run_table


def with_runs(
    searched: RashomonSet,
    runs: RashomonSet,
    chosen: np.ndarray,
    candidates: pd.DataFrame,
    folder: Path | None = None,
) -> RashomonSet:
    """Return a set of the members of `searched`, followed by the `runs` at the indices `chosen`.

    `candidates` becomes its table. Predictions that are too large for memory are kept in `folder`.
    A model that decides by a rule of its own, such as a tuned threshold, keeps its decisions.
    """
    parts = chain(each(searched.predictions), each(runs.predictions, chosen))
    shape = len(searched) + len(chosen), *searched.reference.shape
    predictions = stacked((member[None] for member in parts), shape, folder)
    combined = replace(searched, candidates=candidates, predictions=predictions, own_decisions=None)
    # Both lists begin with the user's model, which is the reference of both sets.
    of_searched = _own_decisions(searched)
    of_the_model, *of_runs = _own_decisions(runs)
    if of_the_model is not None:
        of_searched[0] = of_the_model
    return combined.with_rules([*of_searched, *(of_runs[run] for run in chosen)])


def _own_decisions(members: RashomonSet) -> list[np.ndarray | None]:
    """Return the reference's and each member's decisions, or None where the task's rule holds."""
    if members.own_decisions is None:
        return [None] * (1 + len(members))
    return list(members.own_decisions)


def searched_members(rashomon_set: RashomonSet) -> int:
    """Return the number of members that came from the search, not from retraining."""
    return len(rashomon_set) - len(rashomon_set.retrainings)


def left_out_runs(rashomon_set: RashomonSet, runs: int) -> np.ndarray:
    """Return the numbers of the retrainings that a review's rule did not admit."""
    return np.setdiff1d(np.arange(runs), rashomon_set.retrainings)


def with_whole_ranges(
    samples: pd.DataFrame, task: Task, left_out: Iterable[np.ndarray]
) -> pd.DataFrame:
    """Widen each row's range of predictions and of ranks by the retrainings that are `left_out`.

    A team may well ship one of those, although it does not count as equally good.
    """
    bounds = {name: samples[name].to_numpy() for name in _ENDS if name in samples}
    # Without any range to widen, the predictions are not even read.
    for predictions in left_out if bounds else ():
        if "lowest" in bounds:
            bounds["lowest"] = np.fmin(bounds["lowest"], predictions)
            bounds["highest"] = np.fmax(bounds["highest"], predictions)
        if "best_rank" in bounds:
            run_ranks = ranks(task.ranking_scores(predictions))
            bounds["best_rank"] = np.minimum(bounds["best_rank"], run_ranks)
            bounds["worst_rank"] = np.maximum(bounds["worst_rank"], run_ranks)
    return samples.assign(**bounds)
