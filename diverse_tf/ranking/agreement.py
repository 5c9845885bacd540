"""Measure how far to trust a consensus: whether the aggregators agree, and whether models do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from diverse_tf.errors import check_integer
from diverse_tf.ranking.aggregation import METHODS, Consensus, aggregate
from diverse_tf.ranking.ranks import checked_rankings


@dataclass(frozen=True, eq=False)
class MethodComparison:
    """Hold every aggregator's consensus, and how far they agree.

    Attributes:
        results: each method's consensus.
        ranks: a line per feature, in Kemeny's order, and a column per method.
        agreement: Kendall's τ-b between each two methods; NaN for one that ties everything.
    """

    results: dict[str, Consensus]
    ranks: pd.DataFrame
    agreement: pd.DataFrame


@dataclass(frozen=True, eq=False)
class RankSpread:
    """Describe the multiplicity of the explanations: how the models' rankings differ.

    Attributes:
        table: for each feature, its best, median and worst rank, and `top_share`, the share of
            models that place it in their `top`. A tie across that line counts in part.
        kendall_w: from 0, no agreement, to 1, one ranking; corrected for ties.
        agreed_pairs: the pairs, `ahead` and `behind`, that every model orders the same way.
    """

    top: int
    table: pd.DataFrame
    kendall_w: float
    agreed_pairs: pd.DataFrame

    def beside(self, consensus: Consensus) -> pd.DataFrame:
        """Return the consensus's table, with each feature's spread."""
        spread = self.table.iloc[consensus.order].reset_index(drop=True)
        return pd.concat([consensus.table, spread], axis=1)


def compare_methods(
    ranks: Any, *, time_limit: float = 20.0, damping: float = 0.15
) -> MethodComparison:
    """Run every aggregator on the same `ranks`. The options are those of `consensus`."""
    rankings = checked_rankings(ranks)
    results = {method: aggregate(rankings, method, time_limit, damping) for method in METHODS}
    table = pd.DataFrame(
        {method: result.ranks for method, result in results.items()}, rankings.features
    )
    table = table.iloc[results["kemeny"].order].rename_axis("feature")
    agreement = table.corr("kendall") if len(table) > 1 else table.corr()
    return MethodComparison(results, table, agreement)


def rank_spread(ranks: Any, top: int = 3) -> RankSpread:
    """Measure how much the models' rankings differ, from `ranks`, (models, features).

    `top` is how many leading places count for `top_share`. It is capped at the number of features.
    """
    rankings = checked_rankings(ranks)
    mid_ranks = rankings.ranks
    models, features = mid_ranks.shape
    top = min(check_integer("top", top, 1, 10**9), features)
    min_ranks = scipy.stats.rankdata(mid_ranks, "min", axis=1)
    # A tie of n features that starts at rank r has the mid-rank r + (n - 1) / 2.
    tie_size = 2 * (mid_ranks - min_ranks) + 1
    table = pd.DataFrame(
        {
            "best_rank": mid_ranks.min(axis=0),
            "median_rank": np.median(mid_ranks, axis=0),
            "worst_rank": mid_ranks.max(axis=0),
            "top_share": np.clip((top + 1 - min_ranks) / tie_size, 0, 1).mean(axis=0),
        },
        rankings.features.rename("feature"),
    )
    # W is the share of the ranks' variance that lies between features.
    kendall_w = mid_ranks.mean(axis=0).var() / mid_ranks.var() if mid_ranks.var() else np.nan
    ahead, behind = np.nonzero(rankings.wins == models)
    pairs = pd.DataFrame({"ahead": rankings.features[ahead], "behind": rankings.features[behind]})
    return RankSpread(top, table, float(kendall_w), pairs)
