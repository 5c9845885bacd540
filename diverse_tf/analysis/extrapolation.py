"""Extrapolate churn to more training rows, by a straight line on logarithmic axes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from diverse_tf.analysis.differences import LEVEL

_MULTIPLES = (2, 4)  # of the training rows
# A fit's error falls no faster than 1 / sqrt(rows), and a rise is not assumed to go on.
_SLOPES = (-0.5, 0.0)
# Such curves bend towards that fastest fall, so the slope ahead is steeper than the one behind.
_STEEPENING = 1.5
_SLOPE_MARGIN = 0.25  # how far the real slope may well be from the extrapolated one
_HARDLY_LESS = 0.8  # of the churn is left at the largest multiple


class Point(NamedTuple):
    """Holds the churn, or a regression's mean change, at so many training `rows`."""

    rows: int
    value: float
    low: float
    high: float


def slope_ahead(score_changes: Mapping[int, float]) -> float:
    """Return the slope at which log churn is expected to fall with the log of further rows.

    `score_changes` maps a number of rows to the mean change of the scores under retraining. Churn
    is about proportional to that, and far noisier, as it counts only the rows at the threshold.
    """
    slope, _ = np.polyfit(np.log([*score_changes]), np.log([*score_changes.values()]), 1)
    return float(np.clip(_STEEPENING * slope, *_SLOPES))


def learning_curve(
    by_subset: Mapping[int, Sequence[float]], forecast: Point, slope: float, train_rows: int
) -> dict[str, Any]:
    """Return the measured points, and those extrapolated to multiples of `train_rows`, as JSON.

    `by_subset` maps a number of rows to the churn on each subset of that size. Every size needs two
    subsets or more, and some churn. The line goes on from the `forecast` at this `slope`.
    """
    extrapolated = [_continued(forecast, multiple * train_rows, slope) for multiple in _MULTIPLES]
    return {
        "slope": slope,
        "hardly_falls": bool(extrapolated[-1].value > _HARDLY_LESS * forecast.value),
        "measured": [*map(_as_json, [*_means(by_subset), forecast])],
        "extrapolated": [*map(_as_json, extrapolated)],
    }


def _means(by_subset: Mapping[int, Sequence[float]]) -> list[Point]:
    """Return each size's mean churn with its 95% interval, from the fewest rows to the most.

    A size has too few subsets to show their spread, so all sizes share one, relative to their mean.
    """
    churns = [np.asarray(churn) for churn in by_subset.values()]
    deviations = np.concatenate([churn / churn.mean() - 1 for churn in churns])
    degrees = len(deviations) - len(by_subset)
    spread = np.sqrt(np.square(deviations).sum() / degrees)
    points = []
    for rows, churn in sorted(by_subset.items()):
        mean = float(np.mean(churn))
        factor = np.exp(stdtrit(degrees, 1 - LEVEL / 2) * spread / np.sqrt(len(churn)))
        points.append(Point(rows, mean, mean / factor, mean * factor))
    return points


def _continued(start: Point, rows: int, slope: float) -> Point:
    """Continue from `start` to so many rows, with a range for the errors of it and of the slope."""
    distance = np.log(rows / start.rows)
    value = start.value * np.exp(slope * distance)
    steepest, flattest = np.clip([slope - _SLOPE_MARGIN, slope + _SLOPE_MARGIN], *_SLOPES)
    # In logarithms, independent margins add in squares.
    start_margin = np.log(start.high / start.value)
    below = np.hypot(start_margin, (slope - steepest) * distance)
    above = np.hypot(start_margin, (flattest - slope) * distance)
    return Point(rows, value, value / np.exp(below), value * np.exp(above))


def _as_json(point: Point) -> dict[str, float]:
    figures = {name: float(figure) for name, figure in point._asdict().items()}
    return figures | {"rows": int(point.rows)}
