"""Derive one feature ranking from many equally good models, with NumPy only."""

from diverse_tf.ranking.aggregation import METHODS, Consensus, consensus
from diverse_tf.ranking.agreement import compare_methods, rank_spread
from diverse_tf.ranking.features import image_patches
from diverse_tf.ranking.importance import permutation_importance
from diverse_tf.ranking.linear import linear_set
from diverse_tf.ranking.ranks import to_ranks
from diverse_tf.ranking.wasserstein import wasserstein_index

__all__ = [
    "METHODS",
    "Consensus",
    "compare_methods",
    "consensus",
    "image_patches",
    "linear_set",
    "permutation_importance",
    "rank_spread",
    "to_ranks",
    "wasserstein_index",
]
