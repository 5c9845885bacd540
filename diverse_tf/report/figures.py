"""Draw an audit's figures, without pyplot, so they need no display and leave no global state."""

import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import warn
from diverse_tf.sets.rashomon_set import RashomonSet

_GREEN, _RED, _GREY = "#2a9d6f", "#d1495b", "#9aa0a6"
_COLUMNS = 3
_EFFECTS = {"adds disagreement": _GREEN, "damps it": _RED}
_CAPTION_CHARACTERS_PER_INCH = 15


def contested_images(rashomon_set: RashomonSet, images: np.ndarray, count: int = 6) -> Figure:
    """Draw the images on which the members' votes split most evenly, with the votes (Fig. 3)."""
    votes, samples = rashomon_set.votes(), rashomon_set.samples
    # The fewest votes for the leading class come first, and the higher capacity breaks ties.
    shown = samples.iloc[np.lexsort((-samples["capacity_bits"], votes.max(axis=1)))[:count]]
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = Figure(figsize=(4.2 * _COLUMNS, 2.2 * rows + 0.6), layout="constrained")
    figure.suptitle(
        f"The most contested test images: votes of {len(rashomon_set):,} equally good models "
        "(true class in green)"
    )
    grid = figure.add_gridspec(rows, 2 * _COLUMNS, width_ratios=[1, 1.8] * _COLUMNS)
    for place, (row, decision) in enumerate(
        zip(shown["row"], shown["reference_class"], strict=True)
    ):
        picture, bars = figure.add_subplot(grid[2 * place]), figure.add_subplot(grid[2 * place + 1])
        picture.imshow(images[row], cmap="gray_r")
        picture.set(xticks=[], yticks=[], title=f"Row {row}", xlabel=f"reference: {decision}")
        _vote_bars(
            bars, votes[row], -1 if rashomon_set.labels is None else rashomon_set.labels[row]
        )
    return figure


def vote_panels(votes: pd.DataFrame, by: str, images: Mapping[str, np.ndarray]) -> Figure:
    """Draw an image and its `votes` for each value of `by`, from a table with a row per class."""
    groups = list(votes.groupby(by, sort=False))
    figure = Figure(figsize=(max(4.6 * len(groups), 9), 3), layout="constrained")
    axes = figure.subplots(1, 2 * len(groups), width_ratios=[1, 1.5] * len(groups))
    for picture, bars, (title, part) in zip(axes[::2], axes[1::2], groups, strict=True):
        if str(title) in images:
            picture.imshow(images[str(title)], cmap="gray")
        else:
            picture.text(0.5, 0.5, "no data", ha="center")
        picture.set(xticks=[], yticks=[], xlabel=f"test row {part['row'].iloc[0]}", box_aspect=1)
        _vote_bars(bars, part["votes"].to_numpy(), part["label"].iloc[0])
        bars.set_title(f"{title}\n{part['votes'].sum():,} members", fontsize="medium")
    return figure


def sensitivity_bars(table: pd.DataFrame) -> Figure:
    """Draw ΔTVD by site (Fig. 8), from `Audit.sensitivity`."""
    if "layer" in table:  # a dollar sign would start a formula
        table = table.assign(site=table["site"] + ": " + table["layer"].str.replace("$", r"\$"))
    return sensitivity_panels(table.assign(network=""), "network")


def sensitivity_panels(table: pd.DataFrame, by: str) -> Figure:
    """Draw ΔTVD by site, in order of execution, with a panel for each value of `by`.

    A site is a place where the search modulates the network. Its ΔTVD is how much of the members'
    total variation distance from the model goes away when that site is switched off.
    """
    groups = list(table.groupby(by, sort=False))
    width = max(7, 1.5 + 0.19 * max(len(part) for _, part in groups))
    figure = Figure(figsize=(width, 0.6 + 2.9 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False)[:, 0]
    for axes, (title, part) in zip(panels, groups, strict=True):
        effect = np.where(part["delta_tvd"] >= 0, *_EFFECTS)
        options = {"palette": _EFFECTS, "saturation": 1, "legend": False}
        sns.barplot(part, x="site", y="delta_tvd", hue=effect, **options, ax=axes)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="", ylabel="ΔTVD\n(all on, minus this site off)")
        axes.tick_params(axis="x", labelrotation=90 if len(part) > 6 else 0)
        sns.despine(ax=axes)
    patches = [Patch(color=colour, label=effect) for effect, colour in _EFFECTS.items()]
    figure.legend(handles=patches, title="The site", loc="outside right upper", frameon=False)
    return figure


def captioned(figure: Figure, title: str, notes: Iterable[str]) -> Figure:
    """Add a title and notes to the figure, which grows to make room for them."""
    width = round(figure.get_figwidth() * _CAPTION_CHARACTERS_PER_INCH)
    lines = [line for note in notes for line in textwrap.wrap(note, width)]
    figure.set_figheight(figure.get_figheight() + 0.3 + 0.15 * len(lines))
    figure.suptitle(title, parse_math=False)
    figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8.5, parse_math=False)
    return figure


def _vote_bars(axes: Axes, votes: np.ndarray, label: int) -> None:
    """Draw a bar of votes for each class, with the true class `label` in green; -1 marks none."""
    classes, palette = np.arange(len(votes)), {True: _GREEN, False: _GREY}
    sns.barplot(x=classes, y=votes, hue=classes == label, palette=palette, legend=False, ax=axes)
    axes.set(xlabel="class", ylabel="votes", ylim=(0, max(votes.sum(), 1)))
    sns.despine(ax=axes)


def save_figure(figure: Figure, path: Path) -> None:
    """Save the figure atomically, and warn only once if the font lacks some letters."""
    with writing(path) as partial, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        figure.savefig(partial, dpi=120)
    # matplotlib warns once for each letter, and each time that it lays the text out.
    others = [
        warning
        for warning in warned
        if not re.match("Glyph|Matplotlib currently", str(warning.message))
    ]
    for other in others:
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    if len(others) < len(warned):
        warn(
            f"The font lacks some letters in {path.name}, which show as boxes. The tables have "
            "the names. To draw them, set matplotlib's font.family to a font that has them."
        )
