"""How a review spends its minutes. It goes by arithmetic and not by a clock, so a seed repeats."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.retrainer import MOST_UNASKED, Retrainer
from diverse_tf.search.base import Search
from diverse_tf.search.guide import most_rows, stand_in_for
from diverse_tf.search.steering import effort_for
from diverse_tf.workflows.forecast import Retrained
from diverse_tf.workflows.results.explained_rows import seconds_of_reasons

_LEAST_CANDIDATES = 32
_MOST_GROWTH = 6  # of the usual sizes, however many minutes there are
# Seconds: imports, compiling, the ensemble and writing; a step of steering; the guards for a score.
_OVERHEAD, _STEP, _GUARDS = 15.0, 2e-3, 1.5e-7
_PASSES_TO_THE_EDGE = 3.5
_PASSES_IN_A_SLOPE = 4
# A goal's own overhead, and what it costs in candidates of the search.
_GOAL, _CANDIDATES_IN_A_GOAL = 2.5, 10


@dataclass(frozen=True)
class Timetable:
    """The seconds that do not depend on the sizes, and those of a candidate of the search."""

    minutes: float
    fixed: float = _OVERHEAD
    candidate: float = 0.0

    @classmethod
    def of(cls, minutes: float, knobs: Knobs, data: Data, goals: int) -> Self:
        train, val, test = (len(data.splits[name]) for name in ("train", "val", "test"))
        cost = steered = knobs.cost(data.splits["val"].inputs)
        slopes = 0.0
        if stand_in := stand_in_for(knobs, cost):
            steered = stand_in.cost(())
            lines = min(most_rows(stand_in), train) * stand_in.ways
            slopes = _PASSES_IN_A_SLOPE * lines * cost.seconds
        effort, edge = effort_for(steered), _PASSES_TO_THE_EDGE * val
        rows = _PASSES_IN_A_SLOPE * (effort.aimed_rows + effort.anchor_rows)
        candidate = effort.steps * (rows * steered.seconds + _STEP / effort.members)
        candidate += (edge + test) * (cost.seconds + _GUARDS * knobs.task.width)
        setup = (train + val + test) * (cost.seconds + cost.front_seconds) + slopes
        goal = _GOAL + setup + _CANDIDATES_IN_A_GOAL * candidate
        reasons = seconds_of_reasons(data, cost, minutes)
        return cls(minutes, _OVERHEAD + setup + goals * goal + reasons, candidate)

    def allow(self, retrainer: Retrainer) -> None:
        """Half of what is left."""
        retrainer.seconds = min(retrainer.seconds * max(self.minutes, 1), self._left / 2)
        retrainer.most_runs = int(MOST_UNASKED * self._growth)

    def candidates(self, forecast: Retrained | None) -> int:
        affordable = (self._left - _seconds_of(forecast)) / max(self.candidate, 1e-6)
        return int(np.clip(affordable, _LEAST_CANDIDATES, Search.candidates * self._growth))

    def planned(self, candidates: int, forecast: Retrained | None) -> dict[str, Any]:
        """`retrainings` is None where the time of the first one decides."""
        seconds = self.fixed + candidates * self.candidate + _seconds_of(forecast)
        runs = forecast.retraining.budget.runs if forecast else 0
        own = {
            "candidates": candidates,
            "retrainings": None if forecast and forecast.is_timed else runs,
        }
        return {"minutes": self.minutes, "seconds": round(seconds), **own}

    @property
    def _left(self) -> float:
        return max(60 * self.minutes - self.fixed, 0)

    @property
    def _growth(self) -> float:
        return min(max(self.minutes, 1), _MOST_GROWTH)


def announcement(planned: dict[str, Any], forecast: Retrained | None) -> str:
    seconds, runs = planned["seconds"], planned["retrainings"]
    expected = (
        f"{5 * round(seconds / 5)} seconds" if seconds < 100 else f"{seconds / 60:,.0f} minutes"
    )
    sizes = [f"{planned['candidates']:,} candidates"] * bool(planned["candidates"])
    sizes += [f"{runs} retrainings"] * bool(runs)
    told = f"Expect about {expected} on two cores" + f", for {' and '.join(sizes)}" * bool(sizes)
    if forecast and forecast.retrainer.run_seconds() is None:
        told += ". The training may add to that, since its time is known only after a first run"
    if seconds > 75 * planned["minutes"]:
        return f"{told}. That is over --minutes, but the sizes were asked for or are the least."
    return f"{told}. --minutes (minutes=) changes the sizes."


def _seconds_of(forecast: Retrained | None) -> float:
    if forecast is None:
        return 0.0
    budget, each = forecast.retraining.budget, forecast.retrainer.run_seconds()
    return forecast.retrainer.seconds if each is None else budget.runs * budget.share * each
