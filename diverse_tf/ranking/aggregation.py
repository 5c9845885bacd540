"""Aggregate many rankings into a `consensus`, mostly by giving each feature a score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import caveat, check_choice, check_number
from diverse_tf.ranking.footrule import footrule
from diverse_tf.ranking.kemeny import kemeny
from diverse_tf.ranking.ranks import Rankings, checked_rankings, tied_ranks
from diverse_tf.ranking.rra import log_rho

_TIE = 1e-9


def _normalised(rankings: Rankings) -> np.ndarray:
    """Return the ranks as scores in (0, 1], where 1 is the most important."""
    features = rankings.ranks.shape[1]
    return (features + 1 - rankings.ranks) / features


def borda_scores(ranks: np.ndarray) -> np.ndarray:
    """Return the Borda scores of `ranks`, (models, features), or of many such tables at once."""
    return (ranks.shape[-1] - ranks).sum(axis=-2)


def _condorcet(rankings: Rankings) -> np.ndarray:
    """Return how many other features each one beats by a majority."""
    return (rankings.wins > rankings.wins.T).sum(axis=1).astype(float)


def _copeland(rankings: Rankings) -> np.ndarray:
    """Return the Condorcet scores, plus a half for each tied pair."""
    return _condorcet(rankings) + ((rankings.wins == rankings.wins.T).sum(axis=1) - 1) / 2


_SCORES: dict[str, Callable[[Rankings], np.ndarray]] = {
    "comb_min": lambda rankings: _normalised(rankings).min(axis=0),
    "comb_max": lambda rankings: _normalised(rankings).max(axis=0),
    "comb_sum": lambda rankings: _normalised(rankings).sum(axis=0),
    "borda": lambda rankings: borda_scores(rankings.ranks),
    "condorcet": _condorcet,
    "copeland": _copeland,
}
METHODS = (*_SCORES, "kemeny", "footrule", "mc4", "mct", "rra")


@dataclass(frozen=True, eq=False)
class Consensus:
    """Hold one aggregated ranking. The arrays other than `order` follow the input's columns.

    Attributes:
        order: feature indices, most important first. Within a tie it means nothing.
        ranks: 1 is the most important; tied features share their mean rank.
        scores: the method's own. Higher is better, except for "rra".
        cost: for "footrule", its distance to the models' ranks; for every other method, how many
            (model, pair)s it contradicts, which "kemeny" minimises.
        optimal: for "kemeny" and "footrule", whether the result and its ties are proved.
        log_rho: for "rra", the logarithm of the uncorrected score, by which it ranks.
    """

    method: str
    features: pd.Index
    order: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray
    cost: float
    optimal: bool | None = None
    log_rho: np.ndarray | None = None

    @property
    def ties(self) -> list[list[Any]]:
        """The names of the features in each tie, from the top."""
        levels, counts = np.unique(self.ranks, return_counts=True)
        return [self.features[self.ranks == level].tolist() for level in levels[counts > 1]]

    @property
    def table(self) -> pd.DataFrame:
        """A line per feature, most important first."""
        tied = pd.Series(self.ranks).duplicated(keep=False)
        columns = {"feature": self.features, "rank": self.ranks, "tied": tied, "score": self.scores}
        return pd.DataFrame(columns).iloc[self.order].reset_index(drop=True)

    def __str__(self) -> str:
        levels = [self.features[self.ranks == level] for level in np.unique(self.ranks)]
        return " > ".join(" = ".join(map(str, names)) for names in levels)


def consensus(
    ranks: Any, method: str = "kemeny", *, time_limit: float = 20.0, damping: float = 0.15
) -> Consensus:
    """Aggregate `ranks`, (models, features), in which 1 is the most important.

    Args:
        method: one of `METHODS`.
        time_limit: seconds after which "kemeny" returns its best order, with a warning.
        damping: how often the chains of "mc4" and "mct" jump to a random feature.

    >>> print(consensus(pd.DataFrame([[1, 2, 3], [1, 3, 2]], columns=["age", "debt", "rent"])))
    age > debt = rent
    """
    return aggregate(checked_rankings(ranks), method, time_limit, damping)


def aggregate(rankings: Rankings, method: str, time_limit: float, damping: float) -> Consensus:
    """Return what `consensus` does, for rankings that are already checked.

    "kemeny" and "footrule" solve for an order. The other methods give each feature a score, and
    features whose scores differ only by rounding are tied.
    """
    check_choice("method", method, METHODS)
    check_number("time_limit", time_limit, 0)
    check_number("damping", damping, 1e-6, 1)
    if method in ("kemeny", "footrule"):
        return _optimised(rankings, method, time_limit)
    log_scores = None
    if method == "rra":
        log_scores = log_rho(rankings.ranks)
        # The score has Bonferroni's correction, whose cap at 1 would tie many features.
        scores = np.minimum(1, np.exp(log_scores) * len(rankings.ranks))
        merit = -log_scores
    elif method in _SCORES:
        scores = merit = _SCORES[method](rankings)
    else:
        scores = merit = _stationary(rankings, method, damping)
    order = np.argsort(-merit, kind="stable")
    ranks = tied_ranks(order, -np.diff(merit[order], prepend=np.inf) > _TIE)
    order = np.argsort(ranks, kind="stable")
    cost = rankings.distance(ranks)
    return Consensus(method, rankings.features, order, ranks, scores, cost, log_rho=log_scores)


def _optimised(rankings: Rankings, method: str, time_limit: float) -> Consensus:
    """Return the Kemeny or footrule consensus. Features tie where the best orders differ.

    It notes a caveat if Kemeny's order could not be proved optimal.
    """
    if method == "footrule":
        order, block_starts, cost = footrule(rankings.ranks)
        optimal = True
    else:
        order, block_starts, optimal = kemeny(rankings.wins - rankings.wins.T, time_limit)
        cost = rankings.distance(np.argsort(order))
        if not optimal:
            caveat(
                "ranking_not_proved",
                f"The Kemeny order is the best found in {time_limit:g} s, and is not proved "
                "optimal. Allow more time, or use the footrule, which is always exact.",
            )
    ranks = tied_ranks(order, block_starts)
    return Consensus(method, rankings.features, order, ranks, len(ranks) - ranks, cost, optimal)


def _stationary(rankings: Rankings, method: str, damping: float) -> np.ndarray:
    """Return the stationary distribution of a Markov chain over the features, as their scores.

    From each feature, the chain proposes another at random. "mc4" moves there if at least half of
    the models prefer it, and "mct" with the share of them that do. A model's tie counts half each
    way. With the probability `damping`, the chain jumps to any feature instead.
    """
    models, features = rankings.ranks.shape
    preferred = (models + rankings.wins.T - rankings.wins) / (2 * models)
    transitions = (preferred >= 0.5 if method == "mc4" else preferred) / features
    np.fill_diagonal(transitions, 0)
    np.fill_diagonal(transitions, 1 - transitions.sum(axis=1))
    jumps = np.full(features, damping / features)
    return np.linalg.solve(np.eye(features) - (1 - damping) * transitions.T, jumps)
