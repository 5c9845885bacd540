"""Answer questions about all the coefficients whose validation loss is within ε of the model's.

A *reading* is a linear function of the coefficients, such as one of them or a row's raw score. It
is given by its weights, (outputs, terms).
"""

from collections.abc import Iterator

import numpy as np

from diverse_tf.search.exact.odds import HighestOdds, LowestOdds, OddsAim
from diverse_tf.search.exact.solver import Pushed, Solver
from diverse_tf.search.exact.surface import Surface

_BATCH = 512
_FLOATS_AT_ONCE = 2**23  # if every problem of a batch comes to need a matrix of its own
# A reading that is still in the set at this many radii of the ellipsoid has no bound.
_FARTHEST = 1000


class ConvexSet:
    """Holds the coefficients whose loss on the `surface` is at most `slack` above the model's.

    A figure whose problem did not converge is NaN.
    """

    def __init__(self, surface: Surface, slack: float) -> None:
        self.surface = surface
        self._solver = Solver(surface, slack)
        self._batch = int(np.clip(_FLOATS_AT_ONCE // surface.size**2, 1, _BATCH))

    @property
    def least_rise(self) -> float:
        """The least loss of any coefficients, less the model's. It is 0 or negative."""
        return self._solver.least_loss - self.surface.reference_loss

    def values(self, readings: np.ndarray) -> np.ndarray:
        """Return the value of each reading in the model itself."""
        return np.tensordot(readings, self.surface.coefficients)

    def highest(self, readings: np.ndarray, cap: float = np.inf) -> np.ndarray:
        """Return each reading's highest value, or infinity if it has no bound or passes `cap`."""
        highest = np.full(len(readings), np.inf)
        for batch in self._batches(np.flatnonzero(~self.is_free(readings))):
            chosen = readings[batch]
            pushed = self._to_the_limit(chosen, cap)
            rises = (self.surface.directions(chosen) * pushed.points).sum(axis=1)
            is_endless = pushed.arrived & chosen.any(axis=(1, 2))
            bounds = np.where(is_endless, np.inf, self.values(chosen) + rises)
            highest[batch] = np.where(np.isnan(pushed.losses), np.nan, bounds)
        return highest

    def odds_range(self, leads: np.ndarray, cap: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest log-sum-exp of each line of readings.

        `leads` is (lines, rivals, outputs, terms). A value past ±`cap` is infinite. The highest is
        the best of the peaks that are climbed from each rival.
        """
        lowest = np.full(len(leads), -np.inf)
        highest = np.full(len(leads), np.inf)
        for batch in self._batches(np.flatnonzero(~self.is_free(leads[:, 0]))):
            values = self.values(leads[batch])
            directions = self.surface.directions(leads[batch]).reshape(*values.shape, -1)
            lowest[batch] = self._followed(LowestOdds(values, directions, cap, self._solver.limit))
            peaks = np.full(values.shape, -np.inf)
            for leader in range(values.shape[1]):
                is_open = ~np.isposinf(peaks).any(axis=1)
                aim = HighestOdds(values[is_open], directions[is_open], cap, leader)
                peaks[is_open, leader] = self._followed(aim)
            highest[batch] = np.where(np.isposinf(peaks).any(axis=1), np.inf, peaks.max(axis=1))
        return lowest, highest

    def highest_change(self, reading: np.ndarray, cap: float) -> np.ndarray:
        """Return the change of the coefficients that takes a reading to its bound, or to `cap`."""
        [free] = self.surface.free_changes(reading[None])
        if free.any():
            return free * max(cap - self.values(reading[None])[0], 0)
        return self.surface.change(self._to_the_limit(reading[None], cap).points[0])

    def costs(
        self, readings: np.ndarray, targets: np.ndarray, to_beat: np.ndarray | float = np.inf
    ) -> np.ndarray:
        """Return the least rise of the loss at which each reading is at least its target.

        A cost that is clearly above `to_beat` is not solved to the end, and may be too high.
        """
        losses = np.where(np.isposinf(targets), np.inf, self._solver.least_loss)
        distances = targets - self.values(readings)
        hopeless = np.broadcast_to(self.surface.reference_loss + to_beat, len(targets))
        for batch in self._batches(np.flatnonzero(~self.is_free(readings))):
            directions = self.surface.directions(readings[batch])
            pushed = self._solver.push(directions, distances[batch], hopeless=hopeless[batch])
            losses[batch] = pushed.losses
        return losses - self.surface.reference_loss

    def cheapest_change(self, reading: np.ndarray, target: float) -> np.ndarray:
        """Return the change of the coefficients that takes a reading to `target` at least cost."""
        if self.is_free(reading[None])[0]:
            return self.highest_change(reading, target)
        directions = self.surface.directions(reading[None])
        pushed = self._solver.push(directions, target - self.values(reading[None]))
        return self.surface.change(pushed.points[0])

    def reaches(self, readings: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return 1 for each reading that gets to its target within the set, and 0 for the others.

        This is much quicker than `costs`, since a model that is found for one reading settles many
        others. So the hardest come first.
        """
        solver = self._solver
        directions = self.surface.directions(readings)
        distances = targets - self.values(readings)
        verdicts = (self.is_free(readings) & ~np.isposinf(targets)).astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            hardness = (distances - solver.known_highest(directions)) / solver.radii(directions)
        waiting = np.argsort(-hardness, kind="stable")
        waiting = waiting[verdicts[waiting] == 0]
        while len(waiting):
            batch, waiting = np.split(waiting, [self._batch])
            pushed = solver.push(
                directions[batch], distances[batch], enough=solver.limit, hopeless=solver.limit
            )
            is_inside = pushed.losses <= solver.limit
            verdicts[batch] = np.where(np.isnan(pushed.losses), np.nan, is_inside)
            rises = pushed.points[is_inside] @ directions[waiting].T
            is_reached = (rises >= distances[waiting]).any(axis=0)
            verdicts[waiting[is_reached]] = 1
            waiting = waiting[~is_reached]
        return verdicts

    def is_free(self, readings: np.ndarray) -> np.ndarray:
        """Return whether each reading can change while no validation row's score does."""
        return np.asarray(self.surface.free_changes(readings).any(axis=(1, 2)))

    def _to_the_limit(self, readings: np.ndarray, cap: float) -> Pushed:
        solver = self._solver
        directions = self.surface.directions(readings)
        farthest = solver.known_highest(directions) + _FARTHEST * solver.radii(directions)
        targets = np.minimum(farthest, cap - self.values(readings))
        return solver.push(directions, targets, stops_at_limit=True)

    def _followed(self, aim: OddsAim) -> np.ndarray:
        """Return the log-odds at which each of the aim's problems meets the limit."""
        out_of_reach = np.full(len(aim.directions), np.finfo(float).max)
        pushed = self._solver.push(aim.directions[:, 0], out_of_reach, stops_at_limit=True, aim=aim)
        return np.where(np.isnan(pushed.losses), np.nan, aim.log_odds(pushed.points))

    def _batches(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(numbers), self._batch):
            yield numbers[start : start + self._batch]
