"""Spend a budget that is counted in full trainings. docs/measured.md has the measurements."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from diverse_tf.errors import DiverseError, caveat
from diverse_tf.models.retrainer import LEAST_FULL_RUNS

MOST_UNASKED = 32

_LEAST_FRESH_SHARE = 0.25
_CONTINUATIONS = 8
_MOST_SECONDS_UNASKED = 300


class Allowance(NamedTuple):
    """Limits the refits to a time and to a number, where the user does not say how many."""

    seconds: float
    most_runs: int

    def runs(self, run_seconds: float) -> int:
        """Return how many refits to make, if each takes so long."""
        affordable = int(self.seconds // max(run_seconds, 1e-3))
        return max(min(affordable, self.most_runs), LEAST_FULL_RUNS)

    def check(self, run_seconds: float) -> None:
        """Refuse if even the fewest refits would take too long to start unasked."""
        least_seconds = LEAST_FULL_RUNS * run_seconds
        if least_seconds > max(self.seconds, _MOST_SECONDS_UNASKED):
            raise DiverseError(
                f"{LEAST_FULL_RUNS} retrainings of this model are about {least_seconds / 60:,.0f} "
                f"minutes of arithmetic on two cores. To spend that, pass --retrainings "
                f"{LEAST_FULL_RUNS} (retrainings={LEAST_FULL_RUNS})."
            )


@dataclass(frozen=True)
class Budget:
    """A budget buys `runs` that each take a `share` of the steps.

    `continued` runs start from the model's weights.
    """

    runs: int
    share: float = 1.0
    continued: bool = False

    @classmethod
    def of(cls, retrainings: float) -> "Budget":
        """Spend `retrainings` on full runs if enough fit, else on short or continued ones."""
        if retrainings >= LEAST_FULL_RUNS:
            return cls(math.floor(retrainings))
        runs = min(math.floor(retrainings / _LEAST_FRESH_SHARE), LEAST_FULL_RUNS)
        if runs > 1:
            return cls(runs, retrainings / runs)
        return cls(_CONTINUATIONS, retrainings / _CONTINUATIONS, continued=True)

    def note_shortening(self) -> None:
        """Issue a caveat if the runs are shorter than a full training."""
        if self.share == 1:
            return
        start = "from fresh weights"
        bias = "The churn is then less sure than its interval shows"
        if self.continued:
            start = "onward from your model"
            bias = "The churn may then be off by half"
        caveat(
            "shortened_runs",
            f"The budget allows fewer than {LEAST_FULL_RUNS} full retrainings, so it went to "
            f"{self.runs} runs of {self.share:.1%} of the steps each, {start}, at a higher "
            f"learning rate. {bias}. For full ones, pass --retrainings 8 (retrainings=8).",
        )
