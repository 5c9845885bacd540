"""What `improve` has to know of the training rows too: their groups, and earlier decisions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.annotations import Annotations, checked_groups
from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.prepare import Data
from diverse_tf.data.roles import Roles
from diverse_tf.data.tables import Table


@dataclass(frozen=True)
class GoalRoles(Roles):
    """`previous` is a model, the name of a column, or predictions by split."""

    train_groups: Any = None
    previous: Any = None

    def beside(self, split: str) -> tuple[Any, ...]:
        earlier = self.previous if isinstance(self.previous, Mapping) else None
        return *super().beside(split), earlier, self.train_groups if split == "train" else None

    def in_step_with(self, parts: Mapping[str, tuple[Any, Any, Any]]) -> Self:
        rows, previous = {name: index_of(*own) for name, own in parts.items()}, self.previous
        if isinstance(previous, Mapping):
            previous = {k: aligned(v, rows.get(k), f"previous {k}") for k, v in previous.items()}
        groups = aligned(self.train_groups, rows["train"], "train_groups")
        return replace(super().in_step_with(parts), train_groups=groups, previous=previous)

    def of_columns(self, table: Table, test: Table | None) -> ColumnRoles:
        roles = super().of_columns(table, test)
        if not isinstance(self.previous, str):
            return roles
        return replace(roles, taken=[*roles.taken, table.find(self.previous)])

    def groups_by_split(self, x: Mapping[str, Any], data: Data) -> dict[str, pd.DataFrame]:
        """For each split that has them, with one spelling and the same bins in all."""
        if not (on_test := data.annotations.groups):
            return {}
        tables = {name: part if isinstance(part, Table) else None for name, part in x.items()}
        found = {"test": pd.DataFrame(on_test)}
        for name in (name for name in x if name != "test"):
            given = f"{name}_groups", tables[name], tables["test"], list(on_test)
            if groups := self.groups_like_test(*given):
                for values in groups.values():
                    data.check_one_for_each_row(name, len(values), f"{name}_groups")
                found[name] = pd.DataFrame(groups)
        return _alike(found, data.annotations)


def _alike(by_split: Mapping[str, pd.DataFrame], notes: Annotations) -> dict[str, pd.DataFrame]:
    joined = pd.concat(by_split)
    groups = notes.grouped(checked_groups({str(name): own for name, own in joined.items()}))
    return {name: groups[joined.index.get_level_values(0) == name] for name in by_split}
