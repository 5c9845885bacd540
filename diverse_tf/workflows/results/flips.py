"""`Flips` is the result of `flip` and `Audit.flip`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Texts, with_columns
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, check_integer, check_number
from diverse_tf.models.model_set import not_searched
from diverse_tf.models.variations import Variations
from diverse_tf.report.words.findings import describe_exact_flips, describe_flips
from diverse_tf.runs.run import EXACT, Run
from diverse_tf.runs.sources import source_of
from diverse_tf.search.exact.questions import ExactSet
from diverse_tf.search.flips import NOTHING_TO_FLIP, FlipRequest, find_flips
from diverse_tf.steps.measured import MeasuredSet
from diverse_tf.steps.progress import progress_bar


@dataclass(frozen=True, eq=False, repr=False)
class Flips:
    """This result holds the cheapest flip that was found for each row. `flip` makes one."""

    epsilon: float
    _table: pd.DataFrame
    _export: Callable[[int], Any]  # takes a line of the table
    _describe: Callable[[pd.DataFrame, float], str] = describe_flips

    def __repr__(self) -> str:
        return self._describe(self._table, self.epsilon)

    @property
    def table(self) -> pd.DataFrame:
        """A line per row of x. `flipped` means within ε and any guards; any flip has its cost."""
        return self._table.copy()

    def export(self, row: int) -> Any:
        """Return the plain model that flips this `row` of the table, within ε or not.

        After the method "exact", it is the model within ε that comes nearest or goes furthest.
        """
        matches = np.flatnonzero((self._table["row"] == row) & self._table["to_class"].notna())
        if not len(matches):
            raise DiverseError(f"The table has no model that flips row {row!r}.")
        return self._export(matches[0])


def flip_rows(
    members: Variations,
    splits: Callable[[str], Split],
    rows: list[int],
    ids: Texts,
    request: FlipRequest,
    progress: bool | None,
) -> Flips:
    """Search for the cheapest flip of each of the test `rows`. `splits` gives a split by name."""
    knobs = members.knobs or not_searched("Flipping")
    train_val_test = [splits(name) for name in ("train", "val", "test")]
    request = request._replace(epsilon=check_number("epsilon", request.epsilon, 0))
    with progress_bar("Flipping", len(rows), progress, unit="rows") as advance:
        table, modulations = find_flips(
            knobs, train_val_test, np.array(rows), request, members.compiler, advance
        )
    models = replace(members, vectors=modulations, are_latent=False)
    return Flips(request.epsilon, _with_ids(table, rows, ids), models.export)


def _exact_flips(result: MeasuredSet, rows: list[int], epsilon: float) -> Flips:
    """Solve the cheapest flip of each of the test `rows` of a linear model."""
    run = result.run
    if not run.rashomon_set.task.decides:
        raise DiverseError(NOTHING_TO_FLIP)
    knobs = searched_models(result, "Flipping").knobs
    exact = ExactSet(knobs, _stored_split(run, "val"), epsilon)
    design = exact.form.design(_stored_split(run, "test").take(np.array(rows)).inputs)
    costs, rivals = exact.flip_costs(design)
    stored_costs = run.exact_rows["flip_cost"].iloc[rows]
    statuses = {"flipped": costs <= epsilon, "impossible within epsilon": costs > epsilon}
    columns = {
        "flipped": statuses["flipped"],
        "status": np.select([*statuses.values()], [*statuses], "not found"),
        "loss_increase": costs,
        "cheaper_than": [(run.exact_rows["flip_cost"] > cost).mean() for cost in stored_costs],
        "from_class": exact.decisions(design),
        "to_class": pd.arrays.IntegerArray(rivals.astype(np.int64), ~np.isfinite(costs)),
    }
    return Flips(
        epsilon,
        _with_ids(pd.DataFrame(columns), rows, run.annotations.ids),
        lambda line: exact.model_at_bound(design[line], rivals[line]),
        describe_exact_flips,
    )


def _with_ids(table: pd.DataFrame, rows: list[int], ids: Texts) -> pd.DataFrame:
    table.insert(0, "row", rows)
    return with_columns(
        table, {name: [values[row] for row in rows] for name, values in ids.items()}
    )


def flip_in_run(
    result: MeasuredSet, rows: Any, ids: Any, epsilon: Any, progress: bool | None
) -> Flips:
    """Flip test rows that a run has stored, named by their numbers or by their `ids`."""
    run = result.run
    if (rows is None) == (ids is None):
        raise DiverseError("Name the test rows either by number (--rows), or by id (--ids).")
    if ids is not None:
        rows = run.annotations.rows_of([ids] if np.isscalar(ids) else ids)
    last = run.summary["rows"]["test"] - 1
    chosen = [*dict.fromkeys(check_integer("row", row, 0, last) for row in rows)]
    if not chosen:
        raise DiverseError("Name a test row or more to flip.")
    epsilon = run.summary["epsilon"] if epsilon is None else epsilon
    if run.summary["method"] == EXACT:
        return _exact_flips(result, chosen, check_number("epsilon", epsilon, 0))
    request = FlipRequest(epsilon, run.provenance["settings"].get("guards"), run.summary["seed"])
    return flip_rows(
        searched_models(result, "Flipping"),
        partial(_stored_split, run),
        chosen,
        run.annotations.ids,
        request,
        progress,
    )


def searched_models(result: MeasuredSet, needed_for: str) -> Variations:
    """Return the members of a search, or refuse the feature `needed_for` for any other result."""
    models = result.models() if source_of(result.summary).is_searched else None
    return models if isinstance(models, Variations) else not_searched(needed_for)


def can_flip(run: Run) -> bool:
    """Return whether the run is a search on decisions that kept the rows that a flip needs."""
    is_search = source_of(run.summary).is_searched and run.rashomon_set.task.decides
    return is_search and {"train_sample", "test_rows"} <= run.rows.keys()


def _stored_split(run: Run, split: str) -> Split:
    name = {"train": "train_sample", "val": "validation", "test": "test_rows"}[split]
    if name in run.rows:
        return run.rows[name]
    if split == "test" and run.summary["rows"]["test"] > run.rows["validation"].most_stored_rows:
        raise DiverseError("This run holds no test rows, as they were too large. Use dv.flip.")
    raise DiverseError(f"{name}.npz is missing from the run's folder. Restore it, or use dv.flip.")
