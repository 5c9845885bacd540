"""Layerwise ΔTVD (Eq. 12): how much of the members' disagreement each site accounts for."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.plan import measure_row
from diverse_tf.models.keras.engine.stages import Stages
from diverse_tf.models.members import Advance
from diverse_tf.models.rows import Rows
from diverse_tf.tasks.task import differing

# Stages are traced apart from the kernel, and hold all of a member's predictions at once.
_LEAST_OPERATIONS = 2e11
_MOST_FLOATS = 2**26


def layerwise_sensitivity(
    engine: Engine, rows: Rows, members: Iterable[np.ndarray], count: int, advance: Advance
) -> pd.DataFrame:
    """A row per site, averaged over `members`, which are `count` modulations.

    A positive `delta_tvd` means that switching the site off brings members closer to the
    reference. `delta_disagreement` is the same for hard decisions (Eq. 5).
    """
    network, moved = engine.network, _mover(engine, rows, count)
    tvd, disagreement = [], []
    for modulation in members:
        soft, hard = moved(modulation)
        tvd.append(soft[0] - soft[1:])  # Eq. 12
        disagreement.append(hard[0] - hard[1:])
        advance(1)
    return pd.DataFrame(
        {
            "site": [site.name for site in network.sites],
            "layer": list(network.site_layers.values()),
            "kind": [site.kind for site in network.sites],
            "delta_tvd": np.mean(tvd, axis=0),
            "delta_tvd_std": np.std(tvd, axis=0),
            "delta_disagreement": np.mean(disagreement, axis=0),
        }
    )


def _mover(engine: Engine, rows: Rows, members: int) -> Callable[[np.ndarray], np.ndarray]:
    """It gives the TVD and the disagreement of a member, and then with each site off."""
    network, task, passes = engine.network, engine.task, 1 + len(engine.network.sites)

    def from_the_start(modulation: np.ndarray) -> np.ndarray:
        one_off = [network.without(modulation, name) for name in network.channels]
        scores = engine.score(rows, np.stack([modulation, *one_off]))
        return np.array([scores.tvd, scores.disagreement])

    work = measure_row(network, rows.inputs).operations * len(rows) * passes * members
    if work < _LEAST_OPERATIONS or passes * rows.reference.size > _MOST_FLOATS:
        return from_the_start
    stages, before = Stages(engine), task.decide(rows.reference)

    def from_each_site(modulation: np.ndarray) -> np.ndarray:
        by_row = [
            (task.distances(own, rows.reference, np), differing(task.decide(own), before))
            for own in stages.without_each_site(rows, modulation)
        ]
        return np.mean(by_row, axis=2, dtype=float).T

    return from_each_site
