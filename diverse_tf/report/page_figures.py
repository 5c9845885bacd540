"""Draw the report's pictures as data URLs. None holds user text: the page sets that itself.

Matplotlib is slow to import, so only the functions that draw images load it.
"""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.report.plots.chart import (
    BLUE,
    RED,
    Axis,
    Chart,
    Series,
    Style,
    Unit,
    limits_around,
    limits_from_zero,
)
from diverse_tf.report.plots.svg import image_url

_LINES = (Style(RED), Style(BLUE, mark="dashes"))
_UNITS: dict[str, Unit] = {"members": "count", "coverage": "share"}
_MOST_MARKED = 20
_LONGEST_SIDE = 128
_NUMBERED_PATCHES = 10


def curves(
    table: pd.DataFrame,
    x: str,
    lines: Mapping[str, str],
    labels: tuple[str, str],
    from_zero: bool,
    in_shares: bool = True,
) -> str:
    """Plot columns of `table` against the column `x`, and return the image as a data URL.

    `lines` gives the legend's name for each of at most two columns, and `labels` names the x and y
    axes. `from_zero` starts both axes at 0, and `in_shares` shows y as a percentage.
    """
    series = []
    for (column, name), style in zip(lines.items(), _LINES, strict=False):
        series.append(Series(table[x], table[column], style, name))
        if len(table) <= _MOST_MARKED:
            series.append(Series(table[x], table[column], Style(style.colour, 4, "dots")))
    limits = limits_from_zero if from_zero else limits_around
    x_axis = Axis(labels[0], *limits(table[x]), _UNITS.get(x, "number"))
    values = table[list(lines)].to_numpy(float)
    y_axis = Axis(labels[1], *limits(values), "share" if in_shares else "number")
    return image_url(Chart(x_axis, y_axis, series))


def images_of(inputs: tuple[np.ndarray, ...]) -> np.ndarray | None:
    """Return the inputs as (rows, height, width, channels), or None if they are not images."""
    images = np.asarray(inputs[0])
    if len(inputs) > 1 or images.dtype.kind not in "biuf" or not len(images):
        return None
    # Channels that come first, as in PyTorch, are moved to the end.
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4) and images.shape[1] in (1, 3):
        images = np.moveaxis(images, 1, -1)
    images = images[..., None] if images.ndim == 3 else images
    is_image = images.ndim == 4 and images.shape[3] in (1, 3, 4) and min(images.shape[1:3]) >= 4
    return images if is_image else None


def pictures(inputs: tuple[np.ndarray, ...]) -> list[str] | None:
    """Return a data URL for each row, or None if the rows are not images.

    All are scaled alike, from their common range.
    """
    if (images := images_of(inputs)) is None:
        return None
    from matplotlib.image import imsave

    # Divide and round up, so that no side keeps more than `_LONGEST_SIDE` pixels.
    stride = -(-max(images.shape[1:3]) // _LONGEST_SIDE)
    addresses = []
    for image in _in_colour(images[:, ::stride, ::stride]):
        file = io.BytesIO()
        imsave(file, image, format="png")
        addresses.append(_data_url(file))
    return addresses


def patch_map(heat: np.ndarray, ranks: np.ndarray, images: Any, size: int | None) -> str:
    """Draw the patches' importances and ranks over the mean of `images`, if there are any.

    `heat` and `ranks` are both (patch rows, patch columns). `size` is a patch's side in pixels, or
    None to infer it from the grid. The result is a data URL.
    """
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(8, 3.8), layout="constrained")
    panel_count = 1 if images is None else 2
    panels = figure.subplots(1, panel_count, sharex=True, sharey=True, squeeze=False)[0]
    axes = panels[-1]
    height, width = heat.shape
    if images is not None:
        sides = np.array(images.shape[1:3])
        # The axes count patches, so measure the image in patches too.
        height, width = sides / (size or np.ceil(sides / heat.shape).max())
        mean = _in_colour(images.mean(axis=0, dtype=float, keepdims=True))[0]
        for panel, opacity in zip(panels, (1, 0.3), strict=True):
            panel.imshow(mean, extent=(-0.5, width - 0.5, height - 0.5, -0.5), alpha=opacity)
    reds = ListedColormap([(0.85, 0.1, 0.05, opacity) for opacity in np.linspace(0, 0.75, 64)])
    heatmap = axes.imshow(heat, cmap=reds, vmin=0, vmax=max(heat.max(), 1e-12))
    figure.colorbar(heatmap, label="rise of the loss when it is shuffled")
    if max(heat.shape) <= _NUMBERED_PATCHES:
        for (row, column), rank in np.ndenumerate(ranks):
            # The last patches may be cut short.
            x, y = min(column, (column + width - 1) / 2), min(row, (row + height - 1) / 2)
            axes.text(x, y, f"{rank:g}", ha="center", va="center", fontsize=9)
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    panels[0].set(ylabel="patch row")
    for panel in panels:
        panel.set(xlabel="patch column")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return _data_url(file)


def _in_colour(images: np.ndarray) -> np.ndarray:
    """Return the images as RGB from 0 to 1: alpha is dropped, and grey is repeated three times."""
    images = images[..., :3].astype(float)
    return np.repeat((images - images.min()) / (np.ptp(images) or 1), 3 // images.shape[3], axis=3)


def _data_url(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
