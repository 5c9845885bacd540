"""Each column's effect on a score, with its sampling error."""

from typing import NamedTuple

import numpy as np

from diverse_tf.reasons.additive import Additive
from diverse_tf.reasons.cells import Cells, Columns, Predict, taken
from diverse_tf.reasons.shapley import ORDERS_FOR_AN_ERROR, Design

CLEAR_ERRORS = 3.5  # an effect of so many standard errors is clear of the sampling

# The additive approximation is scored on so many mixed rows: in all, and at most for one case.
_CHEAP_ROWS, _MOST_CHEAP_ROWS = 2**25, 2**14
# Of the model's own mixed rows: for fitting the approximation, and for a second try at some cases.
_FITTING_SHARE, _SECOND_SHARE = 0.25, 0.5
_FEW_CASES, _FIRST_CASES = 32, 256
_PART_FLOATS = 2**21


class Effects(NamedTuple):
    """The Shapley `values`, (cases, models, columns); and the standard `errors` of the first
    model's, (cases, columns), which are 0 where its values are exact."""

    values: np.ndarray
    errors: np.ndarray


class Scoring(NamedTuple):
    """How to score rows: by `all_models`, and by the `first_model` of them alone."""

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
    """Estimate the effects on the output that each case names, from about `rows_each` mixed rows.

    If those cover only some of the background, cases that stay unclear get a second try against
    all of it. The first cases come first.
    """
    whole = len(background[0]) * (len(columns) + 1)
    if columns.is_a_table and len(outputs) < _FEW_CASES:  # too few to pool their errors
        rows_each = max(rows_each, whole)
    found = _sampled(scoring, columns, cases, background, outputs, rows_each, seed)
    if rows_each >= whole or not columns.is_a_table:
        return found
    affordable = int(_SECOND_SHARE * len(outputs) * rows_each / whole)
    again = _unclear(found)[:affordable]
    if len(again):
        alone = scoring._replace(all_models=scoring.first_model)
        some = taken(cases, again)
        better = _sampled(alone, columns, some, background, outputs[again], whole, seed)
        found.values[again, 0], found.errors[again] = better.values[:, 0], better.errors
    return found


def _unclear(found: Effects) -> np.ndarray:
    """Return the cases whose largest effect is not clear of its error, and of the first few also
    those where that goes for the largest on either side."""
    values = found.values[:, 0]
    is_clear = np.abs(values) > CLEAR_ERRORS * found.errors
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
    parts, steps = [], []
    for scores in design.scores(scoring.all_models, columns, cases, background, outputs):
        parts.append(design.values(scores).swapaxes(0, 1))
        if not design.is_exact:
            steps.append(design.steps(scores[0]))
    values = np.concatenate(parts)
    if design.is_exact:
        return Effects(values, np.zeros(values[:, 0].shape))
    sampled = np.concatenate(steps)
    variances = design.variances(sampled)
    if columns.is_a_table:
        most_rows = int(_FITTING_SHARE * rows_each * len(outputs))
        given = scoring.first_model, columns, cases, background
        additive = Additive.of(*given, scoring.is_probability, most_rows)
        corrected, smaller = _corrected(additive, design, sampled, outputs, seed)
        if smaller.sum() < variances.sum():  # a model may be too far from any sum
            values[:, 0], variances = corrected, smaller
    if design.rows_used < len(background[0]):
        # A few orders may miss the rare row that moves a case most. Other cases show such moves.
        variances = (variances + variances.mean(axis=0)) / 2
    return Effects(values, np.sqrt(variances))


def _corrected(
    additive: Additive, design: Design, sampled: np.ndarray, outputs: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and their variances, with the approximation as a control variate."""
    cases, _, width = sampled.shape
    background = len(additive.totals) - cases
    least = ORDERS_FOR_AN_ERROR * background * (width + 1)
    rows_each = max(min(_CHEAP_ROWS // cases, _MOST_CHEAP_ROWS), least)
    cheap = Design.of(width, background, rows_each, seed + 1)
    values, variances = np.zeros((2, cases, width))
    missed = np.empty_like(sampled)
    size = max(_PART_FLOATS // len(cheap.keeps), 1)
    for start in range(0, cases, size):
        part = slice(start, start + size)
        moves = additive.moves(part, outputs[part])
        missed[part] = sampled[part] - design.steps(additive.scores(design, *moves))
        scores = additive.scores(cheap, *moves)
        if cheap.is_exact:
            values[part] = cheap.values(scores)
        else:
            steps = cheap.steps(scores)
            values[part], variances[part] = steps.mean(axis=1), cheap.variances(steps)
    return values + missed.mean(axis=1), variances + design.variances(missed)
