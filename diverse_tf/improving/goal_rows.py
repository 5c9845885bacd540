"""Check the goal of `improve` against the user's data before any work."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.groups import Grouping, groupings
from diverse_tf.data.annotations import MAX_GROUPS, SMALL
from diverse_tf.data.prepare import Parts
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.improving.goals import GOALS, OF_THE_PREVIOUS, Cases, Rates
from diverse_tf.improving.previous import previous_decisions
from diverse_tf.tasks import MultiLabel, Task


@dataclass(frozen=True, eq=False)
class Goal:
    """A goal holds, by split, the `cases` and `groupings` that it is measured on.

    A split's `groupings` are each column, and then all of them together.
    """

    name: str
    cases: dict[str, Cases]
    groupings: dict[str, list[Grouping]]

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

    def on_train(self) -> Rates:
        """Return the goal's rates on the training rows, which a search steers by.

        They cover the groups that are large enough on the validation rows. Refuse a goal that some
        split cannot measure, and raise a caveat for the groups that are too small to count.
        """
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
        on_val, on_test = (self._defined(split, None) for split in ("val", "test"))
        if len(on_val.keys) > MAX_GROUPS:
            raise DiverseError(
                f"The groups together make {len(on_val.keys):,} rates; the limit is "
                f"{MAX_GROUPS:,}. Use fewer columns."
            )
        if figure.across:
            self._note_small(np.intersect1d(on_val.groups, on_test.groups))
        return self._defined("train", on_val)

    def _defined(self, split: str, like: Rates | None) -> Rates:
        """Return the goal's rates on a split, or refuse if too few groups are large enough.

        With `like`, the groups are those that count in these rates of another split, whatever their
        size.
        """
        figure = GOALS[self.name]
        if (rates := figure.on(self.cases[split], like)) is None:
            positive = self.cases[split].positive
            kinds = " and of ".join(f"class {int(kind == positive)}" for kind in figure.among)
            raise DiverseError(
                f"The {figure.words} needs two groups with {SMALL} rows or more"
                f"{kinds and f' of {kinds}'} in each split, which {split} lacks. Merge groups, "
                "use fewer columns, or pass more rows."
            )
        return rates

    def _note_small(self, counted: np.ndarray) -> None:
        """Raise a caveat that names the groups whose codes are not among those `counted`."""
        grouping, _, names = self.groupings["val"][-1]
        if small := [name for code, name in enumerate(names) if code not in counted]:
            caveat(
                "small_groups",
                f"In {grouping!r}, a rate rests on fewer than {SMALL} validation or test rows for "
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
