"""A set's figures against ε, and against the share of rows that are left to a person."""

import numpy as np
import pandas as pd

from diverse_tf.sets.rashomon_set import RashomonSet, Rule
from diverse_tf.sets.spill import each

_LEVELS = 9
_SHOWN_ROWS = 12


def most_contested(found: RashomonSet) -> np.ndarray:
    """The rows that the most members decide otherwise; a report shows these."""
    disagreement = found.samples["disagreement"].to_numpy()
    order = np.argsort(-disagreement, kind="stable")[:_SHOWN_ROWS]
    return order[disagreement[order] > 0]


def by_epsilon(found: RashomonSet) -> pd.DataFrame:
    """The set at even steps from 0 to its own ε, in one pass over the members."""
    assert isinstance(found.rule, Rule)
    members, decisions = found.candidates.iloc[found.members], found.decide(found.reference)
    rows, labels = np.arange(len(decisions)), decisions if found.labels is None else found.labels
    contested, seen = np.zeros(len(rows), bool), np.zeros(len(found), bool)
    lowest, highest, widest, lines = np.ones(len(rows)), np.zeros(len(rows)), 0.0, []
    for epsilon in np.linspace(0, found.rule.epsilon, _LEVELS):
        admitted = Rule(found.rule.reference_loss, epsilon).admits(members["val_loss"])
        for probs in each(found.probabilities, np.flatnonzero(admitted & ~seen)):
            flips, of_label = found.decide(probs) != decisions, probs[rows, labels]
            contested, widest = contested | flips, max(widest, flips.mean())
            lowest, highest = np.minimum(lowest, of_label), np.maximum(highest, of_label)
        seen = admitted
        measured = [contested.mean(), widest, (highest - lowest).mean()]
        measured.append(members["val_accuracy"][seen].min())
        size = [epsilon, seen.sum(), seen.sum() / len(found.candidates)]
        lines.append(size + (measured if seen.any() else [np.nan] * len(measured)))
    names = ["epsilon", "members", "rashomon_ratio", "ambiguity", "discrepancy", "vpr"]
    return pd.DataFrame(lines, columns=[*names, "lowest_val_accuracy"])


def abstention(found: RashomonSet) -> pd.DataFrame:
    """What is left if the rows whose disagreement is above a limit go to a person.

    `accuracy_by_confidence` keeps as many rows, but those that the reference is surest of.
    """
    samples = found.samples
    correct = (samples["label"] == samples["reference_class"]).astype(float)
    levels = correct.groupby(samples["disagreement"].rename("max_disagreement"))
    kept = levels.size().cumsum()
    doubt = 1 - samples["reference_probability"]
    if found.threshold is not None:
        doubt = -np.abs(found.reference[:, 1] - found.threshold)
    by_confidence = np.cumsum(correct.to_numpy()[np.argsort(doubt, kind="stable")])
    columns = {
        "referred": len(samples) - kept,
        "coverage": kept / len(samples),
        "accuracy": levels.sum(min_count=1).cumsum() / kept,
        "accuracy_by_confidence": by_confidence[kept - 1] / kept,
    }
    return pd.DataFrame(columns).reset_index()
