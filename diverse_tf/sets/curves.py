"""A set's figures against ε, and against the share of rows that are left to a person."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule, admitted
from diverse_tf.sets.spill import each

_LEVELS = 9
_SHOWN_ROWS = 12
_BY_EPSILON = [
    "epsilon",
    "members",
    "rashomon_ratio",
    "ambiguity",
    "discrepancy",
    "vpr",
    "lowest_val_accuracy",
]


def most_contested(found: RashomonSet) -> np.ndarray:
    """The rows that the most members decide otherwise; a report shows these."""
    disagreement = found.samples["disagreement"].to_numpy()
    order = np.argsort(-disagreement, kind="stable")[:_SHOWN_ROWS]
    return order[disagreement[order] > 0]


def by_epsilon(found: RashomonSet) -> pd.DataFrame:
    """The set at even steps from 0 to its own ε, if it has one, in one pass over the members."""
    if not isinstance(found.rule, Rule):
        return pd.DataFrame(columns=_BY_EPSILON)
    members = found.candidates.iloc[found.members]
    accuracies = members.reindex(columns=["val_accuracy"])["val_accuracy"]
    dissent = Dissent(decisions := found.decide(found.reference))
    rows, labels = np.arange(len(decisions)), decisions if found.labels is None else found.labels
    lowest, highest = np.ones(len(rows)), np.zeros(len(rows))
    seen, lines = np.zeros(len(found), bool), []
    for epsilon in np.linspace(0, found.rule.epsilon, _LEVELS):
        within = admitted(replace(found.rule, epsilon=epsilon), members)
        for probs in each(found.probabilities, np.flatnonzero(within & ~seen)):
            dissent.add(found.decide(probs))
            of_label = probs[rows, labels]
            lowest, highest = np.minimum(lowest, of_label), np.maximum(highest, of_label)
        seen = within
        measured = [dissent.ambiguity, dissent.discrepancy, (highest - lowest).mean()]
        measured.append(accuracies[seen].min())
        size = [epsilon, seen.sum(), seen.sum() / len(found.candidates)]
        lines.append(size + (measured if seen.any() else [np.nan] * len(measured)))
    return pd.DataFrame(lines, columns=_BY_EPSILON)


def abstention(found: RashomonSet) -> pd.DataFrame:
    """What is left if the rows whose disagreement is above a limit go to a person.

    `accuracy_by_confidence` keeps as many rows, but those that the reference is surest of.
    """
    samples = found.samples
    correct = (samples["label"] == samples["reference_class"]).astype(float)
    levels = correct.groupby(samples["disagreement"].rename("max_disagreement"))
    kept = levels.size().cumsum()
    doubt = found._classification.doubt(found.reference)
    by_confidence = np.cumsum(correct.to_numpy()[np.argsort(doubt, kind="stable")])
    columns = {
        "referred": len(samples) - kept,
        "coverage": kept / len(samples),
        "accuracy": levels.sum(min_count=1).cumsum() / kept,
        "accuracy_by_confidence": by_confidence[kept - 1] / kept,
    }
    return pd.DataFrame(columns).reset_index()
