"""Build the summary of an audit. It has the same keys whatever the source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diverse_tf.analysis.breakdown import by_label, selection
from diverse_tf.analysis.curves import by_epsilon
from diverse_tf.analysis.intervals import intervals
from diverse_tf.analysis.risk_metrics import risk_metrics
from diverse_tf.data.prepared import Data
from diverse_tf.data.tables import records
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import guard_facts
from diverse_tf.tasks.task import METRICS

_OF_CHURN = (
    *("expected_churn", "expected_churn_interval"),
    *("expected_change", "expected_change_interval"),
    *("withdrawn", "withdrawn_interval"),
)
# A review takes these from its forecast.
OF_A_FORECAST = (*_OF_CHURN, "risk_metrics")
# A source fills in those that apply to it.
FROM_THE_SOURCE = (
    *("source", "message", "reference", "models", "changes", "holding_on_test", "method"),
    *("latent_dim", "sigma0", "compiler", "sites", "varied", "unseen_layers", "search_seconds"),
    *("reference_loss", "reference_accuracy", "forecast", "review", "folds", *_OF_CHURN),
    *("learning_curve", "update"),
)
# Every format has had these.
ALWAYS_THERE = (
    *("message", "candidates", "members", "ambiguity", "threshold", "classes", "columns"),
    *("epsilon", "seed", "rows", "reference_loss", "reference_accuracy", "ranking", "seconds"),
)


def task_facts(rashomon_set: RashomonSet, names: Sequence[str] | None) -> dict[str, Any]:
    """Return the summary's entries on the task, and on what counted as equally good."""
    return {
        "task": rashomon_set.task.kind,
        "loss": rashomon_set.task.loss_name,
        "guards": guard_facts(rashomon_set.rule, rashomon_set.candidates),
        "selection": selection(rashomon_set),
        "by_label": records(by_label(rashomon_set, names)) or None,
    }


def summary_of(
    rashomon_set: RashomonSet, data: Data, seed: int, facts: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the summary of a set, including the `facts` from its source.

    The verdict, the ranking, the caveats and the time are added later.
    """
    members = rashomon_set.candidates.iloc[rashomon_set.members]
    accuracies = list(members.get("val_accuracy", ()))
    task = rashomon_set.task
    rule = rashomon_set.rule
    majority_classes = rashomon_set.samples.filter(regex="^majority_class").to_numpy()
    majority_accuracy = None
    if len(rashomon_set) and rashomon_set.truth is not None and task.decides:
        majority_accuracy = float(
            np.mean(majority_classes == rashomon_set.truth.reshape(majority_classes.shape))
        )
    headline = "ambiguity" if task.decides else task.spread
    # Lines 2 and 4 are at a quarter and a half of ε.
    at_smaller_epsilon = (
        by_epsilon(rashomon_set).reindex([2, 4])[["epsilon", "members", headline]].dropna()
    )
    return {
        "verdict": None,
        "message": None,
        **dict.fromkeys(METRICS) | rashomon_set.metrics(),
        **intervals(rashomon_set, source_of(facts).is_drawn),
        **task_facts(rashomon_set, data.annotations.classes),
        "weighted": [name for name, split in data.splits.items() if split.weights is not None],
        "distinct_members": rashomon_set.distinct_members(),
        "pairwise_disagreement": rashomon_set.pairwise_disagreement(),
        "val_accuracy_range": [min(accuracies), max(accuracies)] if accuracies else None,
        "majority_accuracy": majority_accuracy,
        "at_smaller_epsilon": at_smaller_epsilon.to_dict("records"),
        "threshold": rashomon_set.threshold,
        "risk_metrics": risk_metrics(rashomon_set, is_forecast=bool(facts.get("forecast"))),
        "target": data.target,
        "classes": data.annotations.classes,
        "favourable": data.annotations.favourable_name(task),
        "columns": data.annotations.columns,
        "epsilon": getattr(rule, "epsilon", None),
        "seed": seed,
        "rows": {name: len(split) for name, split in data.splits.items()},
        "ranking": None,
        "ranking_measured": None,
        **dict.fromkeys(FROM_THE_SOURCE),
        **facts,
    }
