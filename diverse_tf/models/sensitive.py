"""`sites="sensitive"` picks the few sites that give the most ΔTVD (Eq. 12) for their cost."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.film.sites import SENSITIVE
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.sited import SitedKnobs
from diverse_tf.models.speedups import planned
from diverse_tf.models.surrogate import LinearSurrogate

_ROWS = 96
_MEMBERS = 16
_THETA_STD = 0.02  # of each entry of a member's θ
_SHARE_OF_SITES = 0.25
_SITE_COUNT_RANGE = (2, 8)  # the fewest and the most sites to choose
# A candidate's other costs, as a share of the network's. Without them the last site would win.
_OVERHEAD = 0.25


def sensitive_sites(
    knobs_for: Callable[[KnobOptions], SitedKnobs], sites: Any, inputs: Sequence[np.ndarray]
) -> Any:
    """Return the user's `sites`, or the most sensitive of them if they include "sensitive".

    That word alone chooses among the default sites. The network runs anew from the first chosen
    site, so that one sets the cost.

    `knobs_for` makes the model's knobs for some sites, and `inputs` are the rows to measure them
    on.
    """
    if SENSITIVE not in (sites or ()):
        return sites
    knobs = knobs_for(KnobOptions([name for name in sites if name != SENSITIVE] or None))
    names = list(knobs.channels)
    count = int(np.clip(math.ceil(_SHARE_OF_SITES * len(names)), *_SITE_COUNT_RANGE))
    if len(names) <= count:
        return names
    chosen = best_for_their_cost(
        delta_tvd(knobs, inputs), knobs.operations_from_sites(inputs), count
    )
    return [names[index] for index in chosen]


def best_for_their_cost(effects: np.ndarray, costs: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of at most `count` sites with the most total effect for their cost.

    The sites are in the network's order, and `costs` are those of running it from each. Each site
    is tried as the earliest allowed, with the strongest from there on, and a set costs its dearest
    site.
    """

    def strongest(first: int) -> np.ndarray:
        return np.sort(first + np.argsort(-effects[first:], kind="stable")[:count])

    def worth(indices: np.ndarray) -> float:
        return effects[indices].sum() / (costs[indices].max() / costs.max() + _OVERHEAD)

    return max(map(strongest, range(len(effects))), key=worth)


def delta_tvd(knobs: SitedKnobs, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return each site's ΔTVD: how much less random members differ from the model with it off.

    TVD is the total variation distance between their predictions, on a sample of `inputs`. If the
    model has gradients, one linear surrogate serves for all the sites.
    """
    chosen = evenly_spaced(len(inputs[0]), _ROWS)
    sample = Split(tuple(array[chosen] for array in inputs), None)
    knobs = planned(knobs, [sample.inputs], 1, "graph")
    evaluator = knobs.evaluator
    rows = evaluator.load(sample, "val")
    if knobs.has_gradients():
        surrogate = LinearSurrogate(knobs, evaluator.chunk_rows)
        linearised = surrogate.linearise(rows, np.arange(len(rows)))
        evaluator = surrogate.evaluator
        rows = evaluator.load(Split(linearised, None), "val")
    # In opposite pairs, so that a site's effect does not cancel that of the others by chance.
    steps = np.random.default_rng(0).normal(0, _THETA_STD, (_MEMBERS // 2, *knobs.identity.shape))
    members = knobs.identity + steps.astype(np.float32)
    full_tvd = evaluator.score(rows, members).tvd.mean()
    effects = []
    for part in knobs.channels.values():
        without = knobs.without(members, part)
        # The same members, with this site's θ negated.
        opposite_tvd = evaluator.score(rows, 2 * without - members).tvd.mean()
        effects.append((full_tvd + opposite_tvd) / 2 - evaluator.score(rows, without).tvd.mean())
    return np.nan_to_num(effects)
