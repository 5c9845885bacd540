"""How a budget, counted in full trainings, is spent. docs/forecasting.md has the measurements."""

import math
from dataclasses import dataclass

import numpy as np

from diverse_tf.errors import DiverseError, caveat, check_number
from diverse_tf.models.keras.engine.plan import RowCost

MAX_RETRAININGS = 1000

_MOST_UNASKED = 32
_LEAST_FULL_RUNS = 4
_LEAST_FRESH_SHARE = 0.25
_CONTINUATIONS = 8
_CONTINUED_BOOST = 2.0
# About half a minute of two cores, and what a step costs besides its arithmetic.
_OPERATIONS = 1e12
_STEP_OPERATIONS = {"xla": 2e6, "graph": 3e7}
_OPERATIONS_PER_WEIGHT = 30
_MOST_OVERRUN = 10  # of that half minute, unasked


@dataclass(frozen=True)
class Budget:
    """`runs` that each take this `share` of the steps. `continued` ones start from the model."""

    runs: int
    share: float = 1.0
    continued: bool = False

    @classmethod
    def of(cls, retrainings: float) -> "Budget":
        retrainings = check_number("retrainings", retrainings, 1e-6, MAX_RETRAININGS)
        if retrainings >= _LEAST_FULL_RUNS:
            return cls(math.floor(retrainings))
        if (runs := min(math.floor(retrainings / _LEAST_FRESH_SHARE), _LEAST_FULL_RUNS)) > 1:
            return cls(runs, retrainings / runs)
        return cls(_CONTINUATIONS, retrainings / _CONTINUATIONS, continued=True)

    def schedule(self, full_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """For each step of a run: its place in the full training, and a factor on the rate there.

        A shortened run goes as far as a full one, and ends at the recipe's own rate, so that it is
        left with as much noise.
        """
        steps = max(round(self.share * full_steps), 1)
        places = np.arange(steps) * full_steps // steps
        mean = _CONTINUED_BOOST if self.continued else 1 / self.share
        return places, 1 + 2 * (mean - 1) * (1 - (np.arange(steps) + 0.5) / steps)

    def note_shortening(self) -> None:
        if self.share == 1:
            return
        start, bias = "from fresh weights", "The churn is then less sure than its interval shows"
        if self.continued:
            start, bias = "onward from your model", "The churn may then be off by half"
        caveat(
            "shortened_runs",
            f"The budget allows fewer than {_LEAST_FULL_RUNS} full retrainings, so it went to "
            f"{self.runs} runs of {self.share:.1%} of the steps each, {start}, at a higher "
            f"learning rate. {bias}. For full ones, pass --retrainings 8 (retrainings=8).",
        )


def usual_retrainings(cost: RowCost, weights: int, batch_size: int, steps: int, xla: bool) -> float:
    """Full ones, by the arithmetic and not by a clock, so that a call repeats."""
    overhead = _STEP_OPERATIONS["xla" if xla else "graph"] + _OPERATIONS_PER_WEIGHT * weights
    count = _OPERATIONS / (steps * (3 * cost.operations * batch_size + overhead))
    if count * _MOST_OVERRUN < _LEAST_FULL_RUNS:
        raise DiverseError(
            f"{_LEAST_FULL_RUNS} retrainings of this model are about "
            f"{_LEAST_FULL_RUNS / count / 2:,.0f} minutes of arithmetic on two cores. To spend "
            f"that, pass --retrainings {_LEAST_FULL_RUNS} (retrainings={_LEAST_FULL_RUNS})."
        )
    return min(max(math.floor(count), _LEAST_FULL_RUNS), _MOST_UNASKED)
