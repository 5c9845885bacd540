"""How long a run of the compiled trainer takes, and how it shortens one."""

import numpy as np

from diverse_tf.models.keras.engine.plan import RowCost
from diverse_tf.models.retrainer import Training

# What a row costs in plain passes, and what a step costs besides its rows.
_PASSES = {"xla": 1.5, "graph": 3.5}
_CALL_SECONDS = {"xla": 2e-5, "graph": 6e-4}
_WEIGHT_SECONDS = 1e-9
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


def step_seconds(cost: RowCost, weights: int, batch_size: int, xla: bool) -> float:
    """Of training on two cores, by the arithmetic and not by a clock, so that a call repeats."""
    compiler = "xla" if xla else "graph"
    rows = _PASSES[compiler] * batch_size * cost.seconds
    return rows + _CALL_SECONDS[compiler] + _WEIGHT_SECONDS * weights
