"""A review's set: the members of its search, and then the retrainings that its rule admits."""

from collections.abc import Iterator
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
from diverse_tf.models.members import Members
from diverse_tf.sets.guards import PASSES_GUARDS, Yardstick
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import IS_RETRAINING, admitted


def with_retrainings(
    found: RashomonSet,
    runs: RashomonSet,
    on_val: np.ndarray,
    yardstick: Yardstick,
    folder: Path | None,
) -> RashomonSet:
    """`on_val` are the predictions of the `runs` on the validation rows."""
    searched = found.candidates.assign(**{IS_RETRAINING: False})
    blanks = {"b": False, "i": -1}
    blank = {name: blanks.get(own.dtype.kind, np.nan) for name, own in searched.items()}
    lines = [
        blank | known | yardstick.figures(own) | {IS_RETRAINING: True}
        for known, own in zip(runs.candidates.to_dict("records"), each(on_val), strict=True)
    ]
    table = pd.DataFrame(lines)[searched.columns]
    is_member = admitted(found.rule, table)
    if PASSES_GUARDS in table and found.rule.guards:
        table[PASSES_GUARDS] = is_member
    parts = chain(each(found.predictions), each(runs.predictions, np.flatnonzero(is_member)))
    shape = len(found) + int(is_member.sum()), *found.reference.shape
    return replace(
        found,
        candidates=pd.concat([searched, table], ignore_index=True),
        predictions=stacked((own[None] for own in parts), shape, folder),
    )


def searched_members(found: RashomonSet) -> int:
    return len(found) - len(found.retrainings)


@dataclass(frozen=True, eq=False)
class WithRetrainings(Members):
    """The `count` members that are `searched`, and then the `chosen` ones of the `runs`."""

    searched: Members
    count: int
    runs: Members
    chosen: np.ndarray

    def reader(self, annotations: Annotations) -> TableReader:
        return self.searched.reader(annotations)

    def predict(self, x: Any, divide_by: float | None = None) -> Iterator[np.ndarray]:
        """Each of the two cuts the rows in its own way."""
        waiting = (part[1 + self.chosen] for part in self.runs.opened().predict(x, divide_by))
        ahead = next(waiting)
        for part in self.searched.predict(x, divide_by):
            while ahead.shape[1] < (rows := part.shape[1]):
                ahead = np.concatenate([ahead, next(waiting)], axis=1)
            yield np.concatenate([part, ahead[:, :rows]])
            ahead = ahead[:, rows:]

    def export(self, member: int) -> Any:
        if member < self.count:
            return self.searched.export(member)
        return self.runs.opened().export(self.chosen[member - self.count])

    def on_validation(self, val: Split | None) -> tuple[np.ndarray, np.ndarray]:
        reference, searched = self.searched.on_validation(val)
        runs = self.runs.opened().on_validation(val)[1]
        return reference, np.concatenate([searched, runs[self.chosen]])
