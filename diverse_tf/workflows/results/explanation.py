"""`Explanation` describes a decision: how sure it is, its reasons, and what would change it."""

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
from diverse_tf.models.model_set import ModelSet
from diverse_tf.reasons.cells import Cells
from diverse_tf.reasons.shared import are_shared
from diverse_tf.report.explanation import explanation_of, explanation_view, plain_change
from diverse_tf.report.words.explanation import explanation_words
from diverse_tf.report.words.findings import wrapped
from diverse_tf.runs.row_scores import sides_of
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.steps.explainer import ONE_CASE, Explainer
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
    """An explanation prints as sentences, and draws in a notebook. `Audit.explain` makes one."""

    _run: Run
    _data: dict[str, Any]

    def __repr__(self) -> str:
        return wrapped(explanation_words(self._run, self._data))

    def _repr_html_(self) -> str:
        return explanation_view(self._run, self._data)

    @property
    def data(self) -> dict[str, Any]:
        """The explanation as values for JSON. docs/tasks/explain-a-decision.md lists the keys."""
        return deepcopy(self._data)


def explained(
    explainer: Explainer, row_id: Any, row: Any, flip: bool, changeable: Any
) -> Explanation:
    """Explain a test row, named by its id or by its number."""
    run = explainer.run
    if (row_id is None) == (row is None):
        raise DiverseError(
            "Name one test row, either by its id (--id) or by its number (--row), or a new one."
        )
    row = _row_of(run.annotations, run.summary["rows"]["test"], row_id, row)
    changeables = None if changeable is None else explainer.changeables(changeable)

    def cells() -> Cells:
        if "test_rows" not in run.rows:
            raise DiverseError("The run holds no test rows. Pass the row itself as the case.")
        return explainer.of_stored(run.rows["test_rows"].take([row]))

    data = explanation_of(run, row) | _NOT_ASKED
    if flip or changeables:
        data |= _why(explainer, run, row, cells, changeables)
    if flip and can_flip(run):
        table = flip_in_run(explainer.result, [row], None, None, None).table
        [data["flip"]] = records(table.iloc[:, 1 + len(run.annotations.ids) :])
    return Explanation(run, data)


def explain_new_case(
    explainer: Explainer, all_members: ModelSet, case: Any, row_id: Any, row: Any, changeable: Any
) -> Explanation:
    """Explain a row that the run never saw. If `case` has several, `row_id` or `row` picks one."""
    run = explainer.run
    case = _one_row(run, as_learnt(run.annotations, case), row_id, row)
    changeables = None if changeable is None else explainer.changeables(changeable)
    [(x, ids)] = read_parts(run, all_members, [case], None, explainer.preprocess)
    case_run = _on_the_case(explainer, all_members, x, ids)
    cells = partial(explainer.of_new_rows, x, case)
    with suppress(DiverseError):  # then it has no values to show, and `_why` says why
        case_run = replace(case_run, rows={"case": Split(tuple(cells()), None)})
    last = len(case_run.rashomon_set.reference) - 1
    data = explanation_of(case_run, last) | _NOT_ASKED
    data |= _why(explainer, case_run, last, cells, changeables)
    return Explanation(case_run, data | {"is_new": True})


def _why(
    explainer: Explainer, run: Run, row: int, cells: Callable[[], Cells], changeables: Any
) -> dict[str, Any]:
    """Return the reasons, and any change, for the case that is this `row` of `run`."""
    try:
        columns = explainer.columns
        case = cells()
        reasons, models = explainer.reasons(case, *sides_of(run, np.array([row])), ONE_CASE)
    except DiverseError as error:
        if changeables:
            raise
        return {"why_no_reasons": str(error)}
    [lines] = reasons.lines(columns.names)
    facts = {"reasons": lines, "reasons_from": models, "reasons_are_shared": are_shared(lines)}
    if not changeables:
        return facts
    change = explainer.change(case, int(run.rashomon_set.reference_decisions[row]), changeables)
    return facts | {"changeable": [*changeables], "change": change and plain_change(run, change)}


def _row_of(annotations: Annotations, count: int, row_id: Any, row: Any) -> int:
    if row_id is not None and annotations.ids:
        [row] = annotations.rows_of([row_id])
    elif row_id is not None:
        row = int(row_id) if isinstance(row_id, str) and row_id.strip().isdecimal() else row_id
    name = "row" if row_id is None else "This audit has no ids, so the row"
    return check_integer(name, row, 0, count - 1)


def _one_row(run: Run, case: Any, row_id: Any, row: Any) -> Any:
    """Return the one row of `case` to explain.

    A mapping or a Series stands for a table of one row, and one row of an array for an array.
    """
    if isinstance(case, pd.Series) or (
        isinstance(case, Mapping) and not any(map(np.ndim, case.values()))
    ):
        case = pd.DataFrame([dict(case)])
    if not isinstance(table := as_table(case, "case"), Table):
        shapes = [array.shape[1:] for split in run.rows.values() for array in split.inputs]
        table = (
            np.asarray(case)[None]
            if isinstance(case, np.ndarray | list) and np.shape(case) in shapes[:1]
            else case
        )
    count = len(table) if isinstance(table, Table) else len(arrays_in(table)[0])
    if row_id is None and row is None:
        if count != 1:
            raise DiverseError(
                f"The case has {count:,} rows. Name one by its id, or use explain_all."
            )
        return table
    is_table = isinstance(table, Table)
    ids = {
        name: table.texts(name).tolist()
        for name in run.annotations.ids
        if is_table and table.get(name)
    }
    if row_id is not None and run.annotations.ids and not ids:
        raise DiverseError(f"The new rows have no column {listing(run.annotations.ids)}.")
    row = _row_of(Annotations(ids=ids), count, row_id, row)
    return table.where(slice(row, row + 1)) if is_table else table[row : row + 1]


def _on_the_case(explainer: Explainer, all_members: ModelSet, x: Any, ids: Texts) -> Run:
    """Return the run with the case as its last test row, and others only if it must compete."""

    def moved(run: Run, members: ModelSet) -> Run:
        [(case_set, *_)] = sets_on(run, members, [(x, {})])
        test_set = run.rashomon_set
        if test_set.task.top_share is not None:
            reference = np.concatenate([test_set.reference, case_set.reference])
            predictions = np.concatenate([test_set.predictions, case_set.predictions], axis=1)
            case_set = replace(case_set, reference=reference, predictions=predictions)
        repeated_ids = {name: values * len(case_set.reference) for name, values in ids.items()}
        annotations = replace(run.annotations, ids=repeated_ids, groups={})
        return run.on_other_rows(case_set, annotations=annotations, rows={}, other_version=None)

    run = moved(explainer.run, all_members)
    forecast = explainer.forecast
    if forecast is None or forecast is explainer.result:
        return run
    return replace(run, steps={FORECAST: moved(forecast.run, forecast.models())})
