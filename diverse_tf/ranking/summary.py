"""Summarise an audit's feature ranking: its members' importances, and their Kemeny consensus."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.ranking.aggregation import consensus
from diverse_tf.ranking.agreement import rank_spread
from diverse_tf.ranking.ranks import to_ranks

COLUMNS = (
    *("feature", "rank", "tied", "importance", "importance_low", "importance_high"),
    *("best_rank", "median_rank", "worst_rank", "top_share", "importance_error"),
)

_SECONDS = 10
_NAMED = 5


@dataclass(frozen=True, eq=False)
class FeatureRanking:
    """Hold an audit's ranking of the features, and the importances behind it.

    Attributes:
        importances: (members, features), indexed by the members that were used.
        table: a line per feature, most important first.
        patch_grid: if the features are an image's patches, their rows and columns.
        facts: what a new ranking adds to the summary.
    """

    importances: pd.DataFrame
    table: pd.DataFrame
    patch_grid: tuple[int, ...] | None = None
    facts: dict[str, Any] = field(default_factory=dict)


def summarise(
    importances: pd.DataFrame, errors: np.ndarray, patch_grid: tuple[int, ...] | None
) -> tuple[FeatureRanking, dict[str, Any]]:
    """Rank the features by the members' Kemeny consensus. Return that, and its summary's facts.

    `importances` is (members, features), and `errors` has each feature's standard error.
    `patch_grid` is passed on to the `FeatureRanking`.
    """
    ranks = to_ranks(importances)
    kemeny = consensus(ranks, time_limit=_SECONDS)
    spread = rank_spread(ranks)
    in_order = importances.to_numpy()[:, kemeny.order]
    table = spread.beside(kemeny).assign(
        importance=in_order.mean(axis=0),
        importance_low=in_order.min(axis=0),
        importance_high=in_order.max(axis=0),
        importance_error=errors[kemeny.order],
    )
    leaders = table.head(_NAMED)
    facts = {
        "members": len(importances),
        "leaders": dict(zip(leaders["feature"], leaders["rank"], strict=True)),
        "kendall_w": None if pd.isna(spread.kendall_w) else spread.kendall_w,
        "optimal": kemeny.optimal,
    }
    return FeatureRanking(importances, table[list(COLUMNS)], patch_grid), facts
