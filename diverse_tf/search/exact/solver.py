"""Push many linear readings of the coefficients at once, each at the least validation loss.

Each problem keeps its reading fixed while BFGS lowers the loss, and moves the reading once little
is left to gain there. All start from the same Hessian, so the first step is the ellipsoid's answer,
and each step of a whole batch takes two matrix products.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diverse_tf.search.exact.surface import Surface

_TOLERANCE = 1e-6  # of the room between the least loss and the limit
_DAMPING = 0.02
_STEPS = 1000
_NEAR = 3  # radii of the ellipsoid
_WILDEST_RISE = 30  # times the rise so far. A move that costs more is shortened.
_SAFETY = 100  # how far BFGS may underestimate what is left to gain, when only a verdict is asked


class Pushed(NamedTuple):
    """Holds each problem's last point and its loss, which is NaN if it did not converge.

    `arrived` tells whether its reading got to its target.
    """

    points: np.ndarray
    losses: np.ndarray
    arrived: np.ndarray


@dataclass
class _Batch:
    """Holds the problems that are still open. `lengths` shorten a step that was refused."""

    numbers: np.ndarray
    directions: np.ndarray
    targets: np.ndarray
    points: np.ndarray
    losses: np.ndarray
    gradients: np.ndarray
    inverse_hessians: np.ndarray
    lengths: np.ndarray

    def keep(self, is_kept: np.ndarray) -> None:
        if not is_kept.all():
            vars(self).update({name: array[is_kept] for name, array in vars(self).items()})


class Solver:
    """Solves problems over the points whose loss is at most `slack` above the model's.

    Attributes:
        limit: the greatest loss in the set.
        centre, least_loss: the point of least loss, and that loss.
    """

    def __init__(self, surface: Surface, slack: float) -> None:
        self.surface = surface
        self.limit = surface.reference_loss + slack
        rounding = 1e-7 * surface.reference_loss + 1e-30
        path = surface.descent(_TOLERANCE * max(slack, rounding) / 10)
        self.centre, self.least_loss = path[-1]
        self._room = max(self.limit - self.least_loss, rounding)
        self._start, self._start_loss = self._start_on(path)
        self._gradient = surface.at(self._start[None])[1][0]
        self._inverse_hessian = surface.inverse_hessian(self._start, _DAMPING)

    def _start_on(self, path: list[tuple[np.ndarray, float]]) -> tuple[np.ndarray, float]:
        """Return the point of the descent, with its loss, from which every problem starts.

        That is the centre, unless separation puts it very far out, where the loss has sharp bends.
        """
        inside = [(point, loss) for point, loss in path if loss <= self.least_loss + self._room / 5]
        first, _ = inside[0]
        hessian = np.linalg.inv(self.surface.inverse_hessian(first, _DAMPING))
        near = [
            (point, loss)
            for point, loss in inside
            if (point - first) @ hessian @ (point - first) <= 2 * self._room * _NEAR**2
        ]
        return near[-1]

    def radii(self, directions: np.ndarray) -> np.ndarray:
        """Return about how far each reading can move from the centre, by the ellipsoid."""
        return np.sqrt(2 * self._room * _dot(directions @ self._inverse_hessian, directions))

    def known_highest(self, directions: np.ndarray) -> np.ndarray:
        """Return a value that each reading, `directions · point`, is known to reach in the set."""
        return np.maximum(directions @ self.centre, directions @ self._start)

    def push(
        self,
        directions: np.ndarray,
        targets: np.ndarray,
        *,
        stops_at_limit: bool = False,
        verdict_only: bool = False,
    ) -> Pushed:
        """Raise each reading, `directions · point`, to at least its target at the least loss.

        Args:
            stops_at_limit: whether to stop short of a target where the loss reaches the limit.
            verdict_only: whether to stop once it is clear on which side of the limit the loss is.
        """
        count = len(targets)
        points = np.tile(self.centre, (count, 1))
        arrived = directions @ self.centre >= targets
        pushed = Pushed(points, np.full(count, self.least_loss), arrived)
        batch = _Batch(
            np.arange(count),
            directions,
            targets,
            np.tile(self._start, (count, 1)),
            np.full(count, self._start_loss),
            np.tile(self._gradient, (count, 1)),
            np.tile(self._inverse_hessian, (count, 1, 1)),
            np.ones(count),
        )
        # No coefficient moves a reading whose direction is 0, and none gets it to infinity.
        is_stuck = ~pushed.arrived & (~directions.any(axis=1) | np.isinf(targets))
        if not stops_at_limit:
            pushed.losses[is_stuck] = np.inf
        batch.keep(~pushed.arrived & ~is_stuck)
        for _ in range(1, _STEPS):
            if not len(batch.numbers):
                break
            self._advance(batch, pushed, stops_at_limit, verdict_only)
        pushed.losses[batch.numbers] = np.nan
        return pushed

    def _advance(
        self, batch: _Batch, pushed: Pushed, stops_at_limit: bool, verdict_only: bool
    ) -> None:
        """Move the problems that have converged into `pushed`, and take a step in the others."""
        both = np.stack([batch.directions, batch.gradients], axis=1) @ batch.inverse_hessians
        along, downhill = both[:, 0], -both[:, 1]
        softness = _dot(along, batch.directions)
        # The Lagrange multiplier: how fast the least loss rises with the reading.
        prices = -_dot(downhill, batch.directions) / softness
        level_steps = downhill + prices[:, None] * along
        gains = np.maximum(-_dot(batch.gradients, level_steps) / 2, 0)
        readings = _dot(batch.directions, batch.points)
        moves = batch.targets - readings
        arrived = np.abs(moves) <= 1e-9 * np.sqrt(softness * self._room)
        spare = self.limit - batch.losses + gains
        rises = np.maximum(batch.losses - self.least_loss, self._room)
        tolerances = _TOLERANCE * rises
        is_done = arrived & (gains <= tolerances)
        is_ready = ~arrived
        if stops_at_limit:
            is_at_limit = (np.abs(spare) <= tolerances) & (gains <= tolerances)
            is_done = is_at_limit | (arrived & (batch.losses <= self.limit))
            # The quadratic model's move to the limit, or to its least loss if that is too high.
            roots = np.sqrt(np.maximum(prices**2 + 2 * spare / softness, 0))
            travelled = readings - batch.directions @ self._start
            moves = np.minimum(moves, np.maximum((roots - prices) * softness, -travelled / 2))
            is_ready = gains <= np.abs(spare)
        if verdict_only:
            is_beyond = batch.losses - _SAFETY * gains > self.limit
            is_done |= arrived & ((batch.losses <= self.limit) | is_beyond)
        done = batch.numbers[is_done]
        pushed.points[done] = batch.points[is_done]
        pushed.losses[done] = batch.losses[is_done]
        pushed.arrived[done] = (arrived & ~is_at_limit if stops_at_limit else arrived)[is_done]
        steps = level_steps + np.where(is_ready, moves / softness, 0)[:, None] * along
        # A step that keeps the reading must lower the loss. One that moves it must not be wild.
        ceilings = np.where(
            is_ready,
            self.least_loss + _WILDEST_RISE * rises,
            batch.losses - 1e-3 * batch.lengths * gains,
        )
        batch.keep(~is_done)
        if len(batch.numbers):
            self._try(batch, steps[~is_done] * batch.lengths[:, None], ceilings[~is_done])

    def _try(self, batch: _Batch, steps: np.ndarray, ceilings: np.ndarray) -> None:
        """Take the steps whose losses are under their ceilings, and learn the curvature."""
        losses, gradients = self.surface.at(batch.points + steps)
        is_taken = losses <= ceilings
        turns = np.where(is_taken[:, None], gradients - batch.gradients, 0)
        # The BFGS update of the inverse Hessian, which is of rank two.
        bends = _dot(steps, turns)
        is_bent = bends > 1e-12 * self._room
        factors = np.divide(1, bends, out=np.zeros_like(bends), where=is_bent)[:, None]
        expected = (turns[:, None] @ batch.inverse_hessians)[:, 0]
        other = factors * ((1 + factors * _dot(turns, expected)[:, None]) * steps / 2 - expected)
        batch.inverse_hessians += np.stack([steps, other], 2) @ np.stack([other, steps], 1)
        # Where the loss is flat there is no curvature to learn, so the steps grow instead.
        batch.inverse_hessians[is_taken & ~is_bent] *= 4
        batch.points[is_taken] += steps[is_taken]
        batch.losses[is_taken] = losses[is_taken]
        batch.gradients[is_taken] = gradients[is_taken]
        batch.lengths = np.where(is_taken, 1, batch.lengths / 3)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)
