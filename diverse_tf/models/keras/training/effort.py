"""How many runs the compiled trainer makes unasked, and how it shortens one."""

import math

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.keras.engine.plan import RowCost
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, MOST_UNASKED, Training

# About half a minute of two cores, and what a step costs besides its arithmetic.
_OPERATIONS = 1e12
_STEP_OPERATIONS = {"xla": 2e6, "graph": 3e7}
_OPERATIONS_PER_WEIGHT = 30
_MOST_OVERRUN = 10  # of that half minute, unasked
_CONTINUED_BOOST = 2.0


def schedule(how: Training, full_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """For each step of a run: its place in the full training, and a factor on the rate there.

    A shortened run goes as far as a full one, and ends at the recipe's own rate, so that it is
    left with as much noise.
    """
    steps = max(round(how.share * full_steps), 1)
    places = np.arange(steps) * full_steps // steps
    mean = _CONTINUED_BOOST if how.continued else 1 / how.share
    return places, 1 + 2 * (mean - 1) * (1 - (np.arange(steps) + 0.5) / steps)


def usual_retrainings(cost: RowCost, weights: int, batch_size: int, steps: int, xla: bool) -> float:
    """Full ones, by the arithmetic and not by a clock, so that a call repeats."""
    overhead = _STEP_OPERATIONS["xla" if xla else "graph"] + _OPERATIONS_PER_WEIGHT * weights
    count = _OPERATIONS / (steps * (3 * cost.operations * batch_size + overhead))
    if count * _MOST_OVERRUN < LEAST_FULL_RUNS:
        raise DiverseError(
            f"{LEAST_FULL_RUNS} retrainings of this model are about "
            f"{LEAST_FULL_RUNS / count / 2:,.0f} minutes of arithmetic on two cores. To spend "
            f"that, pass --retrainings {LEAST_FULL_RUNS} (retrainings={LEAST_FULL_RUNS})."
        )
    return min(max(math.floor(count), LEAST_FULL_RUNS), MOST_UNASKED)
