"""Spend a budget that is counted in full trainings. docs/measured.md has the measurements."""

import math
from dataclasses import dataclass

from diverse_tf.errors import caveat
from diverse_tf.models.retrainer import LEAST_FULL_RUNS

_LEAST_FRESH_SHARE = 0.25
_CONTINUATIONS = 8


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
