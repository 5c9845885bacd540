"""The reasons of many rows at once."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import with_columns
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Cost
from diverse_tf.models.members import Advance, Members
from diverse_tf.reasons.cells import taken
from diverse_tf.reasons.shared import LEADING, are_shared, leading_on_side
from diverse_tf.report import cases
from diverse_tf.report.explanation import plain_change, sides_of
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.workflows.results.explainer import (
    LEAST_ORDERS,
    MANY_CASES,
    MIXING_SECONDS,
    ONE_CASE,
    Explainer,
)
from diverse_tf.workflows.results.score import as_learnt, read_parts, sets_on

# The page's mixed rows for each case: at least, and at most where a review has few test rows.
_LEAST_ROWS, _MOST_ROWS = 160, 4096
_AMPLE_ROWS = 2**19  # in all
_SECONDS_A_MINUTE = 10.0


def explained_rows(
    explainer: Explainer,
    every: Members,
    given: Any,
    id_column: Any,
    changeable: Any,
    advance: Advance,
) -> pd.DataFrame:
    run, columns = explainer.run, explainer.columns
    free = None if changeable is None else explainer.changeables(changeable)
    given = as_learnt(run.annotations, given)
    [(x, ids)] = read_parts(run, every, [given], id_column, explainer.preprocess)
    cells, lines = explainer.of_new_rows(x, given), list[dict[str, Any]]()
    for found, *_ in sets_on(run, every, [(x, {})]):
        own, rows = replace(run, rashomon_set=found), np.arange(len(found.reference))
        part = taken(cells, len(lines) + rows)
        members, least, most = MANY_CASES
        effort = members, max(least, min(most // len(rows), ONE_CASE[1]))
        reasons, _ = explainer.reasons(part, *sides_of(own, rows), effort)
        facts = zip(cases.decisions_of(own, rows), next(cases.scores_of(own, rows)), strict=True)
        effects = reasons.lines(columns.names)
        for row, (decision, score) in enumerate(facts):
            line = {"row": len(lines), "decision": decision, "score": score}
            line |= _reason_cells(effects[row])
            if free:
                change = explainer.change(
                    taken(part, [row]), int(found.reference_decisions[row]), free
                )
                values = plain_change(own, change)["values"] if change else {}
                line["change"] = "; ".join(f"{name} = {value}" for name, value in values.items())
                line["holds"] = change["holds"] if change else np.nan
            lines.append(line)
            advance(1)
    names = [f"{k}_{n + 1}" for n in range(LEADING) for k in ("reason", "effect", "agreement")]
    names = [
        "row",
        "decision",
        "score",
        *names,
        "reasons_are_shared",
        *("against", "against_effect"),
        *["change", "holds"] * bool(free),
    ]
    table = pd.DataFrame(lines).reindex(columns=names)
    if retrained := explainer.retrained:
        parts = sets_on(retrained[0], retrained[1].opened(), [(x, {})])
        chances = (
            with_forecast(pd.DataFrame(index=range(len(own.reference))), own, retrained[0].summary)
            for own, *_ in parts
        )
        [(name, column)] = pd.concat(chances, ignore_index=True).items()
        table.insert(3, name, column)
    return with_columns(table, ids)


def _reason_cells(effects: list[dict[str, Any]]) -> dict[str, Any]:
    """Return one case's reasons as cells of its line."""
    cells: dict[str, Any] = {"reasons_are_shared": are_shared(effects)}
    for place, reason in enumerate(leading_on_side(effects, is_for=True), 1):
        cells[f"reason_{place}"] = reason["feature"]
        cells[f"effect_{place}"] = reason["effect"]
        cells[f"agreement_{place}"] = reason["agreement"]
    if against := leading_on_side(effects, is_for=False):
        cells |= {"against": against[0]["feature"], "against_effect": against[0]["effect"]}
    return cells


def seconds_of_reasons(data: Data, cost: Cost, minutes: float) -> float:
    """About those of `leading_reasons`, ahead of the work."""
    test = data.splits["test"]
    if any(array.ndim > 2 for array in test.as_given.inputs):
        return 0.0
    each = _LEAST_ROWS * (MIXING_SECONDS + cost.seconds + cost.front_seconds)
    return min(len(test) * each, _SECONDS_A_MINUTE * minutes)


def leading_reasons(explainer: Explainer, minutes: float) -> dict[str, np.ndarray]:
    """For the page of a review: the model's own, for as many test rows as its minutes allow."""
    run = explainer.run
    try:
        columns = explainer.columns
        if not columns.is_a_table or "test_rows" not in run.rows:
            return {}
        affordable = _SECONDS_A_MINUTE * minutes / explainer.row_seconds
        least = max(_LEAST_ROWS, len(columns) * LEAST_ORDERS)
        rows = run.by_interest[: int(affordable / least) + 1]
        each = int(np.clip(min(affordable, _AMPLE_ROWS) / len(rows), _LEAST_ROWS, _MOST_ROWS))
        cells = explainer.of_stored(run.rows["test_rows"].take(rows))
        reasons, _ = explainer.reasons(cells, *sides_of(run, rows), (0, each))
    except DiverseError:  # `explain` says why
        return {}
    sizes = np.abs(reasons.effects) * reasons.are_leading()
    features = np.argsort(-sizes, axis=1, kind="stable")[:, : 2 * LEADING]
    sizes, effects, errors = (
        np.take_along_axis(table, features, axis=1).astype(np.float32)
        for table in (sizes, reasons.effects, reasons.errors)
    )
    return {
        "rows": rows,
        "names": np.array(columns.names),
        "features": np.where(sizes > 0, features, -1),
        "effects": effects,
        "errors": errors,
    }
