"""Push many linear readings of the coefficients at once, each at the least validation loss.

Each problem keeps its reading fixed while BFGS lowers the loss, and moves the reading once little
is left to gain there. All start from the same Hessian, so the first step is the ellipsoid's answer,
and each step of a whole batch takes two matrix products. The last step is so short that BFGS's
quadratic model gives its loss, which saves a pass over the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diverse_tf.search.exact.curvature import InverseHessians, dot
from diverse_tf.search.exact.surface import Surface

_TOLERANCE = 1e-6  # of the room between the least loss and the limit
# Early on, BFGS gains more than a digit with each step, so its last step makes up for this.
_EARLY_TOLERANCE = 1e-5
_EARLY_STEPS = 7
_ROUNDING = 1e-5  # of that room: the most that float32 may cost. It is usually far less.
_ROUGH_STEPS = 60  # a problem that is still open after these goes on in float64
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
class Batch:
    """Holds the problems that are still open.

    `lengths` shorten a step that was refused. `has_converged` tells whether one would have ended
    by now, but for its aim.
    """

    numbers: np.ndarray
    directions: np.ndarray
    targets: np.ndarray
    hopeless: np.ndarray
    points: np.ndarray
    losses: np.ndarray
    gradients: np.ndarray
    lengths: np.ndarray
    has_converged: np.ndarray
    inverse_hessians: InverseHessians

    def keep(self, is_kept: np.ndarray) -> None:
        if is_kept.all():
            return
        self.inverse_hessians.keep(is_kept)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(self, name, value[is_kept])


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
        return np.sqrt(2 * self._room * dot(directions @ self._inverse_hessian, directions))

    def known_highest(self, directions: np.ndarray) -> np.ndarray:
        """Return a value that each reading, `directions · point`, is known to reach in the set."""
        return np.maximum(directions @ self.centre, directions @ self._start)

    def push(
        self,
        directions: np.ndarray,
        targets: np.ndarray,
        *,
        stops_at_limit: bool = False,
        enough: float = -np.inf,
        hopeless: np.ndarray | float = np.inf,
        aim: Callable[[Batch], np.ndarray] | None = None,
    ) -> Pushed:
        """Raise each reading, `directions · point`, to at least its target at the least loss.

        Args:
            stops_at_limit: whether to stop short of a target where the loss reaches the limit.
            enough: a loss that need not be lowered further.
            hopeless: a problem stops once its least loss is clearly above this.
            aim: may turn the batch's directions before each step. It returns which problems may
                end there.
        """
        count = len(targets)
        points = np.tile(self.centre, (count, 1))
        arrived = directions @ self.centre >= targets
        pushed = Pushed(points, np.full(count, self.least_loss), arrived)
        batch = Batch(
            np.arange(count),
            directions,
            targets,
            np.broadcast_to(hopeless, count),
            np.tile(self._start, (count, 1)),
            np.full(count, self._start_loss),
            np.tile(self._gradient, (count, 1)),
            np.ones(count),
            np.zeros(count, bool),
            InverseHessians(self._inverse_hessian, count),
        )
        # No coefficient moves a reading whose direction is 0, and none gets it to infinity.
        is_stuck = ~pushed.arrived & (~directions.any(axis=1) | np.isinf(targets))
        if not stops_at_limit:
            pushed.losses[is_stuck] = np.inf
        batch.keep(~pushed.arrived & ~is_stuck)
        for step in range(1, _STEPS):
            if not len(batch.numbers):
                break
            may_end = aim(batch) if aim else True
            self._advance(batch, pushed, stops_at_limit, enough, step, may_end)
        pushed.losses[batch.numbers] = np.nan
        return pushed

    def _advance(
        self,
        batch: Batch,
        pushed: Pushed,
        stops_at_limit: bool,
        enough: float,
        step: int,
        may_end: np.ndarray | bool,
    ) -> None:
        """Move the problems that have converged into `pushed`, and take a step in the others."""
        both = batch.inverse_hessians.times(np.stack([batch.directions, batch.gradients], axis=1))
        along, uphill = both[:, 0], both[:, 1]
        softness = dot(along, batch.directions)
        # The Lagrange multiplier: how fast the least loss rises with the reading.
        prices = dot(uphill, batch.directions) / softness
        level_steps = prices[:, None] * along - uphill
        gains = np.maximum(-dot(batch.gradients, level_steps) / 2, 0)
        readings = dot(batch.directions, batch.points)
        moves = batch.targets - readings
        arrived = np.abs(moves) <= 1e-9 * np.sqrt(softness * self._room)
        rises = np.maximum(batch.losses - self.least_loss, self._room)
        tolerance = _EARLY_TOLERANCE if step <= _EARLY_STEPS else _TOLERANCE
        tolerances = tolerance * rises
        is_settled = arrived & (batch.losses <= (self.limit if stops_at_limit else enough))
        is_settled |= arrived & (batch.losses - _SAFETY * gains > batch.hopeless)
        if stops_at_limit:
            # The quadratic model's move to the limit, or to its least loss if that is too high.
            spare = self.limit - batch.losses + gains
            squares = prices**2 + 2 * spare / softness
            to_the_limit = (np.sqrt(np.maximum(squares, 0)) - prices) * softness
            travelled = readings - batch.directions @ self._start
            moves = np.minimum(moves, np.maximum(to_the_limit, -travelled / 2))
            is_ready = gains <= np.abs(spare)
            # The model is exact to first order, so only its second-order part can be wrong.
            is_close = (squares >= 0) & (gains + to_the_limit**2 / (2 * softness) <= tolerances)
            is_converged = is_close & (np.abs(spare) <= np.sqrt(tolerance) * rises)
            last_moves = to_the_limit
            last_losses = np.full(len(moves), self.limit)
        else:
            is_ready = ~arrived
            is_converged = arrived & (gains <= tolerances)
            last_moves = np.zeros(len(moves))
            last_losses = batch.losses - gains
        batch.has_converged |= is_converged
        is_converged &= ~is_settled & may_end
        moves = np.where(is_converged, last_moves, np.where(is_ready, moves, 0))
        steps = level_steps + (moves / softness)[:, None] * along
        batch.points[is_converged] += steps[is_converged]
        batch.losses[is_converged] = last_losses[is_converged]
        is_done = is_settled | is_converged
        done = batch.numbers[is_done]
        pushed.points[done] = batch.points[is_done]
        pushed.losses[done] = batch.losses[is_done]
        pushed.arrived[done] = (is_settled if stops_at_limit else arrived)[is_done]
        error = _ROUNDING * self._room if step <= _ROUGH_STEPS else 0
        # A step that keeps the reading must lower the loss. One that moves it must not be wild.
        ceilings = np.where(
            is_ready,
            self.least_loss + _WILDEST_RISE * rises,
            batch.losses - 1e-3 * batch.lengths * gains + error,
        )
        batch.keep(~is_done)
        if len(batch.numbers):
            self._try(batch, steps[~is_done] * batch.lengths[:, None], ceilings[~is_done], error)

    def _try(self, batch: Batch, steps: np.ndarray, ceilings: np.ndarray, error: float) -> None:
        """Take the steps whose losses are under their ceilings, and learn the curvature."""
        points = batch.points + steps
        losses, gradients = self.surface.at(points, error)
        is_taken = losses <= ceilings
        is_refused = ~is_taken
        points[is_refused] = batch.points[is_refused]
        gradients[is_refused] = batch.gradients[is_refused]
        turns = gradients - batch.gradients
        batch.inverse_hessians.update(steps, turns, is_taken, 1e-12 * self._room)
        batch.points = points
        batch.gradients = gradients
        batch.losses = np.where(is_taken, losses, batch.losses)
        batch.lengths = np.where(is_taken, 1, batch.lengths / 3)
