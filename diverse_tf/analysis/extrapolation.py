"""Extrapolate churn to more training rows, by a straight line on logarithmic axes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from diverse_tf.analysis.differences import LEVEL

MULTIPLES = (2, 4)  # of the training rows

# A fit's error falls no faster than 1 / sqrt(rows), and a rise is not assumed to go on.
_SLOPES = (-0.5, 0.0)
_HARDLY_LESS = 0.8  # of the churn is left at the largest multiple


class Point(NamedTuple):
    """Holds the churn, or a regression's mean change, at so many training `rows`."""

    rows: int
    value: float
    low: float
    high: float


def learning_curve(
    by_subset: Mapping[int, Sequence[float]], forecast: Point, train_rows: int
) -> dict[str, Any]:
    """Return the measured points, and those extrapolated to multiples of `train_rows`, as JSON.

    `by_subset` maps a number of rows to the churn on each subset of that size. Every size needs two
    subsets or more, and some churn. The slope is that of least squares through their means and the
    `forecast`, and the line is continued from the forecast.
    """
    sizes = sorted(by_subset)
    churns = [np.asarray(by_subset[size], float) for size in sizes]
    margins = _log_margins(churns)
    measured = [
        Point(size, churn.mean(), churn.mean() / np.exp(margin), churn.mean() * np.exp(margin))
        for size, churn, margin in zip(sizes, churns, margins, strict=True)
    ]
    measured.append(forecast)
    margins.append(np.log(forecast.high / forecast.value))
    # The slope is a weighted sum of the logarithms, so its margin follows from theirs.
    centred = np.log([point.rows for point in measured])
    centred -= centred.mean()
    weights = centred / np.square(centred).sum()
    slope = weights @ np.log([point.value for point in measured])
    slope_margin = np.linalg.norm(weights * margins)
    slopes = np.clip([slope, slope - slope_margin, slope + slope_margin], *_SLOPES)
    extrapolated = [_continued(forecast, multiple * train_rows, slopes) for multiple in MULTIPLES]
    return {
        "slope": float(slopes[0]),
        "hardly_falls": bool(extrapolated[-1].value > _HARDLY_LESS * forecast.value),
        "measured": [*map(_as_json, measured)],
        "extrapolated": [*map(_as_json, extrapolated)],
    }


def _log_margins(churns: Sequence[np.ndarray]) -> list[float]:
    """Return the half-width of the 95% interval of each size's mean, in logarithms.

    A size has too few subsets to show their spread, so all sizes share one, relative to their mean.
    """
    deviations = np.concatenate([churn / churn.mean() - 1 for churn in churns])
    degrees = len(deviations) - len(churns)
    spread = np.sqrt(np.square(deviations).sum() / degrees)
    return [stdtrit(degrees, 1 - LEVEL / 2) * spread / np.sqrt(len(churn)) for churn in churns]


def _continued(start: Point, rows: int, slopes: np.ndarray) -> Point:
    """Continue from `start` to so many rows, by the likeliest, steepest and flattest slope."""
    factor, lowest_factor, highest_factor = (rows / start.rows) ** slopes
    value = start.value * factor
    # The start is uncertain too, and independent margins add in squares.
    start_margin = np.log(start.high / start.value)
    below = np.hypot(start_margin, np.log(factor / lowest_factor))
    above = np.hypot(start_margin, np.log(highest_factor / factor))
    return Point(rows, value, value / np.exp(below), value * np.exp(above))


def _as_json(point: Point) -> dict[str, float]:
    figures = {name: float(figure) for name, figure in point._asdict().items()}
    return figures | {"rows": int(point.rows)}
