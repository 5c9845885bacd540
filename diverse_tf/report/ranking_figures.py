"""Draw figures of feature rankings."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from diverse_tf.ranking.agreement import MethodComparison
from diverse_tf.ranking.summary import FeatureRanking

_BLUE, _GREY = "#1f6fb2", "#c3c7cc"
_SHOWN = 30
_NAME_LENGTH = 40
_LABELLED_PATCHES = 100


def consensus_ranks(table: pd.DataFrame, title: str = "Consensus ranking") -> Figure:
    """Draw each feature's consensus rank over the range of ranks that the models give it."""
    shown = table.head(_SHOWN)
    figure = Figure(figsize=(8, 1.7 + 0.3 * len(shown)), layout="constrained")
    axes, y = figure.subplots(), np.arange(len(shown))
    spans = shown["best_rank"] - 0.15, shown["worst_rank"] + 0.15
    axes.hlines(y, *spans, color=_GREY, linewidth=7, label="range over the models")
    for tied, marker, label in ((False, "o", "consensus"), (True, "D", "consensus, tied")):
        if (chosen := (shown["tied"] == tied).to_numpy()).any():
            axes.plot(shown["rank"][chosen], y[chosen], marker, color=_BLUE, label=label)
    _name_rows(axes, y, shown["feature"])
    axes.set(xlabel="rank (1 is the most important)", ylim=(len(shown) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(title + _cut(len(table)), parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    sns.despine(ax=axes)
    return figure


def method_comparison(comparison: MethodComparison, title: str = "The aggregators") -> Figure:
    """Draw every aggregator's ranks side by side, and how far each pair of them agrees."""
    shown = comparison.ranks.head(_SHOWN)
    figure = Figure(figsize=(14, 2 + 0.3 * max(len(shown), 11)), layout="constrained")
    left, right = figure.subplots(1, 2)
    style: dict[str, Any] = {"annot": True, "cbar": False, "linewidths": 0.5}
    sns.heatmap(
        shown.to_numpy(), fmt="g", cmap="Blues_r", xticklabels=list(shown), ax=left, **style
    )
    left.set_title("Rank by each method" + _cut(len(comparison.ranks)))
    sns.heatmap(comparison.agreement, fmt=".2f", cmap="Greens", vmin=0, vmax=1, ax=right, **style)
    _name_rows(left, np.arange(len(shown)) + 0.5, shown.index)  # after seaborn's own drawing
    right.set_title("Agreement between methods (Kendall's τ-b)")
    for axes in (left, right):
        axes.tick_params(axis="x", labelrotation=90)
    figure.suptitle(title, parse_math=False)
    return figure


def importance_spread(importances: pd.DataFrame, label: str, title: str) -> Figure:
    """Draw each feature's importance in every model, in order of the mean."""
    shown = importances[importances.mean().nlargest(_SHOWN).index]
    figure = Figure(figsize=(8, 1.5 + 0.32 * shown.shape[1]), layout="constrained")
    axes, y = figure.subplots(), np.arange(shown.shape[1])
    # Each model's dot gets a height of its own within the feature's row, and many dots are fainter.
    offsets = np.linspace(-0.25, 0.25, len(shown) + 2)[1:-1, None]
    opacity = float(np.clip(80 / len(shown), 0.1, 1))
    axes.scatter(shown, y + offsets, 10, _BLUE, alpha=opacity, linewidths=0, label="a model")
    _name_rows(axes, y, shown.columns)
    axes.set(xlabel=label, ylim=(len(y) - 0.4, -0.6))
    axes.set_title(title + _cut(importances.shape[1]), parse_math=False)
    sns.despine(ax=axes)
    return figure


def audit_ranking(ranking: FeatureRanking) -> Figure:
    """Draw the consensus ranking of an audit's members. Patches are drawn as a map of the image."""
    members = f"{len(ranking.importances):,} equally good models"
    if ranking.patch_grid is None:
        return consensus_ranks(ranking.table, f"Consensus of {members}")
    table = ranking.table.set_index("feature").loc[ranking.importances.columns]
    labelled = len(table) <= _LABELLED_PATCHES
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = sns.heatmap(
        table["importance"].to_numpy().reshape(ranking.patch_grid),
        annot=table["rank"].to_numpy().reshape(ranking.patch_grid) if labelled else False,
        fmt="g",
        cmap="rocket_r",
        square=True,
        cbar_kws={"label": "mean rise of the loss when the patch is shuffled"},
        ax=figure.subplots(),
    )
    title = f"Patches that {members} rely on"
    if labelled:
        title += ", by consensus rank"
    axes.set(xlabel="patch column", ylabel="patch row", title=title)
    return figure


def _name_rows(axes: Axes, positions: np.ndarray, names: Iterable[Any]) -> None:
    labels = [textwrap.wrap(str(name), _NAME_LENGTH) or [""] for name in names]
    short = [first + "…" if rest else first for first, *rest in labels]
    axes.set_yticks(positions, short, rotation=0, parse_math=False)


def _cut(features: int) -> str:
    return f" (the first {_SHOWN} of {features:,} features)" if features > _SHOWN else ""
