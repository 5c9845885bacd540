"""The summary of an audit. It has the same keys whatever the source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.breakdown import by_label, selection
from diverse_tf.analysis.curves import by_epsilon
from diverse_tf.analysis.intervals import intervals
from diverse_tf.data.prepare import Data
from diverse_tf.data.tables import records
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule
from diverse_tf.tasks.task import METRICS

OF_A_FORECAST = (
    *("expected_churn", "expected_churn_interval"),
    *("expected_change", "expected_change_interval"),
)
# A source fills in those that apply to it.
FROM_THE_SOURCE = (
    *("source", "message", "reference", "models", "changes", "holding_on_test", "method"),
    *("latent_dim", "sigma0", "compiler", "sites", "unseen_layers", "search_seconds"),
    *("reference_loss", "reference_accuracy", "forecast", "review", *OF_A_FORECAST),
)
# Every format has had these.
ALWAYS_THERE = (
    *("message", "candidates", "members", "ambiguity", "threshold", "classes", "columns"),
    *("epsilon", "seed", "rows", "reference_loss", "reference_accuracy", "ranking", "seconds"),
)


def guard_facts(rule: AnyRule, candidates: pd.DataFrame) -> list[dict[str, Any]]:
    tests = rule.tests(candidates)
    return [
        {"figure": guard.figure, "label": guard.label, "reference": guard.reference}
        | dict(zip(("lowest", "highest"), guard.bounds, strict=True))
        | {"failed_by": int((~tests[guard.name]).sum())}
        for guard in rule.guards
    ]


def task_facts(found: RashomonSet, names: Sequence[str] | None) -> dict[str, Any]:
    """What was decided, and what counted as equally good."""
    return {
        "task": found.task.kind,
        "loss": found.task.loss_name,
        "guards": guard_facts(found.rule, found.candidates),
        "selection": selection(found),
        "by_label": records(by_label(found, names)) or None,
    }


def interval_facts(found: RashomonSet, source: str) -> dict[str, Any]:
    """Models that the user chose are no sample of anything, and cannot level off."""
    return intervals(found, are_drawn=source in ("search", "retraining"))


def summary_of(
    found: RashomonSet, data: Data, seed: int, facts: Mapping[str, Any]
) -> dict[str, Any]:
    """The verdict, the ranking, the caveats and the time come last. `facts` are the source's."""
    members = found.candidates.iloc[found.members]
    accuracies = list(members.get("val_accuracy", ()))
    task, rule = found.task, found.rule
    majorities = found.samples.filter(regex="^majority_class").to_numpy()
    majority = None
    if len(found) and found._truth is not None and task.decides:
        majority = float(np.mean(majorities == found._truth.reshape(majorities.shape)))
    # A quarter and a half of ε.
    headline = "ambiguity" if task.decides else task.spread
    smaller = by_epsilon(found).reindex([2, 4])[["epsilon", "members", headline]].dropna()
    return {
        "verdict": None,
        "message": None,
        **dict.fromkeys(METRICS) | found.metrics(),
        **interval_facts(found, facts["source"]),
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
        "columns": data.annotations.columns,
        "epsilon": getattr(rule, "epsilon", None),
        "seed": seed,
        "rows": {name: len(split) for name, split in data.splits.items()},
        **dict.fromkeys(FROM_THE_SOURCE),
        **facts,
    }
