"""The summary of an audit. It has the same keys whatever the source."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.data.prepare import Data
from diverse_tf.sets.curves import by_epsilon
from diverse_tf.sets.rashomon_set import RashomonSet

# A source fills in those that apply to it.
FROM_THE_SOURCE = (
    *("source", "message", "reference", "models", "changes", "holding_on_test", "method"),
    *("latent_dim", "sigma0", "compiler", "sites", "unseen_layers", "search_seconds"),
    *("reference_loss", "reference_accuracy"),
)
# Every format has had these.
ALWAYS_THERE = (
    *("message", "candidates", "members", "ambiguity", "threshold", "classes", "columns"),
    *("epsilon", "seed", "rows", "reference_loss", "reference_accuracy", "ranking", "seconds"),
)


def summary_of(
    found: RashomonSet, data: Data, seed: int, facts: Mapping[str, Any]
) -> dict[str, Any]:
    """All but the ranking, the caveats and the time, which come last. `facts` are the source's."""
    members = found.candidates.iloc[found.members]
    accuracies = list(members.get("val_accuracy", ()))
    majority = None
    if len(found) and found.labels is not None:
        majority = float((found.samples["majority_class"] == found.labels).mean())
    # A quarter and a half of ε.
    smaller = by_epsilon(found).reindex([2, 4])[["epsilon", "members", "ambiguity"]].dropna()
    return {
        "message": None,
        **found.metrics(),
        "distinct_members": found.distinct_members(),
        "pairwise_disagreement": found.pairwise_disagreement(),
        "val_accuracy_range": [min(accuracies), max(accuracies)] if accuracies else None,
        "majority_accuracy": majority,
        "at_smaller_epsilon": smaller.to_dict("records"),
        "threshold": found.threshold,
        "classes": data.annotations.classes,
        "columns": data.annotations.columns,
        "epsilon": getattr(found.rule, "epsilon", None),
        "seed": seed,
        "rows": {name: len(split) for name, split in data.splits.items()},
        **dict.fromkeys(FROM_THE_SOURCE),
        **facts,
    }
