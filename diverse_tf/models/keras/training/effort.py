"""Estimate how long a run of the compiled trainer takes, and schedule a shortened one."""

import numpy as np

from diverse_tf.models.keras.engine.plan import RowCost
from diverse_tf.models.retrainer import Training

# What a row costs in forward passes, and what a step costs besides its rows.
_PASSES = {"xla": 1.5, "graph": 3.5}
_CALL_SECONDS = {"xla": 2e-5, "graph": 6e-4}
_WEIGHT_SECONDS = 1e-9
_CONTINUED_BOOST = 2.0


def schedule(training: Training, full_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's position in the full training, and a factor on the learning rate there.

    A shortened run takes only `training.share` of the `full_steps`. Its factors average 1 / share,
    so that it goes as far as a full one; a run that continues from the user's model has a fixed
    average. They fall linearly to 1, so that it ends at the recipe's own rate and is left with as
    much noise.
    """
    steps = max(round(training.share * full_steps), 1)
    positions = np.arange(steps) * full_steps // steps
    mean_boost = _CONTINUED_BOOST if training.continued else 1 / training.share
    return positions, 1 + 2 * (mean_boost - 1) * (1 - (np.arange(steps) + 0.5) / steps)


def step_seconds(cost: RowCost, weights: int, batch_size: int, xla: bool) -> float:
    """Estimate the seconds of one training step on two cores.

    It counts arithmetic and reads no clock, so that a call is reproducible.
    """
    compiler = "xla" if xla else "graph"
    batch_seconds = _PASSES[compiler] * batch_size * cost.seconds
    return batch_seconds + _CALL_SECONDS[compiler] + _WEIGHT_SECONDS * weights
