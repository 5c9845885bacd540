"""Plot the five metrics against ε, from the table of a sweep."""

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

LABELS = {
    "rashomon_ratio": "Rashomon ratio",
    "discrepancy": "Discrepancy",
    "ambiguity": "Ambiguity",
    "vpr": "VPR",
    "capacity": "Rashomon capacity",
    "epsilon": "ε",
    "latent_dim": "d",
    "sigma0": "σ0",
    "lam": "λ",
}
_METRICS = list(LABELS)[:5]
_MARKERS = "osD^vP<>Xh"


def metric_lines(
    table: pd.DataFrame, hue: str, x: str = "epsilon", row: str | None = None, covered: int = 50
) -> Figure:
    """Plot each metric's median and the middle `covered` percent of runs, against `x`.

    `table` has a line for each run. Each value of its column `hue` gets a line, set a little apart
    from the others, and each value of the column `row` gets a row of panels. These are the paper's
    Fig. 2 and 4 to 9. An empty set counts as a ratio of 0 and has no other metric.
    """
    rows = list(table.groupby(row, sort=False)) if row else [("", table)]
    figure = Figure(figsize=(16, 2.6 * len(rows) + 0.9), layout="constrained")
    levels = list(table[hue].unique())
    for axes, (title, part) in zip(figure.subplots(len(rows), 5, squeeze=False), rows, strict=True):
        for panel, metric in zip(axes, _METRICS, strict=True):
            _panel(panel, part, x, metric, hue, levels, covered)
        axes[0].set_ylabel(f"{title}\n{LABELS[_METRICS[0]]}".strip())
        axes[0].set_ylim(-0.05, 1.05)
    # Replace the panels' legends by one for the whole figure.
    handles, names = figure.axes[0].get_legend_handles_labels()
    for panel in figure.axes:
        panel.legend([], [], frameon=False)
    if len(levels) > 1:
        figure.legend(
            handles, names, title=LABELS.get(hue, hue), loc="outside right upper", frameon=False
        )
    return figure


def _panel(
    axes: Axes, table: pd.DataFrame, x: str, y: str, hue: str, levels: list, covered: int
) -> None:
    """Plot the median of the metric `y` against `x`, with bars over the middle `covered` percent.

    `levels` lists all values of the column `hue`, so that each has the same look in every panel.
    """
    sns.pointplot(
        table.astype({hue: str, y: float}),
        x=x,
        y=y,
        hue=hue,
        hue_order=[str(level) for level in levels],
        estimator="median",
        errorbar=("pi", covered),
        dodge=0.4 if len(levels) > 1 else False,
        palette=sns.color_palette("colorblind", len(levels)),
        markers=[_MARKERS[index % len(_MARKERS)] for index in range(len(levels))],
        markersize=4,
        linewidth=1.2,
        ax=axes,
    )
    axes.set(xlabel=LABELS.get(x, x), ylabel=LABELS[y])
    least = 1 if y == "capacity" else 0  # from the metric's floor, so that small changes look small
    span = max(axes.get_ylim()[1] - least, 1e-3)
    axes.set_ylim(least - 0.04 * span, least + 1.04 * span)
    axes.ticklabel_format(axis="y", useOffset=False)
    if table[y].isna().all():
        axes.text(0.5, 0.5, "every set is empty", ha="center", transform=axes.transAxes)
    sns.despine(ax=axes)
