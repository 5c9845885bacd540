"""The table with a line per test row, for each kind of task."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from diverse_tf.sets import metrics
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.spill import each
from diverse_tf.tasks import Classification, Regression

if TYPE_CHECKING:
    from diverse_tf.sets.rashomon_set import RashomonSet


def nullable(indices: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(indices.astype(np.int64), mask=indices < 0)


def _of_classifiers(found: "RashomonSet") -> pd.DataFrame:
    dissent = Dissent(decisions := found.decide(found.reference))
    rows = np.arange(len(decisions))
    labels = decisions if found.labels is None else found.labels
    flipper, flipped_to = _firmest_flips(found, dissent)
    votes = 2 * found.votes()
    votes[rows, decisions] += 1  # the reference settles a tie
    table = pd.DataFrame(
        {
            "row": rows,
            "label": nullable(np.full(len(rows), -1) if found.labels is None else labels),
            "reference_class": decisions,
            "reference_probability": found.reference[rows, decisions].astype(float),
            "disagreement": dissent.against / max(len(found), 1),
            "vpr": metrics.viable_prediction_range(found.probabilities, labels),
            "capacity_bits": metrics.rashomon_capacity(found.probabilities),
            "flipping_member": nullable(flipper),
            "flipped_to": nullable(flipped_to),
            "majority_class": votes.argmax(axis=1),
        }
    )
    if not len(found):
        table[["disagreement", "vpr", "capacity_bits"]] = np.nan
    return table


def _firmest_flips(found: "RashomonSet", dissent: Dissent) -> tuple[np.ndarray, np.ndarray]:
    """Per row, the member that flips it most firmly and its class. Each is added to `dissent`.

    The firmest flip is the one that survives rounding when the member is exported.
    """
    weights, count = found._classification.class_weights, len(dissent.reference)
    flipper, flipped_to = np.full((2, count), -1)
    firmest = np.full(count, -1.0)
    members = zip(each(found.probabilities), found._decisions(), strict=True)
    for index, (member, choice) in enumerate(members):
        rows = np.flatnonzero(dissent.add(choice))
        weighted, own = member[rows] * weights, np.arange(len(rows))
        margin = weighted[own, choice[rows]] - weighted[own, dissent.reference[rows]]
        firmer = rows[is_firmer := margin > firmest[rows]]
        flipper[firmer], flipped_to[firmer] = index, choice[firmer]
        firmest[firmer] = margin[is_firmer]
    return flipper, flipped_to


def _of_regressors(found: "RashomonSet") -> pd.DataFrame:
    values = pd.DataFrame(found.predictions)
    columns = {
        "row": np.arange(len(found.reference)),
        "label": np.nan if found.labels is None else found.labels,
        "reference_prediction": found.reference,
        "lowest": values.min(),
        "highest": values.max(),
        "prediction_range": values.max() - values.min(),
    }
    return pd.DataFrame(columns)


SAMPLES = {Classification.kind: _of_classifiers, Regression.kind: _of_regressors}
