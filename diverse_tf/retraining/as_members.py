"""A review's set: the members of its search, and then the retrainings that its rule admits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.spill import each, stacked
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.splits import Split
from diverse_tf.models.members import Members, OnRows
from diverse_tf.sets.guards import PASSES_GUARDS, Yardstick
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import IS_RETRAINING, admitted
from diverse_tf.tasks import Task
from diverse_tf.tasks.top_k import ranks

_ENDS = ("lowest", "highest", "best_rank", "worst_rank")


def with_retrainings(
    found: RashomonSet,
    runs: RashomonSet,
    on_val: RashomonSet,
    yardstick: Yardstick,
    folder: Path | None,
) -> RashomonSet:
    """`on_val` are the same `runs`, on the validation rows."""
    table = among_candidates(found.candidates, on_val, yardstick)
    is_run = table[IS_RETRAINING].to_numpy()
    is_member = admitted(found.rule, table)[is_run]
    if PASSES_GUARDS in table and found.rule.guards:
        table.loc[is_run, PASSES_GUARDS] = is_member
    return with_runs(found, runs, np.flatnonzero(is_member), table, folder)


def among_candidates(
    searched: pd.DataFrame, on_val: RashomonSet, yardstick: Yardstick
) -> pd.DataFrame:
    """The table of a search, and below it a forecast's runs with all that the rule reads."""
    searched = searched.assign(**{IS_RETRAINING: False})
    blanks = {"b": False, "i": -1}
    blank = {name: blanks.get(own.dtype.kind, np.nan) for name, own in searched.items()}
    ruled = [None] * len(on_val) if on_val.own_decisions is None else on_val.own_decisions[1:]
    runs = zip(on_val.candidates.to_dict("records"), each(on_val.predictions), ruled, strict=True)
    lines = [
        blank | known | yardstick.figures(own, (), decisions) | {IS_RETRAINING: True}
        for known, own, decisions in runs
    ]
    below = pd.DataFrame(lines)[searched.columns]
    return pd.concat([searched, below], ignore_index=True) if len(searched) else below


def with_runs(
    found: RashomonSet,
    runs: RashomonSet,
    chosen: np.ndarray,
    candidates: pd.DataFrame,
    folder: Path | None = None,
) -> RashomonSet:
    """The members of `found`, and then the `chosen` runs."""
    parts = chain(each(found.predictions), each(runs.predictions, chosen))
    shape = len(found) + len(chosen), *found.reference.shape
    predictions = stacked((own[None] for own in parts), shape, folder)
    both = replace(found, candidates=candidates, predictions=predictions, own_decisions=None)
    if (own := runs.own_decisions) is None:
        return both
    return both.with_rules([own[0], *[None] * len(found), *own[1 + chosen]])


def searched_members(found: RashomonSet) -> int:
    return len(found) - len(found.retrainings)


def left_out_runs(found: RashomonSet, runs: int) -> np.ndarray:
    """Return the numbers of the retrainings that a review's rule did not admit."""
    return np.setdiff1d(np.arange(runs), found.retrainings)


def with_whole_ranges(
    samples: pd.DataFrame, task: Task, left_out: Iterable[np.ndarray]
) -> pd.DataFrame:
    """Widen each row's range of predictions and of ranks by the retrainings that are `left_out`.

    A team may well ship one of those, although it does not count as equally good.
    """
    ends = {name: samples[name].to_numpy() for name in _ENDS if name in samples}
    for predictions in left_out if ends else ():
        if "lowest" in ends:
            ends["lowest"] = np.fmin(ends["lowest"], predictions)
            ends["highest"] = np.fmax(ends["highest"], predictions)
        if "best_rank" in ends:
            places = ranks(task.ranking_scores(predictions))
            ends["best_rank"] = np.minimum(ends["best_rank"], places)
            ends["worst_rank"] = np.maximum(ends["worst_rank"], places)
    return samples.assign(**ends)


@dataclass(frozen=True, eq=False)
class WithRetrainings(Members):
    """The `count` members that are `searched`, and then the `chosen` ones of the `runs`.

    `predict` gives the runs that are `left_out` too, after the members.
    """

    searched: Members
    count: int
    runs: Members
    chosen: np.ndarray
    left_out: np.ndarray

    def reader(self, annotations: Annotations) -> TableReader:
        return self.searched.reader(annotations)

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        """Each of the two cuts the rows in its own way."""
        order = 1 + np.concatenate([self.chosen, self.left_out])
        waiting = (part[order] for part in self.runs.opened().predict(x, divide_by))
        ahead = next(waiting)
        for part in self.searched.predict(x, divide_by):
            while ahead.shape[1] < (rows := part.shape[1]):
                ahead = np.concatenate([ahead, next(waiting)], axis=1)
            yield np.concatenate([part, ahead[:, :rows]])
            ahead = ahead[:, rows:]

    def own_decisions(self, x: Any, divide_by: float | None) -> list[np.ndarray | None]:
        return self._among_all(self.runs.opened().own_decisions(x, divide_by))

    def export(self, member: int) -> Any:
        if member < self.count:
            return self.searched.export(member)
        return self.runs.opened().export(self.chosen[member - self.count])

    def on_validation(self, val: Split | None) -> OnRows:
        searched, runs = self.searched.on_validation(val), self.runs.opened().on_validation(val)
        both = np.concatenate([searched.predictions, runs.predictions[self.chosen]])
        return OnRows(searched.reference, both, self._among_all(runs.own_decisions))

    def _among_all(self, of_runs: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
        own = [of_runs[1 + run] for run in self.chosen if of_runs]
        return [*of_runs[:1], *[None] * self.count, *own] if of_runs else []
