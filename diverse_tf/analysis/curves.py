"""A set's figures against ε, and against the share of rows that are left to a person."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diverse_tf.data.files.spill import each
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule, admitted

_LEVELS = 9
_SHOWN_ROWS = 12
CONTESTED_BY = ("flip_probability", "expected_change", "disagreement", "prediction_range")


def by_contest(samples: pd.DataFrame) -> np.ndarray:
    """The rows, from those that the most members decide otherwise, or predict most variously."""
    return np.argsort(-_contest(samples), kind="stable")


def most_contested(samples: pd.DataFrame) -> np.ndarray:
    order = by_contest(samples)[:_SHOWN_ROWS]
    return order[_contest(samples)[order] > 0]


def _contest(samples: pd.DataFrame) -> np.ndarray:
    return samples[next(name for name in CONTESTED_BY if name in samples)].to_numpy()


def by_epsilon(found: RashomonSet) -> pd.DataFrame:
    """The set at even steps from 0 to its own ε, if it has one, in one pass over the members."""
    task = found.task
    names = ["epsilon", "members", "rashomon_ratio", "ambiguity", "discrepancy", task.spread]
    names.append("lowest_val_accuracy")
    if not isinstance(found.rule, Rule) or (len(found) and not found.is_measured):
        return pd.DataFrame(columns=names)
    members = found.candidates.iloc[found.members]
    accuracies = members.reindex(columns=["val_accuracy"])["val_accuracy"]
    dissent = Dissent(decisions := found.reference_decisions if task.decides else found.reference)
    labels = decisions if found.labels is None else found.labels
    lowest, highest = np.array(np.inf), np.array(-np.inf)
    seen, lines = np.zeros(len(found), bool), []
    for epsilon in np.linspace(0, found.rule.epsilon, _LEVELS):
        within = admitted(replace(found.rule, epsilon=epsilon), members)
        new = np.flatnonzero(within & ~seen).tolist()
        for member, predictions in zip(new, each(found.predictions, new), strict=True):
            if task.decides:
                dissent.add(found.decisions_of(member, predictions))
            values = task.tracked(predictions, labels)
            lowest, highest = np.minimum(lowest, values), np.maximum(highest, values)
        seen = within
        measured = [dissent.ambiguity, dissent.discrepancy] if task.decides else [np.nan] * 2
        measured += [np.mean(highest - lowest, dtype=float), accuracies[seen].min()]
        size = [epsilon, seen.sum(), seen.sum() / len(found.candidates)]
        lines.append(size + (measured if seen.any() else [np.nan] * len(measured)))
    return pd.DataFrame(lines, columns=names)


def abstention(found: RashomonSet) -> pd.DataFrame:
    """What is left if the rows whose disagreement is above a limit go to a person.

    `accuracy_by_confidence` keeps as many rows, but those that the reference is surest of.
    """
    if not found.task.decides:
        return pd.DataFrame(columns=["max_disagreement", "coverage"])
    samples, truth = found.samples, found.truth
    is_right = (found.reference_decisions == truth).reshape(len(samples), -1).mean(axis=1)
    correct = pd.Series(np.nan if truth is None else is_right, samples.index)
    levels = correct.groupby(samples["disagreement"].rename("max_disagreement"))
    kept = levels.size().cumsum()
    doubt = found.task.doubt(found.reference)
    by_confidence = np.cumsum(correct.to_numpy()[np.argsort(doubt, kind="stable")])
    columns = {
        "referred": len(samples) - kept,
        "coverage": kept / len(samples),
        "accuracy": levels.sum(min_count=1).cumsum() / kept,
        "accuracy_by_confidence": by_confidence[kept - 1] / kept,
    }
    return pd.DataFrame(columns).reset_index()
