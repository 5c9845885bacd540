"""Spend a budget that is counted in full trainings."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, caveat
from diverse_tf.models.retrainer import LEAST_FULL_RUNS

MOST_UNASKED = 32
FEW_REFITS = 8

_LEAST_FRESH_SHARE = 0.25
_CONTINUATIONS = 8
_SMALL_TABLE = 100_000  # cells
_LARGE_TABLE = 5_000_000
_MOST_SECONDS_UNASKED = 300


def usual_count(train: Split, is_user_supplied: bool) -> int:
    """Return the default number of refits, for a training whose time is not known ahead.

    It follows from the table's size, so that the same call gives the same result on any machine.
    """
    cells = len(train) * sum(array[:1].size for array in train.as_given.inputs)
    if is_user_supplied or cells > _LARGE_TABLE:  # the user's own training may take any time
        return FEW_REFITS
    return MOST_UNASKED if cells <= _SMALL_TABLE else 2 * FEW_REFITS


class Allowance(NamedTuple):
    """Limits the refits to a time and to a number, where the user does not say how many.

    Only if it `goes_by_the_clock` may a measured time set their number.
    """

    seconds: float
    most_runs: int
    goes_by_the_clock: bool = False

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
        """Spend the cost of `retrainings` full trainings, which may be a fraction.

        It buys full runs if enough of them fit, or else two or more shortened runs from fresh
        weights. Failing that, it buys very short runs that continue from the model's weights.
        """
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
