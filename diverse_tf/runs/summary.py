"""The summary of an audit. It has the same keys whatever the source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diverse_tf.analysis.breakdown import by_label, selection
from diverse_tf.analysis.curves import by_epsilon
from diverse_tf.analysis.intervals import intervals
from diverse_tf.data.prepared import Data
from diverse_tf.data.tables import records
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import guard_facts
from diverse_tf.tasks.task import METRICS

OF_A_FORECAST = (
    *("expected_churn", "expected_churn_interval"),
    *("expected_change", "expected_change_interval"),
    *("withdrawn", "withdrawn_interval"),
)
# A source fills in those that apply to it.
FROM_THE_SOURCE = (
    *("source", "message", "reference", "models", "changes", "holding_on_test", "method"),
    *("latent_dim", "sigma0", "compiler", "sites", "varied", "unseen_layers", "search_seconds"),
    *("reference_loss", "reference_accuracy", "forecast", "review", *OF_A_FORECAST),
)
# Every format has had these.
ALWAYS_THERE = (
    *("message", "candidates", "members", "ambiguity", "threshold", "classes", "columns"),
    *("epsilon", "seed", "rows", "reference_loss", "reference_accuracy", "ranking", "seconds"),
)


def task_facts(found: RashomonSet, names: Sequence[str] | None) -> dict[str, Any]:
    """What was decided, and what counted as equally good."""
    return {
        "task": found.task.kind,
        "loss": found.task.loss_name,
        "guards": guard_facts(found.rule, found.candidates),
        "selection": selection(found),
        "by_label": records(by_label(found, names)) or None,
    }


def summary_of(
    found: RashomonSet, data: Data, seed: int, facts: Mapping[str, Any]
) -> dict[str, Any]:
    """The verdict, the ranking, the caveats and the time come last. `facts` are the source's."""
    members = found.candidates.iloc[found.members]
    accuracies = list(members.get("val_accuracy", ()))
    task, rule = found.task, found.rule
    majorities = found.samples.filter(regex="^majority_class").to_numpy()
    majority = None
    if len(found) and found.truth is not None and task.decides:
        majority = float(np.mean(majorities == found.truth.reshape(majorities.shape)))
    # A quarter and a half of ε.
    headline = "ambiguity" if task.decides else task.spread
    smaller = by_epsilon(found).reindex([2, 4])[["epsilon", "members", headline]].dropna()
    return {
        "verdict": None,
        "message": None,
        **dict.fromkeys(METRICS) | found.metrics(),
        **intervals(found, source_of(facts).is_drawn),
        **task_facts(found, data.annotations.classes),
        "weighted": [name for name, split in data.splits.items() if split.weights is not None],
        "distinct_members": found.distinct_members(),
        "pairwise_disagreement": found.pairwise_disagreement(),
        "val_accuracy_range": [min(accuracies), max(accuracies)] if accuracies else None,
        "majority_accuracy": majority,
        "at_smaller_epsilon": smaller.to_dict("records"),
        "threshold": found.threshold,
        "target": data.target,
        "classes": data.annotations.classes,
        "favourable": data.annotations.favourable_name(task),
        "columns": data.annotations.columns,
        "epsilon": getattr(rule, "epsilon", None),
        "seed": seed,
        "rows": {name: len(split) for name, split in data.splits.items()},
        **dict.fromkeys(FROM_THE_SOURCE),
        **facts,
    }
