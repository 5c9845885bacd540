"""Tell the user how long a review will take, from what is measured on their machine.

Most of the time goes to refits, so those are counted and the first few are timed. The rest has been
sized by arithmetic, which a short probe converts to this machine's seconds.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.models.threads import usable_cores
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.progress import in_words, tell
from diverse_tf.steps.step import Step

_PROBE_VALUES = 2**20
_PROBE_SECONDS = 0.007  # what the probe takes where a second of a `Timetable` is a second
_GAIN_OF_A_CORE = 0.6  # threads wait for Python and for each other, so a further core adds less


@dataclass(eq=False)
class Announcement:
    """Tells a review's sizes at once, and its time as soon as that is known.

    Attributes:
        planned: the sizes and the minutes, from `Timetable.planned`.
        other_seconds: the `Timetable`'s estimate of all the work but refits of an unknown time.
        first_forecast: the step that makes the first refit, if any.
        is_side_by_side: whether the `steps` share the cores.
        opening: any sentence that goes first.
    """

    planned: Mapping[str, Any]
    other_seconds: float
    steps: Sequence[Step[Any]]
    first_forecast: ForecastStep | None
    is_side_by_side: bool = False
    opening: str = ""

    def begin(self, began: float, progress: bool | None) -> None:
        """Speak before the work starts. `began` is the clock at the start of the user's call."""
        self._began = began
        self._progress = progress
        if progress is False:
            return
        self._slowness = _slowness()  # now, while no step competes with the probe
        forecast = self.first_forecast
        run_seconds = forecast.fitter.run_seconds() if forecast else 0.0
        if forecast and run_seconds is None:
            forecast.on_pace = self._on_pace
            expectation = "Its time will be known after the first retrainings."
        else:
            expectation = self._expectation(self._slowness * self._fits() * (run_seconds or 0))
        tell(" ".join(filter(None, [self.opening, self._sizes(), expectation])), progress)

    def _on_pace(self, seconds: float) -> None:
        tell(self._expectation(self._fits() * seconds), self._progress)

    def _fits(self) -> float:
        return sum(step.expected_fits() for step in self.steps)

    def _sizes(self) -> str:
        sizes = []
        if candidates := self.planned["candidates"]:
            sizes.append(f"{candidates:,} candidates")
        if retrainings := self.planned["retrainings"]:
            sizes.append(f"{retrainings:,} retrainings")
        return f"The review will make {' and '.join(sizes)}." if sizes else ""

    def _expectation(self, of_refits: float) -> str:
        of_the_rest = self._slowness * self.other_seconds
        if self.is_side_by_side:
            of_the_rest /= _speed_up()
        seconds = time.perf_counter() - self._began + of_refits + of_the_rest
        message = f"Expect about {in_words(seconds)} in all."
        if seconds <= 1.25 * 60 * self.planned["minutes"]:
            return f"{message} --minutes (minutes=) changes the sizes."
        return f"{message} Fewer --retrainings (retrainings=) and --goals (goals=) would save time."


def _speed_up() -> float:
    return 1 + _GAIN_OF_A_CORE * (min(usable_cores(), 4) - 1)


def _slowness() -> float:
    """Return how many seconds this machine takes for one of a `Timetable`."""
    values = np.random.default_rng(0).random(_PROBE_VALUES)
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        np.log1p(np.exp(values)).cumsum()
        seconds.append(time.perf_counter() - began)
    return min(seconds) / _PROBE_SECONDS
