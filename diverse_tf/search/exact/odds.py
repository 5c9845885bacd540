"""Aim the solver at the odds against one of several classes, which are no linear reading.

Their logarithm is the log-sum-exp of the rivals' *leads* over that class. Where it is highest or
lowest, so is the mean of those leads, weighted by each rival's *share* of the odds. That mean is a
linear reading, and its weights are set anew before each step.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import logsumexp, softmax

from diverse_tf.search.exact.curvature import dot
from diverse_tf.search.exact.solver import Batch

_ROUNDS = 6
_LONGEST_MOVE = 1.0  # of the log of a share, in one round of Newton's method
_STEADY = 3e-4  # the error of the odds is about the square of that of the shares


class OddsAim(ABC):
    """Turns each problem of a batch toward higher or lower odds.

    Args:
        leads: the model's own, (problems, rivals).
        directions: their gradients, (problems, rivals, size).
        cap: the size of the log-odds at which a problem may stop.
    """

    _sign: ClassVar[int]

    def __init__(self, leads: np.ndarray, directions: np.ndarray, cap: float) -> None:
        self.directions = directions
        self._leads = leads
        self._cap = cap

    def __call__(self, batch: Batch) -> np.ndarray:
        """Set the batch's directions and targets, and return which problems have steady shares."""
        directions = self.directions[batch.numbers]
        leads = self._leads[batch.numbers] + _times(directions, batch.points)
        shares, is_steady = self._next_shares(batch, directions, leads)
        batch.directions = self._sign * np.einsum("pr,prs->ps", shares, directions)
        to_the_cap = self._cap - self._sign * logsumexp(leads, axis=1)
        moves = np.where(to_the_cap > 0, to_the_cap + 1, 0)
        batch.targets = dot(batch.directions, batch.points) + moves
        return is_steady

    def log_odds(self, points: np.ndarray) -> np.ndarray:
        """Return the log-odds at each problem's point. Past the cap they are infinite."""
        odds = logsumexp(self._leads + _times(self.directions, points), axis=1)
        return np.where(self._sign * odds >= self._cap, self._sign * np.inf, odds)

    @abstractmethod
    def _next_shares(
        self, batch: Batch, directions: np.ndarray, leads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shares for the next step, and whether each problem's are steady."""


class HighestOdds(OddsAim):
    """Takes one rival, the `leader`, as far ahead as it can go, and climbs to the nearest peak.

    The problem is not convex, so another leader may end at a higher peak.
    """

    _sign = 1

    def __init__(self, leads: np.ndarray, directions: np.ndarray, cap: float, leader: int) -> None:
        super().__init__(leads, directions, cap)
        self._shares = np.zeros_like(leads)
        self._shares[:, leader] = 1

    def _next_shares(
        self, batch: Batch, directions: np.ndarray, leads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        before = self._shares[batch.numbers]
        shares = np.where(batch.has_converged[:, None], softmax(leads, axis=1), before)
        self._shares[batch.numbers] = shares
        return shares, batch.has_converged & _are_alike(shares, before)


class LowestOdds(OddsAim):
    """Solves that convex problem on the solver's quadratic model of a loss at most `limit`."""

    _sign = -1

    def __init__(self, leads: np.ndarray, directions: np.ndarray, cap: float, limit: float) -> None:
        super().__init__(leads, directions, cap)
        self._limit = limit
        self._log_shares = leads.copy()

    def _next_shares(
        self, batch: Batch, directions: np.ndarray, leads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # The quadratic model allows an ellipsoid of leads.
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
            at_the_edge = centres - reaches
            bends = (shapes - reaches[:, :, None] * reaches[:, None]) / widths[:, None, None]
            logs = logs + _newton_moves(bends, shares, at_the_edge - logs)
        self._log_shares[batch.numbers] = logs
        return softmax(logs, axis=1), _are_alike(softmax(at_the_edge, axis=1), shares)


def _newton_moves(bends: np.ndarray, shares: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """Return the moves of the shares' logs that close their `misses`, shortened where risky.

    `bends` say how the leads at the ellipsoid's edge give way as the shares change.
    """
    identity = np.eye(shares.shape[1])
    of_softmax = shares[:, :, None] * (identity - shares[:, None])
    moves = np.linalg.solve(identity + bends @ of_softmax, misses[:, :, None])[:, :, 0]
    moves -= dot(moves, shares)[:, None]
    # A share that is small both before and after may move any distance.
    sizes = np.minimum(shares * np.exp(moves.clip(0, 30)), 1)
    risks = (np.abs(moves) * np.sqrt(sizes)).max(axis=1)
    return np.asarray(moves / np.maximum(risks / _LONGEST_MOVE, 1)[:, None])


def _are_alike(shares: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(shares - others).sum(axis=1) <= _STEADY)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("pij,pj->pi", matrices, vectors)
