"""Check the goal of `improve` against the user's data before any work."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import LEAST_SHARE, Grouping, groupings
from diverse_tf.data.annotations import MAX_GROUPS, SMALL
from diverse_tf.data.prepare import Parts
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.improving.counted_groups import counted_groups, gap_p_value, only
from diverse_tf.improving.goals import GOALS, OF_THE_PREVIOUS, Cases, Rates
from diverse_tf.improving.group_limits import GroupLimit
from diverse_tf.improving.previous import previous_decisions
from diverse_tf.tasks import MultiLabel, Task

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True, eq=False)
class Goal:
    """A goal holds, by split, the `cases` and `groupings` that it is measured on.

    A split's `groupings` are each column, and then all of them together. Methods take one by its
    number there.

    Attributes:
        limit: what a goal across groups should meet in every grouping, if anything.
        is_brief: whether to search only the grouping with the clearest gap.
    """

    name: str
    cases: dict[str, Cases]
    groupings: dict[str, list[Grouping]]
    limit: GroupLimit | None = None
    is_brief: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        previous: Any,
        parts: Parts,
        data: Data,
        groups: Mapping[str, Any],
        seed: int,
    ) -> "Goal":
        """Build the goal called `name`, and refuse one that the task or the data cannot support.

        `previous` is the model to be replaced, or its predictions, or None. `parts` are the user's
        splits as given, which that model reads, and `data` the prepared ones. `groups` has each
        split's group columns.
        """
        if GOALS[name].across and not data.annotations.groups:
            raise DiverseError(f"The goal {name!r} needs groups: pass --group (groups=).")
        if name in OF_THE_PREVIOUS and previous is None:
            raise DiverseError(
                f"The goal {name!r} needs the model to agree with: --previous (previous=)."
            )
        task = data.task
        _check_task(name, task)
        coded = _coded(groups, data)
        earlier = {} if previous is None else previous_decisions(previous, parts, data, seed)
        cases = {
            split: Cases(
                len(rows),
                data.annotations.positive(task) if task.is_binary else None,
                None if rows.labels is None else task.truth(rows.labels),
                earlier.get(split),
                # The codes of the last grouping, which crosses all the group columns.
                coded[split][-1][1] if coded[split] else None,
                rows.clusters,
            )
            for split, rows in data.splits.items()
        }
        return cls(name, cases, coded)

    def sha256(self) -> str:
        """Return a hash of the previous model's decisions and the groups, over all splits."""
        digest = hashlib.sha256()
        for cases in self.cases.values():
            for codes in (cases.previous, cases.groups):
                digest.update(b"-" if codes is None else codes.astype(np.int64).tobytes())
        return digest.hexdigest()

    def counted(self, split: str, grouping: int, share: float = LEAST_SHARE) -> Cases:
        """Return a split's cases, with only the groups of a grouping that count in the search."""
        counted = counted_groups(self.groupings["val"][grouping][1], share)
        return self.cases[split]._replace(groups=only(self.groupings[split][grouping][1], counted))

    def rates(self, split: str, grouping: int, share: float = LEAST_SHARE) -> Rates | None:
        """Return the goal's rates over one grouping, or None if too few groups are large enough.

        On the training rows, the cells are those of the validation rows, whatever their size.
        """
        figure = GOALS[self.name]
        like = figure.on(self.counted("val", grouping, share)) if split == "train" else None
        return figure.on(self.counted(split, grouping, share), like)

    @cached_property
    def measurable(self) -> list[int]:
        """The groupings in which every split can measure the goal."""
        numbers = range(len(self.groupings["val"]))
        return [n for n in numbers if all(self.rates(split, n) for split in self.cases)]

    def unequal(self, val_decisions: np.ndarray) -> list[int]:
        """Return the groupings whose gap is beyond chance and past any limit, clearest first."""
        return [
            grouping
            for p_value, grouping, rates in self._by_clarity(val_decisions)
            if p_value < LEVEL and not (self.limit and self.limit.is_met([rates], val_decisions))
        ]

    def aims(self, val_decisions: np.ndarray) -> list[int]:
        """Return the groupings to search: those that are `unequal`, or else the nearest to it."""
        aims = self.unequal(val_decisions) or [self._by_clarity(val_decisions)[0][1]]
        return aims[:1] if self.is_brief else aims

    def compared(self, share: float = LEAST_SHARE) -> dict[int, Rates]:
        """Return the validation rates that must meet the limit, by grouping."""
        return {n: rates for n in self.measurable if (rates := self.rates("val", n, share))}

    def check_rows(self) -> None:
        """Refuse a goal that some split cannot measure, and note the groups that do not count."""
        figure = GOALS[self.name]
        if figure.across and (
            lacking := [split for split, cases in self.cases.items() if cases.groups is None]
        ):
            raise DiverseError(
                f"The goal {self.name!r} needs the groups of the {lacking[0]} rows too. Put their "
                "columns in every table, or pass train_groups= and val_groups=."
            )
        if figure.needs_labels and self.cases["test"].truth is None:
            raise DiverseError(f"The goal {self.name!r} needs the labels of the test rows.")
        if not figure.across:
            return
        if not self.measurable:
            split = next(name for name in ("val", "test", "train") if not self.rates(name, 0))
            positive = self.cases[split].positive
            kinds = " and of ".join(f"class {int(kind == positive)}" for kind in figure.among)
            raise DiverseError(
                f"The {figure.words} needs two groups with {SMALL} rows or more"
                f"{kinds and f' of {kinds}'} in each split, which the {_SPLIT_NAMES[split]} rows "
                "lack. Merge groups, use fewer columns, or pass more rows."
            )
        if (count := max(len(rates.keys) for rates in self.compared().values())) > MAX_GROUPS:
            raise DiverseError(
                f"The groups together make {count:,} rates; the limit is {MAX_GROUPS:,}. Use "
                "fewer columns."
            )
        self._note_small()

    def on_train(self) -> Rates:
        """Return the training rates of a goal that is not across groups, after `check_rows`."""
        self.check_rows()
        rates = GOALS[self.name].on(self.cases["train"])
        assert rates, "the previous model has decided every split"
        return rates

    def _by_clarity(self, val_decisions: np.ndarray) -> list[tuple[float, int, Rates]]:
        lines = [
            (gap_p_value(rates, val_decisions), n, rates) for n, rates in self.compared().items()
        ]
        return sorted(lines, key=lambda line: line[:2])

    def _note_small(self) -> None:
        """Raise a caveat that names the groups of the finest grouping that do not count."""
        grouping, _, names = self.groupings["val"][-1]
        on_val, on_test = (self.rates(split, -1) for split in ("val", "test"))
        counted = np.intersect1d(on_val.groups, on_test.groups) if on_val and on_test else ()
        if small := [name for code, name in enumerate(names) if code not in counted]:
            caveat(
                "small_groups",
                f"In {grouping!r}, a rate rests on too few validation or test rows for "
                f"{listing(small)}. There the goal leaves it out, so read the table by group.",
            )


def _check_task(name: str, task: Task) -> None:
    """Refuse a task whose decisions the goal called `name` cannot measure."""
    if isinstance(task, MultiLabel):
        raise DiverseError(
            "improve needs one decision per row, but this model gives several labels."
        )
    if not task.decides:
        raise DiverseError("A quantity is no decision. To improve one, pass a threshold or top_k.")
    if GOALS[name].counts == "selected" and not task.is_binary:
        raise DiverseError(
            f"The goal {name!r} is for two classes, but the model has {task.width}. "
            "The goals that are no gap are for any number."
        )


def _coded(groups: Mapping[str, pd.DataFrame], data: Data) -> dict[str, list[Grouping]]:
    """Return each split's groupings, in which a group has the same code in every split.

    `groups` has each split's group columns. A grouping is a name, each row's code, and the groups'
    names.
    """
    coded: dict[str, list[Grouping]] = {name: [] for name in data.splits}
    if groups:
        joined = pd.concat(groups.values())
        ends = np.cumsum([*map(len, groups.values())])
        all_groupings = list(groupings(joined))
        column_count = joined.shape[1]
        # Each column alone, and then the crossing of them all if there are several.
        for name, codes, names in all_groupings[:column_count] + all_groupings[column_count:][-1:]:
            codes_by_split = dict(zip(groups, np.split(codes, ends[:-1]), strict=True))
            for split, split_codes in data.by_split(codes_by_split).items():
                coded[split].append((name, split_codes, names))
    return coded
