"""Build a set's table of test rows, for each kind of task."""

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
    """Return the indices as a pandas array in which the negative ones are missing."""
    return pd.arrays.IntegerArray(indices.astype(np.int64), mask=indices < 0)


def samples_of(
    rashomon: Predictions, by_label: list[pd.DataFrame], is_measured: bool
) -> pd.DataFrame:
    """Return the table with a row per test row: the reference's result, and the members' spread.

    For a multi-label task, `by_label` holds this table for each label; otherwise it is empty.
    `is_measured` is false if the set has no model but the reference. The spread is then NaN, not 0.
    """
    if by_label:
        task_columns = _of_several_labels(rashomon, by_label)
    else:
        task_columns = _BY_KIND[rashomon.task.kind](rashomon)
    columns = {"row": np.arange(len(rashomon.reference)), **task_columns}
    table = pd.DataFrame(columns | _ranks(rashomon))
    if not is_measured:
        unmeasured = table.filter(regex="^(disagreement|vpr|capacity_bits|prediction_range)")
        table[unmeasured.columns] = np.nan
    return table


def _of_classes(rashomon: Predictions) -> ByName:
    """Return the table's columns for a classifier with one decision per row.

    `score` is the probability of class 1 of two, or of the decided class among more. Without
    labels, the viable prediction range (`vpr`) is that of the class which the reference decides.
    """
    decisions = rashomon.reference_decisions
    flips = _flips(rashomon)
    rows = np.arange(len(decisions))
    labels = decisions if rashomon.labels is None else rashomon.labels
    return {
        "label": nullable(np.full(len(rows), -1) if rashomon.labels is None else labels),
        "reference_class": decisions,
        "reference_probability": rashomon.reference[rows, decisions].astype(float),
        "score": rashomon.reference[rows, 1 if rashomon.task.is_binary else decisions].astype(
            float
        ),
        "disagreement": flips.pop("disagreement"),
        "vpr": metrics.viable_prediction_range(rashomon.probabilities, labels),
        "capacity_bits": metrics.rashomon_capacity(rashomon.probabilities),
        **flips,
    }


def _of_a_quantity(rashomon: Predictions) -> ByName:
    """Return the table's columns for a regressor: the range of the members' predictions.

    If a threshold or top k makes decisions of those, the columns on flips are added.
    """
    lowest, highest = np.full((2, len(rashomon.reference)), np.nan)
    for values in each(rashomon.predictions):
        lowest, highest = np.fmin(lowest, values), np.fmax(highest, values)
    columns = {
        "label": np.nan if rashomon.labels is None else rashomon.labels,
        "reference_prediction": rashomon.reference,
        "lowest": lowest,
        "highest": highest,
        "prediction_range": highest - lowest,
    }
    if rashomon.task.decides:
        columns |= {"reference_class": rashomon.reference_decisions, **_flips(rashomon)}
    return columns


def _of_several_labels(rashomon: Predictions, tables: list[pd.DataFrame]) -> ByName:
    """Return the table's columns for a multi-label task, from the `tables` of its labels.

    A row is contested if any label is. Its VPR and capacity are the means over the labels. Each
    label's own columns follow, with its number as a suffix.
    """
    means = {
        name: np.mean([table[name] for table in tables], axis=0)
        for name in ("vpr", "capacity_bits")
    }
    flips = _flips(rashomon)
    columns = {"disagreement": flips.pop("disagreement"), **means, **flips}
    for label, table in enumerate(tables):
        label_columns = table.drop(columns=["row", "flipping_member", "flipped_to"])
        columns |= label_columns.add_suffix(f"_{label}").to_dict("series")
    return columns


def _flips(rashomon: Predictions) -> ByName:
    """Return the columns on flips, the decisions in which a member differs from the reference.

    They give the share of the members that flip each row, and one that does. That is the one with
    the widest margin, since its flip survives an export. With one decision per row, they also give
    what it decides, and the majority's decision.
    """
    reference_decisions = rashomon.reference_decisions
    dissent = Dissent(reference_decisions)
    count = len(rashomon.reference)
    flipper = np.full(count, -1)
    flipped_to = np.full(reference_decisions.shape, -1)
    best_margin = np.full(count, -1.0)
    members = zip(each(rashomon.predictions), rashomon.member_decisions(), strict=True)
    for index, (member, decisions) in enumerate(members):
        rows = np.flatnonzero(dissent.add(decisions))
        margin = rashomon.task.firmness(member, rows, reference_decisions)
        is_firmer = margin > best_margin[rows]
        firmer = rows[is_firmer]
        flipper[firmer] = index
        flipped_to[firmer] = decisions[firmer]
        best_margin[firmer] = margin[is_firmer]
    columns = {
        "disagreement": dissent.against / max(len(rashomon), 1),
        "flipping_member": nullable(flipper),
    }
    if reference_decisions.ndim > 1:
        return columns
    # Doubled, so that the reference's one extra vote can never outweigh a member's.
    votes = 2 * rashomon.votes()
    votes[np.arange(count), reference_decisions] += 1  # the reference settles a tie
    return columns | {"flipped_to": nullable(flipped_to), "majority_class": votes.argmax(axis=1)}


def _ranks(rashomon: Predictions) -> ByName:
    """Return the ranks under top k. The best and worst are over the reference and the members."""
    if rashomon.task.top_share is None:
        return {}
    best = worst = reference_ranks = ranks(rashomon.task.ranking_scores(rashomon.reference))
    for member in each(rashomon.predictions):
        member_ranks = ranks(rashomon.task.ranking_scores(member))
        best, worst = np.minimum(best, member_ranks), np.maximum(worst, member_ranks)
    return {"rank": reference_ranks, "best_rank": best, "worst_rank": worst}


_BY_KIND = {
    Classification.kind: _of_classes,
    Regression.kind: _of_a_quantity,
}
