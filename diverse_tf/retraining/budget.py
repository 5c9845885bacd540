"""How a budget, counted in full trainings, is spent. docs/measured.md has the measurements."""

import math
from dataclasses import dataclass

from diverse_tf.errors import caveat
from diverse_tf.models.retrainer import LEAST_FULL_RUNS

_LEAST_FRESH_SHARE = 0.25
_CONTINUATIONS = 8


@dataclass(frozen=True)
class Budget:
    """`runs` that each take this `share` of the steps. `continued` ones start from the model."""

    runs: int
    share: float = 1.0
    continued: bool = False

    @classmethod
    def of(cls, retrainings: float) -> "Budget":
        if retrainings >= LEAST_FULL_RUNS:
            return cls(math.floor(retrainings))
        if (runs := min(math.floor(retrainings / _LEAST_FRESH_SHARE), LEAST_FULL_RUNS)) > 1:
            return cls(runs, retrainings / runs)
        return cls(_CONTINUATIONS, retrainings / _CONTINUATIONS, continued=True)

    def note_shortening(self) -> None:
        if self.share == 1:
            return
        start, bias = "from fresh weights", "The churn is then less sure than its interval shows"
        if self.continued:
            start, bias = "onward from your model", "The churn may then be off by half"
        caveat(
            "shortened_runs",
            f"The budget allows fewer than {LEAST_FULL_RUNS} full retrainings, so it went to "
            f"{self.runs} runs of {self.share:.1%} of the steps each, {start}, at a higher "
            f"learning rate. {bias}. For full ones, pass --retrainings 8 (retrainings=8).",
        )
