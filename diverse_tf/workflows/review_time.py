"""Share out a review's minutes by arithmetic and not by a clock, so that a seed repeats.

Only if the user names the minutes does the time of a first refit set the number of refits.
The seconds here are those of a nominal machine. `announcement.py` converts them for the user.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.models.knobs import Knobs
from diverse_tf.retraining.budget import FEW_REFITS, Allowance
from diverse_tf.search.base import Search
from diverse_tf.search.guide import most_rows, surrogate_for
from diverse_tf.search.steering import effort_for
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.reasons import seconds_of_reasons

_MIN_CANDIDATES = 32
_COSTLY_PASS = 0.5  # seconds over the training rows, where a fit takes several
_MAX_GROWTH = 6  # of the usual sizes, however many minutes there are
_START_SECONDS = 10.0  # imports and reading
_OVERHEAD_SECONDS = _START_SECONDS + 5.0  # with compiling, the ensemble and writing
_STEP_SECONDS = 2e-3  # one step of steering
_WHITENING_SECONDS = 2.5e-8  # in one step, for one knob
_GUARD_SECONDS = 1.5e-7  # the guards, for one score
_PASSES_TO_THE_EDGE = 3.5
_PASSES_PER_GRADIENT = 4
_GOAL_SECONDS = 2.5  # a goal's own overhead
_CANDIDATES_PER_GOAL = 10  # what a goal costs, in candidates of the search


@dataclass(frozen=True)
class Timetable:
    """A timetable estimates a review's seconds: `fixed`, plus `candidate` per candidate.

    `train_pass` are those of one pass of the model over the training rows.
    """

    requested_minutes: float | None
    fixed: float = _OVERHEAD_SECONDS
    candidate: float = 0.0
    train_pass: float = 0.0

    @classmethod
    def of(cls, requested_minutes: float | None, knobs: Knobs, data: Data, goals: int) -> Self:
        """Estimate the times from the model's cost per row, the splits and the number of goals.

        `knobs` are the parameters that the search varies. A candidate costs some gradient steps of
        steering, a few passes over the validation rows to find the edge of the set, and one pass
        over the test rows.
        """
        train, val, test = (len(data.splits[name]) for name in ("train", "val", "test"))
        cost = steering_cost = knobs.cost(data.splits["val"].inputs)
        jacobian_seconds = 0.0
        # A costly model is steered by its linear surrogate, whose Jacobian is computed once.
        if surrogate := surrogate_for(knobs, cost):
            steering_cost = surrogate.cost(())
            jacobian_rows = min(most_rows(surrogate), train) * surrogate.moving_count
            jacobian_seconds = _PASSES_PER_GRADIENT * jacobian_rows * cost.seconds
        effort = effort_for(steering_cost)
        edge_rows = _PASSES_TO_THE_EDGE * val
        step_rows = _PASSES_PER_GRADIENT * (effort.aimed_rows + effort.anchor_rows)
        step_seconds = step_rows * steering_cost.seconds + _STEP_SECONDS / effort.members
        step_seconds += _WHITENING_SECONDS * knobs.identity.size
        candidate_seconds = effort.steps * step_seconds
        candidate_seconds += (edge_rows + test) * (cost.seconds + _GUARD_SECONDS * knobs.task.width)
        # The front is the part of the model that no knob affects, so it runs only in the set-up.
        row_seconds = cost.seconds + cost.front_seconds
        setup_seconds = (train + val + test) * row_seconds + jacobian_seconds
        goal_seconds = _GOAL_SECONDS + setup_seconds + _CANDIDATES_PER_GOAL * candidate_seconds
        reasons_seconds = seconds_of_reasons(data, cost, cls(requested_minutes).minutes)
        return cls(
            requested_minutes,
            _OVERHEAD_SECONDS + setup_seconds + goals * goal_seconds + reasons_seconds,
            candidate_seconds,
            train * row_seconds,
        )

    @property
    def minutes(self) -> float:
        """The time to aim at."""
        return self.requested_minutes or 1

    def allow(self, usual: Allowance) -> Allowance:
        """Allow the refits at most half of the time left, and more of them for more minutes."""
        seconds = min(usual.seconds * max(self.minutes, 1), self._seconds_left / 2)
        if self.requested_minutes is not None:
            return Allowance(seconds, int(usual.most_runs * self._growth), goes_by_the_clock=True)
        return Allowance(seconds, FEW_REFITS if self.train_pass > _COSTLY_PASS else usual.most_runs)

    def candidates(self, forecast: ForecastStep | None) -> int:
        """Return how many candidates fit in the time that the forecast leaves, within bounds."""
        affordable = (self._seconds_left - _forecast_seconds(forecast)) / max(self.candidate, 1e-6)
        return int(np.clip(affordable, _MIN_CANDIDATES, Search.candidates * self._growth))

    def planned(self, candidates: int, forecast: ForecastStep | None) -> dict[str, Any]:
        """Return the planned time and sizes.

        `retrainings` is None where the time of the first one decides their number.
        """
        seconds = self.fixed + candidates * self.candidate + _forecast_seconds(forecast)
        runs = forecast.budget.runs if forecast else 0
        sizes = {
            "candidates": candidates,
            "retrainings": None if forecast and forecast.is_timed else runs,
        }
        return {"minutes": self.minutes, "seconds": round(seconds), **sizes}

    def seconds_besides_refits(self, candidates: int) -> float:
        """Return the time of all that is left to do once the review is planned, except refits."""
        return self.fixed - _START_SECONDS + candidates * self.candidate

    @property
    def _seconds_left(self) -> float:
        return max(60 * self.minutes - self.fixed, 0)

    @property
    def _growth(self) -> float:
        return min(max(self.minutes, 1), _MAX_GROWTH)


def _forecast_seconds(forecast: ForecastStep | None) -> float:
    """Estimate the forecast's seconds, or take its whole allowance if a refit's time is unknown."""
    if forecast is None:
        return 0.0
    budget = forecast.budget
    run_seconds = forecast.retrainer.run_seconds()
    if run_seconds is None:
        return forecast.allowance.seconds
    return budget.runs * budget.share * run_seconds
