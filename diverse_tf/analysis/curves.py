"""Trace a set's figures against ε, and against the share of rows that are left to a person."""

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
    """Sort the rows, first those that most members decide otherwise or predict most variously."""
    return np.argsort(-_contest_scores(samples), kind="stable")


def most_contested(samples: pd.DataFrame) -> np.ndarray:
    """Return the positions of the few most contested rows, leaving out any that is uncontested."""
    order = by_contest(samples)[:_SHOWN_ROWS]
    return order[_contest_scores(samples)[order] > 0]


def _contest_scores(samples: pd.DataFrame) -> np.ndarray:
    return samples[next(name for name in CONTESTED_BY if name in samples)].to_numpy()


def by_epsilon(rashomon_set: RashomonSet) -> pd.DataFrame:
    """Return the set's size and multiplicity at even steps of ε, from 0 to its own.

    The set only grows with ε, so each step adds its new members to running tallies. The table is
    empty if the rule has no ε, or if the reference is the only member.
    """
    task = rashomon_set.task
    names = ["epsilon", "members", "rashomon_ratio", "ambiguity", "discrepancy", task.spread]
    names.append("lowest_val_accuracy")
    if not isinstance(rashomon_set.rule, Rule) or (
        len(rashomon_set) and not rashomon_set.is_measured
    ):
        return pd.DataFrame(columns=names)
    members = rashomon_set.candidates.iloc[rashomon_set.members]
    # `reindex` gives NaN for a task without accuracies.
    accuracies = members.reindex(columns=["val_accuracy"])["val_accuracy"]
    decisions = rashomon_set.reference_decisions if task.decides else rashomon_set.reference
    dissent = Dissent(decisions)
    # A classifier's spread is in the probability of each row's label, or else of its decision.
    labels = decisions if rashomon_set.labels is None else rashomon_set.labels
    lowest, highest = np.array(np.inf), np.array(-np.inf)
    seen = np.zeros(len(rashomon_set), bool)
    lines = []
    for epsilon in np.linspace(0, rashomon_set.rule.epsilon, _LEVELS):
        is_admitted = admitted(replace(rashomon_set.rule, epsilon=epsilon), members)
        new_members = np.flatnonzero(is_admitted & ~seen).tolist()
        for member, predictions in zip(
            new_members, each(rashomon_set.predictions, new_members), strict=True
        ):
            if task.decides:
                dissent.add(rashomon_set.decisions_of(member, predictions))
            values = task.tracked(predictions, labels)
            lowest, highest = np.minimum(lowest, values), np.maximum(highest, values)
        seen = is_admitted
        measured = [dissent.ambiguity, dissent.discrepancy] if task.decides else [np.nan] * 2
        measured += [np.mean(highest - lowest, dtype=float), accuracies[seen].min()]
        size_columns = [epsilon, seen.sum(), seen.sum() / len(rashomon_set.candidates)]
        lines.append(size_columns + (measured if seen.any() else [np.nan] * len(measured)))
    return pd.DataFrame(lines, columns=names)


def abstention(rashomon_set: RashomonSet) -> pd.DataFrame:
    """Return what is left if the rows whose disagreement is above each limit go to a person.

    A row's disagreement is the share of the members that decide it otherwise than the reference.
    There is a line for each value that occurs, with the share of the rows that are kept,
    `coverage`, and the reference's `accuracy` on them. `accuracy_by_confidence` keeps as many rows,
    but those that the reference is surest of.
    """
    if not rashomon_set.task.decides:
        return pd.DataFrame(columns=["max_disagreement", "coverage"])
    samples = rashomon_set.samples
    truth = rashomon_set.truth
    # With several labels, a row counts by the share of them that are right.
    is_right = (rashomon_set.reference_decisions == truth).reshape(len(samples), -1).mean(axis=1)
    correct = pd.Series(np.nan if truth is None else is_right, samples.index)
    levels = correct.groupby(samples["disagreement"].rename("max_disagreement"))
    kept = levels.size().cumsum()
    uncertainty = rashomon_set.task.doubt(rashomon_set.reference)
    by_confidence = np.cumsum(correct.to_numpy()[np.argsort(uncertainty, kind="stable")])
    columns = {
        "referred": len(samples) - kept,
        "coverage": kept / len(samples),
        "accuracy": levels.sum(min_count=1).cumsum() / kept,
        "accuracy_by_confidence": by_confidence[kept - 1] / kept,
    }
    return pd.DataFrame(columns).reset_index()
