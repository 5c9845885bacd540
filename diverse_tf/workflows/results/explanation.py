"""`Explanation`: one decision, how sure it is, its reasons, and what would change it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations, Texts
from diverse_tf.data.preprocess import arrays_in
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table, as_table, records
from diverse_tf.errors import DiverseError, check_integer, listing
from diverse_tf.models.members import Members
from diverse_tf.reasons.cells import Cells
from diverse_tf.reasons.shared import are_shared
from diverse_tf.report.explanation import explanation_of, explanation_view, plain_change, sides_of
from diverse_tf.report.words.explanation import explanation_words
from diverse_tf.report.words.findings import wrapped
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.workflows.results.explainer import ONE_CASE, Explainer
from diverse_tf.workflows.results.flips import can_flip, flip_in_run
from diverse_tf.workflows.results.score import as_learnt, read_parts, sets_on

_NOT_ASKED = dict.fromkeys(
    (
        "reasons",
        "reasons_from",
        "reasons_are_shared",
        "why_no_reasons",
        "changeable",
        "change",
        "flip",
    )
) | {"is_new": False}


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """It prints as sentences, and draws in a notebook. `Audit.explain` makes one."""

    _run: Run
    _data: dict[str, Any]

    def __repr__(self) -> str:
        return wrapped(explanation_words(self._run, self._data))

    def _repr_html_(self) -> str:
        return explanation_view(self._run, self._data)

    @property
    def data(self) -> dict[str, Any]:
        """The same as plain values, ready for JSON. docs/acting.md lists the keys."""
        return deepcopy(self._data)


def explained(
    explainer: Explainer, given: Any, row: Any, flip: bool, changeable: Any
) -> Explanation:
    """A test row."""
    run = explainer.run
    if (given is None) == (row is None):
        raise DiverseError(
            "Name one test row, either by its id (--id) or by its number (--row), or a new one."
        )
    row = _row_of(run.annotations, run.summary["rows"]["test"], given, row)
    free = None if changeable is None else explainer.changeables(changeable)

    def cells() -> Cells:
        if "test_rows" not in run.rows:
            raise DiverseError("The run holds no test rows. Pass the row itself as the case.")
        return explainer.of_stored(run.rows["test_rows"].take([row]))

    data = explanation_of(run, row) | _NOT_ASKED
    if flip or free:
        data |= _why(explainer, run, row, cells, free)
    if flip and can_flip(run):
        table = flip_in_run(run, explainer.members, [row], None, None, None).table
        [data["flip"]] = records(table.iloc[:, 1 + len(run.annotations.ids) :])
    return Explanation(run, data)


def explained_anew(
    explainer: Explainer, every: Members, case: Any, given: Any, row: Any, changeable: Any
) -> Explanation:
    """A row that the run never saw. If `case` has several, `given` or `row` picks one."""
    run, case = (
        explainer.run,
        _one_row(explainer.run, as_learnt(explainer.run.annotations, case), given, row),
    )
    free = None if changeable is None else explainer.changeables(changeable)
    [(x, ids)] = read_parts(run, explainer.members.opened(), [case], None, explainer.preprocess)
    alone, cells = _on_the_case(explainer, every, x, ids), partial(explainer.of_new_rows, x, case)
    with suppress(DiverseError):  # then it has no values to show, and `_why` says why
        alone = replace(alone, rows={"case": Split(tuple(cells()), None)})
    last = len(alone.rashomon_set.reference) - 1
    data = explanation_of(alone, last) | _NOT_ASKED | _why(explainer, alone, last, cells, free)
    return Explanation(alone, data | {"is_new": True})


def _why(
    explainer: Explainer, run: Run, row: int, cells: Callable[[], Cells], free: Any
) -> dict[str, Any]:
    """The `run` is that of the case, which is its `row`."""
    try:
        columns, case = explainer.columns, cells()
        reasons, models = explainer.reasons(case, *sides_of(run, np.array([row])), ONE_CASE)
    except DiverseError as error:
        if free:
            raise
        return {"why_no_reasons": str(error)}
    [lines] = reasons.lines(columns.names)
    found = {"reasons": lines, "reasons_from": models, "reasons_are_shared": are_shared(lines)}
    if not free:
        return found
    change = explainer.change(case, int(run.rashomon_set.reference_decisions[row]), free)
    return found | {"changeable": [*free], "change": change and plain_change(run, change)}


def _row_of(notes: Annotations, count: int, given: Any, row: Any) -> int:
    if given is not None and notes.ids:
        [row] = notes.rows_of([given])
    elif given is not None:
        row = int(given) if isinstance(given, str) and given.strip().isdecimal() else given
    name = "row" if given is None else "This audit has no ids, so the row"
    return check_integer(name, row, 0, count - 1)


def _one_row(run: Run, case: Any, given: Any, row: Any) -> Any:
    """A mapping or a Series stands for a table of one row, and one row of an array for an array."""
    if isinstance(case, pd.Series) or (
        isinstance(case, Mapping) and not any(map(np.ndim, case.values()))
    ):
        case = pd.DataFrame([dict(case)])
    if not isinstance(table := as_table(case, "case"), Table):
        shapes = [array.shape[1:] for own in run.rows.values() for array in own.inputs]
        table = (
            np.asarray(case)[None]
            if isinstance(case, np.ndarray | list) and np.shape(case) in shapes[:1]
            else case
        )
    count = len(table) if isinstance(table, Table) else len(arrays_in(table)[0])
    if given is None and row is None:
        if count != 1:
            raise DiverseError(
                f"The case has {count:,} rows. Name one by its id, or use explain_all."
            )
        return table
    is_table = isinstance(table, Table)
    ids = {k: table.texts(k).tolist() for k in run.annotations.ids if is_table and table.get(k)}
    if given is not None and run.annotations.ids and not ids:
        raise DiverseError(f"The new rows have no column {listing(run.annotations.ids)}.")
    row = _row_of(Annotations(ids=ids), count, given, row)
    return table.where(slice(row, row + 1)) if is_table else table[row : row + 1]


def _on_the_case(explainer: Explainer, every: Members, x: Any, ids: Texts) -> Run:
    """The run, with the case as its last test row. It has others only where it must compete."""

    def moved(run: Run, members: Members) -> Run:
        [(own, *_)], found = sets_on(run, members, [(x, {})]), run.rashomon_set
        if found.task.top_share is not None:
            reference = np.concatenate([found.reference, own.reference])
            predictions = np.concatenate([found.predictions, own.predictions], axis=1)
            own = replace(own, reference=reference, predictions=predictions)
        named = {name: values * len(own.reference) for name, values in ids.items()}
        notes = replace(run.annotations, ids=named, groups={})
        return replace(run, rashomon_set=own, annotations=notes, rows={}, other_version=None)

    run, retrained = moved(explainer.run, every), explainer.retrained
    if not retrained or retrained[0] is explainer.run:
        return run
    return replace(run, steps={FORECAST: moved(retrained[0], retrained[1].opened())})
