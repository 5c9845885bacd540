"""Figures. They are built without pyplot, so they need no display and leave no global state."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from diverse_tf.files.atomic import writing
from diverse_tf.multiplicity.rashomon_set import RashomonSet

_GREEN, _RED, _GREY = "#2a9d6f", "#d1495b", "#9aa0a6"
_COLUMNS = 3


def contested_images(rashomon_set: RashomonSet, images: np.ndarray, count: int = 6) -> Figure:
    """The rows on which the members' votes split most evenly, with those votes (Fig. 3)."""
    votes, samples = rashomon_set.votes(), rashomon_set.samples
    shown = samples.iloc[np.lexsort((-samples["capacity_bits"], votes.max(axis=1)))[:count]]
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = Figure(figsize=(4.2 * _COLUMNS, 2.2 * rows + 0.6), layout="constrained")
    figure.suptitle(
        f"The most contested test images: votes of {len(rashomon_set):,} equally good models "
        "(true class in green)"
    )
    grid = figure.add_gridspec(rows, 2 * _COLUMNS, width_ratios=[1, 1.8] * _COLUMNS)
    classes = np.arange(votes.shape[1])
    for place, (row, decision) in enumerate(
        zip(shown["row"], shown["reference_class"], strict=True)
    ):
        picture, bars = figure.add_subplot(grid[2 * place]), figure.add_subplot(grid[2 * place + 1])
        picture.imshow(images[row], cmap="gray_r")
        picture.set(xticks=[], yticks=[], title=f"Row {row}", xlabel=f"reference: {decision}")
        is_true = classes == (-1 if rashomon_set.labels is None else rashomon_set.labels[row])
        palette = {True: _GREEN, False: _GREY}
        sns.barplot(x=classes, y=votes[row], hue=is_true, palette=palette, legend=False, ax=bars)
        bars.set(xlabel="class", ylabel="votes", ylim=(0, max(len(rashomon_set), 1)))
        sns.despine(ax=bars)
    return figure


def sensitivity_bars(table: pd.DataFrame) -> Figure:
    """ΔTVD by site (Fig. 8)."""
    figure = Figure(figsize=(7, 1.5 + 0.25 * len(table)), layout="constrained")
    axes = figure.subplots()
    palette = {"adds disagreement": _GREEN, "damps it": _RED}
    effect = np.where(table["delta_tvd"] >= 0, *palette)
    sns.barplot(table, x="delta_tvd", y="site", hue=effect, palette=palette, ax=axes)
    sns.move_legend(axes, "lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel="ΔTVD: with all sites on, minus with this one off", ylabel="")
    sns.despine(ax=axes)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with writing(path) as partial:
        figure.savefig(partial, dpi=120)
