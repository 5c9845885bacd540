"""`sites="sensitive"`: the few sites that give the most ΔTVD (Eq. 12) for their arithmetic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.film.sites import SENSITIVE
from diverse_tf.models.knobs import KnobOptions, Knobs
from diverse_tf.models.sited import SitedKnobs
from diverse_tf.models.stand_in import StandIn

_ROWS, _MEMBERS = 96, 16
_SIZE = 0.02  # of each entry of a member's θ
_SHARE_OF_SITES, _FEW = 0.25, (2, 8)
# A candidate's other costs, as a share of the network's. Without them the last site would win.
_OVERHEAD = 0.25


def sensitive_sites(
    knobs_for: Callable[[KnobOptions], SitedKnobs], sites: Any, inputs: Sequence[np.ndarray]
) -> Any:
    """The user's `sites`, unless they ask for the sensitive ones among the others. The network runs
    anew from the first of those, so that one sets the cost."""
    if SENSITIVE not in (sites or ()):
        return sites
    knobs = knobs_for(KnobOptions([name for name in sites if name != SENSITIVE] or None))
    names = list(knobs.channels)
    count = int(np.clip(math.ceil(_SHARE_OF_SITES * len(names)), *_FEW))
    if len(names) <= count:
        return names
    chosen = best_for_their_cost(
        delta_tvd(knobs, inputs), knobs.operations_from_sites(inputs), count
    )
    return [names[place] for place in chosen]


def best_for_their_cost(effects: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    """The places of at most `count` sites."""

    def strongest(first: int) -> np.ndarray:
        return np.sort(first + np.argsort(-effects[first:], kind="stable")[:count])

    def worth(chosen: np.ndarray) -> float:
        return effects[chosen].sum() / (costs[chosen].max() / costs.max() + _OVERHEAD)

    return max(map(strongest, range(len(effects))), key=worth)


def delta_tvd(knobs: SitedKnobs, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """For each site, over random members. Slopes give that of all sites at once."""
    chosen = evenly_spaced(len(inputs[0]), _ROWS)
    few = [array[chosen] for array in inputs]
    knobs = knobs.planned([few], 1, "graph")
    scorer: Knobs = knobs
    rows = knobs.load(few, None, "val")
    if knobs.has_slopes():
        stand_in = StandIn(knobs, knobs.chunk_rows)
        lines = stand_in.lines(rows, np.arange(len(rows)))
        scorer, rows = stand_in, stand_in.load(lines, None, "val")
    # In opposite pairs, so that a site's effect does not cancel that of the others by chance.
    steps = np.random.default_rng(0).normal(0, _SIZE, (_MEMBERS // 2, *knobs.identity.shape))
    members = knobs.identity + steps.astype(np.float32)
    whole, effects = scorer.score(rows, members).tvd.mean(), []
    for part in knobs.channels.values():
        without = knobs.without(members, part)
        opposite = scorer.score(rows, 2 * without - members).tvd.mean()
        effects.append((whole + opposite) / 2 - scorer.score(rows, without).tvd.mean())
    return np.nan_to_num(effects)
