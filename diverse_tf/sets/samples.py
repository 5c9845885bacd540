"""The table with a line per test row, for each kind of task."""

from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.files.spill import each
from diverse_tf.sets import metrics
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.predictions import Predictions
from diverse_tf.tasks import Classification, Regression
from diverse_tf.tasks.top_k import ranks

ByName = dict[str, Any]


def nullable(indices: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(indices.astype(np.int64), mask=indices < 0)


def samples_of(found: Predictions, by_label: list[pd.DataFrame], is_measured: bool) -> pd.DataFrame:
    """`by_label` has this table for each of several labels."""
    own = _of_several_labels(found, by_label) if by_label else _BY_KIND[found.task.kind](found)
    columns = {"row": np.arange(len(found.reference)), **own}
    table = pd.DataFrame(columns | _ranks(found))
    if not is_measured:
        table[table.filter(regex="^(disagreement|vpr|capacity_bits|prediction_range)").columns] = (
            np.nan
        )
    return table


def _of_classes(found: Predictions) -> ByName:
    decisions, flips = found.reference_decisions, _flips(found)
    rows, labels = np.arange(len(decisions)), decisions if found.labels is None else found.labels
    return {
        "label": nullable(np.full(len(rows), -1) if found.labels is None else labels),
        "reference_class": decisions,
        "reference_probability": found.reference[rows, decisions].astype(float),
        "score": found.reference[rows, 1 if found.task.is_binary else decisions].astype(float),
        "disagreement": flips.pop("disagreement"),
        "vpr": metrics.viable_prediction_range(found.probabilities, labels),
        "capacity_bits": metrics.rashomon_capacity(found.probabilities),
        **flips,
    }


def _of_a_quantity(found: Predictions) -> ByName:
    lowest, highest = np.full((2, len(found.reference)), np.nan)
    for values in each(found.predictions):
        lowest, highest = np.fmin(lowest, values), np.fmax(highest, values)
    columns = {
        "label": np.nan if found.labels is None else found.labels,
        "reference_prediction": found.reference,
        "lowest": lowest,
        "highest": highest,
        "prediction_range": highest - lowest,
    }
    if found.task.decides:
        columns |= {"reference_class": found.reference_decisions, **_flips(found)}
    return columns


def _of_several_labels(found: Predictions, tables: list[pd.DataFrame]) -> ByName:
    """A row is contested if any label is. Its VPR and capacity are the means over the labels."""
    means = {name: np.mean([t[name] for t in tables], axis=0) for name in ("vpr", "capacity_bits")}
    flips = _flips(found)
    columns = {"disagreement": flips.pop("disagreement"), **means, **flips}
    for label, table in enumerate(tables):
        own = table.drop(columns=["row", "flipping_member", "flipped_to"])
        columns |= own.add_suffix(f"_{label}").to_dict("series")
    return columns


def _flips(found: Predictions) -> ByName:
    """Of the members that flip a row, the firmest is named: its flip survives an export."""
    dissent, count = Dissent(before := found.reference_decisions), len(found.reference)
    flipper, flipped_to, firmest = (
        np.full(count, -1),
        np.full(before.shape, -1),
        np.full(count, -1.0),
    )
    members = zip(each(found.predictions), found.member_decisions(), strict=True)
    for index, (member, choice) in enumerate(members):
        rows = np.flatnonzero(dissent.add(choice))
        margin = found.task.firmness(member, rows, before)
        firmer = rows[is_firmer := margin > firmest[rows]]
        flipper[firmer], flipped_to[firmer] = index, choice[firmer]
        firmest[firmer] = margin[is_firmer]
    columns = {
        "disagreement": dissent.against / max(len(found), 1),
        "flipping_member": nullable(flipper),
    }
    if before.ndim > 1:
        return columns
    votes = 2 * found.votes()
    votes[np.arange(count), before] += 1  # the reference settles a tie
    return columns | {"flipped_to": nullable(flipped_to), "majority_class": votes.argmax(axis=1)}


def _ranks(found: Predictions) -> ByName:
    """Under top k. The best and the worst are over the reference and the members."""
    if found.task.top_share is None:
        return {}
    best = worst = own = ranks(found.task.ranking_scores(found.reference))
    for member in each(found.predictions):
        places = ranks(found.task.ranking_scores(member))
        best, worst = np.minimum(best, places), np.maximum(worst, places)
    return {"rank": own, "best_rank": best, "worst_rank": worst}


_BY_KIND = {
    Classification.kind: _of_classes,
    Regression.kind: _of_a_quantity,
}
