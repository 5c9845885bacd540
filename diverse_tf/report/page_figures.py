"""The report's pictures, as data addresses. None holds users' text: the page sets that itself."""

import base64
import io
from collections.abc import Mapping

import matplotlib.image
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_COLOURS = ("#b3362b", "#1f6fb2", "#6b7280")
_LONGEST_SIDE = 256


def curves(
    table: pd.DataFrame,
    x: str,
    lines: Mapping[str, str],
    labels: tuple[str, str],
    from_zero: bool,
    in_shares: bool = True,
) -> str:
    """`lines` gives the legend's name for each column."""
    figure = Figure(figsize=(4.3, 3), layout="constrained")
    axes = figure.subplots()
    for (column, name), colour, dashes in zip(lines.items(), _COLOURS, ("-", "--"), strict=False):
        marker = "o" if len(table) <= 20 else ""
        axes.plot(table[x], table[column], dashes + marker, markersize=4, color=colour, label=name)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    if from_zero:
        axes.set(xlim=(0, None), ylim=(0, 1.05 * axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=x == "members"))
    if x == "coverage":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if in_shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=170)
    return _address(file)


def pictures(inputs: tuple[np.ndarray, ...]) -> list[str] | None:
    """One for each row, if the rows are images. All are scaled alike, from their own range."""
    images = inputs[0]
    if len(inputs) > 1 or images.dtype.kind not in "biuf" or not len(images):
        return None
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4) and images.shape[1] in (1, 3):
        images = np.moveaxis(images, 1, -1)
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or min(images.shape[1:3]) < 4:
        return None
    stride = -(-max(images.shape[1:3]) // _LONGEST_SIDE)
    images = images[:, ::stride, ::stride, :3].astype(float)
    addresses = []
    for image in (images - images.min()) / (np.ptp(images) or 1):
        file = io.BytesIO()
        matplotlib.image.imsave(file, np.repeat(image, 3 // image.shape[2], axis=2), format="png")
        addresses.append(_address(file))
    return addresses


def _address(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
