"""Estimate each column's effect on a score, with its sampling error.

An effect is a Shapley value. A *case* is a row that is explained, and a *mixed row* takes some
columns from a case and the rest from a background row. The first model is the user's.
"""

from typing import NamedTuple

import numpy as np

from diverse_tf.reasons.additive import Additive
from diverse_tf.reasons.cells import Cells, Columns, Predict, taken
from diverse_tf.reasons.shapley import ORDERS_FOR_AN_ERROR, Design

CLEAR_ERRORS = 3.5  # an effect of so many standard errors is clear of the sampling

# The additive approximation is scored on so many mixed rows: in all, and at most for one case.
_CHEAP_ROWS = 2**25
_MOST_CHEAP_ROWS = 2**14
# Shares of the model's own mixed rows: to fit the approximation, and to retry unclear cases.
_FITTING_SHARE = 0.25
_SECOND_SHARE = 0.5
_FEW_CASES = 32
_FIRST_CASES = 256
_PART_FLOATS = 2**21


class Effects(NamedTuple):
    """Holds the Shapley `values`, (cases, models, columns), and their standard `errors`.

    The errors are the first model's, (cases, columns), and are 0 where its values are exact.
    """

    values: np.ndarray
    errors: np.ndarray


class Scoring(NamedTuple):
    """Says how to score rows: by `all_models`, and by the `first_model` of them alone."""

    all_models: Predict
    first_model: Predict
    is_probability: bool


def effects_of(
    scoring: Scoring,
    columns: Columns,
    cases: Cells,
    background: Cells,
    outputs: np.ndarray,
    rows_each: int,
    seed: int,
) -> Effects:
    """Estimate each column's effect on each case, from about `rows_each` mixed rows per case.

    `outputs` has, for each case, the column of the predictions that is explained.

    If the mixed rows cover only some of a table's background, cases that stay unclear get a second
    try against all of it, for the first model only. That has a budget, which goes to the earliest
    cases.
    """
    # The mixed rows that give each row of the background one order.
    full_rows = len(background[0]) * (len(columns) + 1)
    if columns.is_a_table and len(outputs) < _FEW_CASES:  # too few to pool their errors
        rows_each = max(rows_each, full_rows)
    effects = _sampled(scoring, columns, cases, background, outputs, rows_each, seed)
    if rows_each >= full_rows or not columns.is_a_table:
        return effects
    affordable = int(_SECOND_SHARE * len(outputs) * rows_each / full_rows)
    retried = _unclear(effects)[:affordable]
    if len(retried):
        first_only = scoring._replace(all_models=scoring.first_model)
        retried_cases = taken(cases, retried)
        refined = _sampled(
            first_only, columns, retried_cases, background, outputs[retried], full_rows, seed
        )
        effects.values[retried, 0] = refined.values[:, 0]
        effects.errors[retried] = refined.errors
    return effects


def _unclear(effects: Effects) -> np.ndarray:
    """Return the positions of the cases whose largest effect is not clear of its error.

    Among the first `_FIRST_CASES`, both the highest and the lowest effect have to be clear.
    """
    values = effects.values[:, 0]
    is_clear = np.abs(values) > CLEAR_ERRORS * effects.errors
    cases = np.arange(len(values))
    lacks_the_largest = ~is_clear[cases, np.abs(values).argmax(axis=1)]
    has_both = is_clear[cases, values.argmax(axis=1)] & is_clear[cases, values.argmin(axis=1)]
    return np.flatnonzero(lacks_the_largest | (~has_both & (cases < _FIRST_CASES)))


def _sampled(
    scoring: Scoring,
    columns: Columns,
    cases: Cells,
    background: Cells,
    outputs: np.ndarray,
    rows_each: int,
    seed: int,
) -> Effects:
    """Estimate the effects from one design.

    In a table, the first model's are those of its additive approximation, plus a sample of what
    that misses. The sample alone would have several times the error.
    """
    design = Design.of(len(columns), len(background[0]), rows_each, seed)
    parts = []
    steps = []
    for scores in design.scores(scoring.all_models, columns, cases, background, outputs):
        parts.append(design.values(scores).swapaxes(0, 1))
        if not design.is_exact:
            steps.append(design.steps(scores[0]))
    values = np.concatenate(parts)
    if design.is_exact:
        return Effects(values, np.zeros(values[:, 0].shape))
    sampled_steps = np.concatenate(steps)
    variances = design.variances(sampled_steps)
    if columns.is_a_table:
        most_rows = int(_FITTING_SHARE * rows_each * len(outputs))
        additive = Additive.of(
            scoring.first_model, columns, cases, background, scoring.is_probability, most_rows
        )
        corrected, corrected_variances = _corrected(additive, design, sampled_steps, outputs, seed)
        if corrected_variances.sum() < variances.sum():  # a model may be too far from any sum
            values[:, 0] = corrected
            variances = corrected_variances
    if design.rows_used < len(background[0]):
        # A few orders may miss the rare row that moves a case most. Other cases show such moves.
        variances = (variances + variances.mean(axis=0)) / 2
    return Effects(values, np.sqrt(variances))


def _corrected(
    additive: Additive, design: Design, sampled_steps: np.ndarray, outputs: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first model's Shapley values and their variances, both (cases, columns).

    The `additive` approximation is a control variate. Its own values come from a large design,
    since it is cheap to score. To those is added the mean of what it misses of `sampled_steps`,
    which are the model's score changes in the orders of `design`.
    """
    cases, _, width = sampled_steps.shape
    # `totals` has a row for each case, and then one for each background row.
    background = len(additive.totals) - cases
    least_rows = ORDERS_FOR_AN_ERROR * background * (width + 1)
    rows_each = max(min(_CHEAP_ROWS // cases, _MOST_CHEAP_ROWS), least_rows)
    cheap = Design.of(width, background, rows_each, seed + 1)
    values, variances = np.zeros((2, cases, width))
    residuals = np.empty_like(sampled_steps)
    cases_per_part = max(_PART_FLOATS // len(cheap.keeps), 1)
    for start in range(0, cases, cases_per_part):
        part = slice(start, start + cases_per_part)
        moves = additive.moves(part, outputs[part])
        residuals[part] = sampled_steps[part] - design.steps(additive.scores(design, *moves))
        scores = additive.scores(cheap, *moves)
        if cheap.is_exact:
            values[part] = cheap.values(scores)
        else:
            steps = cheap.steps(scores)
            values[part] = steps.mean(axis=1)
            variances[part] = cheap.variances(steps)
    return values + residuals.mean(axis=1), variances + design.variances(residuals)
