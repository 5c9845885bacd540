"""Aim the solver at the odds against one of several classes, which are no linear reading.

Their logarithm is the log-sum-exp of the rivals' *leads* over that class. Where it is highest or
lowest, so is the mean of those leads, weighted by each rival's *share* of the odds. So before each
step, the shares are found that solve the problem on the solver's quadratic model of the loss.
"""

import numpy as np
from scipy.special import logsumexp, softmax

from diverse_tf.search.exact.curvature import dot
from diverse_tf.search.exact.solver import Batch

_ROUNDS = 6
_FAR_BEHIND = -30.0  # the log of a share that does not count
_LONGEST_MOVE = 1.0  # of the log of a share, in one round of Newton's method
_STEADY = 1e-4  # the error of the odds is about the square of that of the shares


class OddsAim:
    """Turns each problem of a batch toward higher or lower odds.

    The lowest odds are a convex problem. The highest are not, so each problem first takes one
    rival, its `leader`, as far ahead as it can go, and then climbs to the peak nearest to that.

    Args:
        leads: the model's own, (problems, rivals).
        directions: their gradients, (problems, rivals, size).
        limit: the greatest loss in the set.
        cap: the size of the log-odds at which a problem may stop.
        leader: the rival to follow toward the highest odds, or None for the lowest.
    """

    def __init__(
        self,
        leads: np.ndarray,
        directions: np.ndarray,
        limit: float,
        cap: float,
        leader: int | None,
    ) -> None:
        self._leads = leads
        self._directions = directions
        self._limit = limit
        self._cap = cap
        self._sign = -1 if leader is None else 1
        self._log_shares = leads.copy()
        if leader is not None:
            self._log_shares[:] = _FAR_BEHIND
            self._log_shares[:, leader] = 0

    def __call__(self, batch: Batch) -> np.ndarray:
        """Set the batch's directions and targets, and return which problems have steady shares."""
        directions = self._directions[batch.numbers]
        leads = self._leads[batch.numbers] + _times(directions, batch.points)
        is_led = ~batch.has_converged & (self._sign > 0)
        is_steady = ~is_led
        if not is_led.all():
            log_shares, is_solved = self._solved_shares(batch, directions, leads)
            self._log_shares[batch.numbers[~is_led]] = log_shares[~is_led]
            is_steady &= is_solved
        shares = softmax(self._log_shares[batch.numbers], axis=1)
        batch.directions = self._sign * np.einsum("pr,prs->ps", shares, directions)
        to_the_cap = self._cap - self._sign * logsumexp(leads, axis=1)
        moves = np.where(to_the_cap > 0, to_the_cap + 1, 0)
        batch.targets = dot(batch.directions, batch.points) + moves
        return is_steady

    def log_odds(self, points: np.ndarray) -> np.ndarray:
        """Return the log-odds against each problem's class at its point."""
        return np.asarray(logsumexp(self._leads + _times(self._directions, points), axis=1))

    def _solved_shares(
        self, batch: Batch, directions: np.ndarray, leads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shares' logs on the quadratic model's ellipsoid, and which are steady."""
        vectors = np.concatenate([directions, batch.gradients[:, None]], axis=1)
        products = batch.inverse_hessians.times(vectors) @ vectors.transpose(0, 2, 1)
        centres = leads - products[:, :-1, -1]
        squared_radii = 2 * (self._limit - batch.losses) + products[:, -1, -1]
        shapes = products[:, :-1, :-1] * np.maximum(squared_radii, 1e-30)[:, None, None]
        logs = self._log_shares[batch.numbers]
        for _ in range(_ROUNDS):
            shares = softmax(logs, axis=1)
            pulls = _times(shapes, shares)
            widths = np.sqrt(np.maximum(dot(pulls, shares), 1e-300))
            reaches = pulls / widths[:, None]
            reached = centres + self._sign * reaches
            if self._sign > 0:
                logs = reached  # this can only raise the odds
            else:
                bends = (shapes - reaches[:, :, None] * reaches[:, None]) / widths[:, None, None]
                logs = logs + _newton_moves(bends, shares, reached - logs)
        return logs, np.abs(softmax(reached, axis=1) - shares).sum(axis=1) <= _STEADY


def _newton_moves(bends: np.ndarray, shares: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """Return the moves of the shares' logs that close their `misses`, shortened where risky.

    `bends` say how the leads at the ellipsoid's edge give way as the shares change.
    """
    of_softmax = shares[:, :, None] * (np.eye(shares.shape[1]) - shares[:, None])
    jacobians = np.eye(shares.shape[1]) + bends @ of_softmax
    moves = np.linalg.solve(jacobians, misses[:, :, None])[:, :, 0]
    moves -= dot(moves, shares)[:, None]
    # A share that is small both before and after may move any distance.
    sizes = np.maximum(shares, shares * np.exp(np.minimum(moves, -_FAR_BEHIND)))
    risks = (np.abs(moves) * np.sqrt(np.minimum(sizes, 1))).max(axis=1)
    return np.asarray(moves / np.maximum(risks / _LONGEST_MOVE, 1)[:, None])


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("pij,pj->pi", matrices, vectors)
