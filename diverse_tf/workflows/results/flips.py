"""`Flips` is the result of `flip` and `Audit.flip`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Texts, with_columns
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.errors import DiverseError, check_integer, check_number
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.model_set import not_searched
from diverse_tf.models.variations import Variations
from diverse_tf.report.words.exact import describe_exact_flips
from diverse_tf.report.words.findings import describe_flips, wrapped
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of
from diverse_tf.search.exact import limits
from diverse_tf.search.exact.questions import ExactSet
from diverse_tf.search.flips import NOTHING_TO_FLIP, FlipRequest, find_flips
from diverse_tf.steps.measured import MeasuredSet
from diverse_tf.steps.progress import progress_bar

_OTHER_ROWS = 200  # the validation rows that are solved for `cheaper_than`


@dataclass(frozen=True, eq=False, repr=False)
class Flips:
    """This result holds the cheapest flip that was found for each row. `flip` makes one."""

    epsilon: float
    _table: pd.DataFrame
    _export: Callable[[int], Any]  # takes a line of the table
    _describe: Callable[[pd.DataFrame, float], str] = describe_flips

    def __repr__(self) -> str:
        return wrapped([self._describe(self._table, self.epsilon)])

    @property
    def table(self) -> pd.DataFrame:
        """A line per row of x. `flipped` means within ε and any guards; any flip has its cost."""
        return self._table.copy()

    def export(self, row: int) -> Any:
        """Return the plain model that flips this `row` of the table, within ε or not.

        A flip that was solved takes the row as far as ε allows. After the method "exact" the
        model is always within ε, so it may only come nearest.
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
    """Find the cheapest flip of each of the test `rows`. `splits` gives a split by name.

    It is solved for a linear model without guards, and otherwise searched for.
    """
    knobs = members.knobs or not_searched("Flipping")
    request = request._replace(epsilon=check_number("epsilon", request.epsilon, 0))
    if not request.guards and _is_quick_to_solve(knobs, len(rows), splits("val")):
        return _solved_flips(knobs, splits, rows, ids, request.epsilon, stays_within=False)
    train_val_test = [splits(name) for name in ("train", "val", "test")]
    with progress_bar("Flipping", len(rows), progress, unit="rows") as advance:
        table, modulations = find_flips(
            knobs, train_val_test, np.array(rows), request, members.compiler, advance
        )
    models = replace(members, vectors=modulations, are_latent=False)
    return Flips(request.epsilon, _with_ids(table, rows, ids), models.export)


def _is_quick_to_solve(knobs: Knobs, rows: int, val: Split) -> bool:
    try:
        form, _ = limits.solvable_form(knobs)
        limits.check_size(form, rows + _OTHER_ROWS, len(val), limits.MOST_WORK_UNASKED)
    except DiverseError:
        return False
    return True


def _solved_flips(
    knobs: Knobs | None,
    splits: Callable[[str], Split],
    rows: list[int],
    ids: Texts,
    epsilon: float,
    stays_within: bool,
) -> Flips:
    """Solve the cheapest flip of each of the test `rows` of a linear model.

    With `stays_within`, a row that cannot flip within ε exports the model at its bound. Otherwise
    it exports its cheapest flip and has the same status as after a search.
    """
    assert knobs is not None
    if not knobs.task.decides:
        raise DiverseError(NOTHING_TO_FLIP)
    val = splits("val")
    chosen = splits("test").take(np.array(rows))
    exact = ExactSet(knobs, val, epsilon)
    solved = [(*exact.flip_costs(part), exact.decisions(part)) for part in exact.designs(chosen)]
    costs, rivals, decisions = map(np.concatenate, zip(*solved, strict=True))
    others = val.take(evenly_spaced(len(val), _OTHER_ROWS))
    other_costs, _ = exact.flip_costs(exact.form.design(others.inputs))
    is_flipped = costs <= epsilon
    too_costly = "impossible within epsilon" if stays_within else "not found within epsilon"
    columns = {
        "flipped": is_flipped,
        "status": np.select([is_flipped, np.isfinite(costs)], ["flipped", too_costly], "not found"),
        "loss_increase": costs,
        "cheaper_than": (other_costs > costs[:, None]).mean(axis=1),
        "from_class": decisions,
        "to_class": pd.arrays.IntegerArray(rivals.astype(np.int64), ~np.isfinite(costs)),
    }

    def export(line: int) -> Any:
        [row] = exact.form.design(chosen.take(np.array([line])).inputs)
        if stays_within or is_flipped[line]:
            return exact.model_at_bound(row, rivals[line])
        return exact.cheapest_flipping_model(row, rivals[line])

    return Flips(epsilon, _with_ids(pd.DataFrame(columns), rows, ids), export, describe_exact_flips)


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
    members = searched_models(result, "Flipping")
    splits = partial(_stored_split, run)
    id_columns = run.annotations.ids
    if run.is_exact:
        epsilon = check_number("epsilon", epsilon, 0)
        return _solved_flips(members.knobs, splits, chosen, id_columns, epsilon, stays_within=True)
    request = FlipRequest(epsilon, run.provenance["settings"].get("guards"), run.summary["seed"])
    return flip_rows(members, splits, chosen, id_columns, request, progress)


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
