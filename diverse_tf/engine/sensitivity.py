"""Layerwise ΔTVD (Eq. 12): how much of the members' disagreement each site accounts for."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from diverse_tf.engine.evaluation import Engine
from diverse_tf.engine.rows import Rows
from diverse_tf.sets.members import Advance


def layerwise_sensitivity(
    engine: Engine, rows: Rows, members: Iterable[np.ndarray], advance: Advance
) -> pd.DataFrame:
    """A row per site, averaged over `members`, which are modulations.

    A positive `delta_tvd` means that switching the site off brings members closer to the
    reference. `delta_disagreement` is the same for hard decisions (Eq. 5).
    """
    network = engine.network
    tvd, disagreement = [], []
    for modulation in members:
        one_off = [network.without(modulation, name) for name in network.channels]
        scores = engine.score(rows, np.stack([modulation, *one_off]))
        tvd.append(scores.tvd[0] - scores.tvd[1:])  # Eq. 12
        disagreement.append(scores.disagreement[0] - scores.disagreement[1:])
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
