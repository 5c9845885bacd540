"""`Flips`: what `flip` and `Audit.flip` return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Texts, with_columns
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, check_integer, check_number
from diverse_tf.models.members import Members, not_searched
from diverse_tf.models.varied import VariedMembers
from diverse_tf.report.words.findings import describe_flips
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of
from diverse_tf.search.flips import Asked, find_flips
from diverse_tf.workflows.progress import progress_bar


@dataclass(frozen=True, eq=False, repr=False)
class Flips:
    """The cheapest flip that was found for each row. `flip` makes one."""

    epsilon: float
    _table: pd.DataFrame
    _models: Members

    def __repr__(self) -> str:
        return describe_flips(self._table, self.epsilon)

    @property
    def table(self) -> pd.DataFrame:
        """A line per row of x. `flipped` means within ε and any guards; any flip has its cost."""
        return self._table.copy()

    def export(self, row: int) -> Any:
        """The plain model that flips this `row` of the table, within ε or not."""
        found = np.flatnonzero((self._table["row"] == row) & self._table["to_class"].notna())
        if not len(found):
            raise DiverseError(f"The table has no model that flips row {row!r}.")
        return self._models.export(found[0])


def flip_rows(
    members: Members,
    splits: Callable[[str], Split],
    rows: list[int],
    ids: Texts,
    asked: Asked,
    progress: bool | None,
) -> Flips:
    """`splits` gives a split by its name."""
    if not isinstance(members, VariedMembers):
        not_searched("Flipping")
    knobs, given = members.knobs("Flipping"), [splits(name) for name in ("train", "val", "test")]
    asked = asked._replace(epsilon=check_number("epsilon", asked.epsilon, 0))
    with progress_bar("Flipping", len(rows), progress, unit="rows") as advance:
        table, found = find_flips(knobs, given, np.array(rows), asked, members.compiler, advance)
    table.insert(0, "row", rows)
    own = {name: [values[row] for row in rows] for name, values in ids.items()}
    models = replace(members, given=found, are_latent=False)
    return Flips(asked.epsilon, with_columns(table, own), models)


def flip_in_run(
    run: Run, members: Members, rows: Any, ids: Any, epsilon: Any, progress: bool | None
) -> Flips:
    if (rows is None) == (ids is None):
        raise DiverseError("Name the test rows either by number (--rows), or by id (--ids).")
    if ids is not None:
        rows = run.annotations.rows_of([ids] if np.isscalar(ids) else ids)
    last = run.summary["rows"]["test"] - 1
    if not (chosen := [*dict.fromkeys(check_integer("row", row, 0, last) for row in rows)]):
        raise DiverseError("Name a test row or more to flip.")
    epsilon = run.summary["epsilon"] if epsilon is None else epsilon
    asked = Asked(epsilon, run.provenance["settings"].get("guards"), run.summary["seed"])
    return flip_rows(
        members.opened(), partial(_kept, run), chosen, run.annotations.ids, asked, progress
    )


def can_flip(run: Run) -> bool:
    is_search = source_of(run.summary).is_searched and run.rashomon_set.task.decides
    return is_search and {"train_sample", "test_rows"} <= run.rows.keys()


def _kept(run: Run, split: str) -> Split:
    name = {"train": "train_sample", "val": "validation", "test": "test_rows"}[split]
    if name in run.rows:
        return run.rows[name]
    if split == "test" and run.summary["rows"]["test"] > run.rows["validation"].most_stored_rows:
        raise DiverseError("This run holds no test rows, as they were too large. Use dv.flip.")
    raise DiverseError(f"{name}.npz is missing from the run's folder. Restore it, or use dv.flip.")
