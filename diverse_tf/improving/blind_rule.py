"""Find the most accurate rule that narrows the gaps between groups without reading the group.

It selects a row if p(y | x) + Σ λ_c p(c | x) / p(c) is above a cut, with a multiplier λ_c for each
*cell* c, which is the rows behind one rate (Menon and Williamson, 2018). The multipliers are the
dual solution of a linear program.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from diverse_tf.data.splits import evenly_spaced

_PROGRAM_ROWS = 4000
_ROUNDS = 3
# The overall rate may drift by this share of the rarer decision. Without a bound, the cheapest way
# to close a gap is to select nobody.
_DRIFT = 0.04
# Where the inputs say nothing of a cell, its rate cannot be moved. This bounds λ_c / p(c).
_LARGEST_PULL = 3.0


class Cells(NamedTuple):
    """Describes the cells on some rows.

    Attributes:
        members: whether each row is in each cell, (cells, rows).
        chances: the probability of that, as estimated from the row's inputs.
        comparisons: for each cell, the number of the set of cells that it is compared with.
        lags: by how much a learner's rate in each cell falls short of the rule's.
    """

    members: np.ndarray
    chances: np.ndarray
    comparisons: np.ndarray
    lags: np.ndarray


def shifts(scores: np.ndarray, cut: float, cells: Cells, allowed_gap: float) -> np.ndarray:
    """Return what the rule adds to each row's score, so that no gap is above `allowed_gap`.

    `scores` estimate p(y | x), and those above `cut` are selected. The program sees a cell only
    through its estimated chances, so the error of that is measured and taken off in each round.
    """
    sample = evenly_spaced(len(scores), _PROGRAM_ROWS)
    pulls = cells.chances / np.maximum(cells.chances.mean(axis=1, keepdims=True), 1e-12)
    sizes = np.maximum(cells.members.sum(axis=1), 1)
    shift = np.zeros(len(scores))
    bias = np.zeros(len(pulls))
    for done in range(_ROUNDS):
        is_selected = scores + shift > cut
        rates = (cells.members & is_selected).sum(axis=1) / sizes
        error = rates - (pulls[:, sample] * is_selected[sample]).mean(axis=1)
        bias = (bias + error) / 2 if done else error
        multipliers, constant = _multipliers(
            scores[sample] - cut, pulls[:, sample], bias - cells.lags, cells, allowed_gap
        )
        shift = multipliers @ pulls + constant
    return shift


def soft_targets(scores: np.ndarray, cut: float, shift: np.ndarray, width: float) -> np.ndarray:
    """Return probabilities that decide as the rule does, and stay near `scores` where they can.

    A row that keeps its decision is shifted only if it ends within about `width` of the cut. A
    narrow band costs little loss, and a wide one is easier to learn.
    """
    margins = scores + shift - cut
    keeps_decision = (margins > 0) == (scores > cut)
    shares = np.where(keeps_decision, np.exp(-np.square(margins / width) / 2), 1)
    return np.clip(scores + shares * shift, 0, 1)


def moved_labels(labels: np.ndarray, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return soft labels whose mean is the target, if the `labels`' own mean is the score.

    A label stays as it is where the two agree, so the learner keeps all that the scores miss.
    """
    raised = np.maximum(targets - scores, 0) / np.maximum(1 - scores, 1e-12)
    lowered = np.maximum(scores - targets, 0) / np.maximum(scores, 1e-12)
    return np.where(labels, 1 - lowered, raised)


def _multipliers(
    gains: np.ndarray, pulls: np.ndarray, bias: np.ndarray, cells: Cells, allowed_gap: float
) -> tuple[np.ndarray, float]:
    """Return each cell's multiplier, and that of the bound on the overall rate.

    The program maximises the mean of the selected rows' `gains`. Its variables are each row's
    decision, the top rate of each comparison, and by how much each cell is above or below its band.
    """
    cell_count, row_count = pulls.shape
    rates = pulls / row_count
    tops = 1.0 * (cells.comparisons[:, None] == np.unique(cells.comparisons))
    slack = np.eye(cell_count)
    overall = np.zeros((1, row_count + tops.shape[1] + 2 * cell_count))
    overall[:, :row_count] = 1 / row_count
    constraints = np.vstack(
        [
            np.hstack([rates, -tops, -slack, 0 * slack]),
            np.hstack([-rates, tops, 0 * slack, -slack]),
            overall,
            -overall,
        ]
    )
    selected = np.mean(gains > 0)
    drift = _DRIFT * min(selected, 1 - selected)
    bounds = np.concatenate([-bias, bias + allowed_gap, [selected + drift, drift - selected]])
    slack_costs = np.tile(_LARGEST_PULL * cells.chances.mean(axis=1), 2)
    costs = np.concatenate([-gains / row_count, np.zeros(tops.shape[1]), slack_costs])
    # The costs are scaled up, clear of the solver's tolerance. Its presolve takes longer than the
    # solution does.
    solution = linprog(
        costs * row_count, constraints, bounds, bounds=(0, 1), options={"presolve": False}
    )
    if not solution.success:
        return np.zeros(cell_count), 0.0
    duals = -solution.ineqlin.marginals / row_count
    too_high, too_low, (too_many, too_few) = np.split(duals, [cell_count, 2 * cell_count])
    return too_low - too_high, too_few - too_many
