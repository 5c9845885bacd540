"""Compute the reasons for many rows at once."""

from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import with_columns
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.rows import Advance
from diverse_tf.reasons.cells import taken
from diverse_tf.reasons.shared import LEADING, are_shared, leading_on_side
from diverse_tf.report import cases
from diverse_tf.report.explanation import plain_change
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.runs.row_scores import sides_of
from diverse_tf.steps.explainer import (
    MANY_CASES,
    ONE_CASE,
    Explainer,
)
from diverse_tf.workflows.results.score import as_learnt, read_parts, sets_on


def explained_rows(
    explainer: Explainer,
    all_members: ModelSet,
    new_rows: Any,
    id_column: Any,
    changeable: Any,
    advance: Advance,
) -> pd.DataFrame:
    """Return a table of each new row's decision, leading reasons and any requested change."""
    run = explainer.run
    columns = explainer.columns
    changeables = None if changeable is None else explainer.changeables(changeable)
    new_rows = as_learnt(run.annotations, new_rows)
    [(x, ids)] = read_parts(run, all_members, [new_rows], id_column, explainer.preprocess)
    cells = explainer.of_new_rows(x, new_rows)
    lines: list[dict[str, Any]] = []
    for batch_set, *_ in sets_on(run, all_members, [(x, {})]):
        batch_run = run.on_other_rows(batch_set)
        rows = np.arange(len(batch_set.reference))
        batch_cells = taken(cells, len(lines) + rows)
        members, min_rows, total_rows = MANY_CASES
        effort = members, max(min_rows, min(total_rows // len(rows), ONE_CASE[1]))
        reasons, _ = explainer.reasons(batch_cells, *sides_of(batch_run, rows), effort)
        facts = zip(
            cases.decisions_of(batch_run, rows), next(cases.scores_of(batch_run, rows)), strict=True
        )
        effects = reasons.lines(columns.names)
        for row, (decision, score) in enumerate(facts):
            line = {"row": len(lines), "decision": decision, "score": score}
            line |= _reason_cells(effects[row])
            if changeables:
                change = explainer.change(
                    taken(batch_cells, [row]), int(batch_set.reference_decisions[row]), changeables
                )
                values = plain_change(batch_run, change)["values"] if change else {}
                line["change"] = "; ".join(f"{name} = {value}" for name, value in values.items())
                line["holds"] = change["holds"] if change else np.nan
            lines.append(line)
            advance(1)
    reason_names = [
        f"{field}_{place + 1}"
        for place in range(LEADING)
        for field in ("reason", "effect", "agreement")
    ]
    names = [
        "row",
        "decision",
        "score",
        *reason_names,
        "reasons_are_shared",
        "against",
        "against_effect",
    ]
    if changeables:
        names += ["change", "holds"]
    table = pd.DataFrame(lines).reindex(columns=names)
    if forecast := explainer.forecast:
        parts = sets_on(forecast.run, forecast.models(), [(x, {})])
        chances = (
            with_forecast(pd.DataFrame(index=range(len(runs.reference))), runs, forecast.summary)
            for runs, *_ in parts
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
