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
from diverse_tf.reasons.shared import LEADING
from diverse_tf.report import cases
from diverse_tf.report.explanation import plain_change, sides_of
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.workflows.results.explainer import (
    LEAST_ORDERS,
    MANY_CASES,
    MIXING_SECONDS,
    Explainer,
)
from diverse_tf.workflows.results.score import read_parts, sets_on

_FOR_THE_PAGE = (0, 160)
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
    [(x, ids)] = read_parts(run, every, [given], id_column, explainer.preprocess)
    cells, lines = explainer.of_new_rows(x, given), list[dict[str, Any]]()
    for found, _ in sets_on(run, every, [(x, {})]):
        own, rows = replace(run, rashomon_set=found), np.arange(len(found.reference))
        part = taken(cells, len(lines) + rows)
        reasons, _ = explainer.reasons(part, *sides_of(own, rows), MANY_CASES)
        facts = zip(cases.decisions_of(own, rows), next(cases.scores_of(own, rows)), strict=True)
        for row, (decision, score) in enumerate(facts):
            line = {"row": len(lines), "decision": decision, "score": score}
            for place, feature in enumerate(reasons.leading(row), 1):
                line[f"reason_{place}"] = columns.names[feature]
                line[f"effect_{place}"] = reasons.effects[row, feature]
                line[f"agreement_{place}"] = reasons.agreement[row, feature]
            line["reasons_are_shared"] = reasons.are_shared(row)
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
        *["change", "holds"] * bool(free),
    ]
    table = pd.DataFrame(lines).reindex(columns=names)
    if retrained := explainer.retrained:
        parts = sets_on(retrained[0], retrained[1].opened(), [(x, {})])
        chances = (
            with_forecast(pd.DataFrame(index=range(len(own.reference))), own, retrained[0].summary)
            for own, _ in parts
        )
        [(name, column)] = pd.concat(chances, ignore_index=True).items()
        table.insert(3, name, column)
    return with_columns(table, ids)


def seconds_of_reasons(data: Data, cost: Cost, minutes: float) -> float:
    """About those of `leading_reasons`, ahead of the work."""
    test = data.splits["test"]
    if any(array.ndim > 2 for array in test.as_given.inputs):
        return 0.0
    each = _FOR_THE_PAGE[1] * (MIXING_SECONDS + cost.seconds + cost.front_seconds)
    return min(len(test) * each, _SECONDS_A_MINUTE * minutes)


def leading_reasons(explainer: Explainer, minutes: float) -> dict[str, np.ndarray]:
    """For the page of a review: the model's own, for as many test rows as its minutes allow."""
    run = explainer.run
    try:
        columns = explainer.columns
        if not columns.is_a_table or "test_rows" not in run.rows:
            return {}
        each = max(_FOR_THE_PAGE[1], len(columns) * LEAST_ORDERS) * explainer.row_seconds
        rows = run.by_interest[: int(_SECONDS_A_MINUTE * minutes / each) + 1]
        cells = explainer.of_stored(run.rows["test_rows"].take(rows))
        reasons, _ = explainer.reasons(cells, *sides_of(run, rows), _FOR_THE_PAGE)
    except DiverseError:  # `explain` says why
        return {}
    features = reasons.order[:, :LEADING]
    effects, pushes = (np.take_along_axis(own, features, 1) for own in reasons[:2])
    found = {"features": np.where(pushes > 0, features, -1), "effects": effects.astype(np.float32)}
    return {"rows": rows, "names": np.array(columns.names), **found}
