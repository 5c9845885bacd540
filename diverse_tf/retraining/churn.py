"""From a few retrained models: how likely the next one is to change each decision."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from scipy.special import ndtr, stdtrit

from diverse_tf.analysis.differences import Z, values_differ
from diverse_tf.analysis.groups import among_the_rest
from diverse_tf.data.files.spill import each
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import differing

_NEAR_SHARE = 0.2
_POOLED_RUNS = 6  # how many runs' worth the pooled variance counts in a row's own
_LOG_SCALES = (-12.0, 6.0)


@dataclass(frozen=True)
class Calibration:
    """A run's margin on a row is taken to be normal, around the mean of the runs and the reference.

    Attributes:
        variance: between the runs, pooled over the rows that are nearest to changing.
        scale: on each row's deviation, such that the probabilities add up to the runs' churn.
    """

    variance: float
    scale: float

    @classmethod
    def of(cls, found: RashomonSet) -> "Calibration":
        """It reads no label."""
        mean, variance = _moments(found)
        nearest = np.argsort(mean, axis=None)[: math.ceil(_NEAR_SHARE * mean.size)]
        pooled, churn = max(variance.flat[nearest].mean(), 1e-30), _changes(found).mean()

        def excess(log_scale: float) -> float:
            probabilities = cls(pooled, math.exp(log_scale))._chances(mean, variance, len(found))
            return probabilities.mean() - churn

        low, high = _LOG_SCALES
        if excess(low) * excess(high) < 0:
            return cls(float(pooled), math.exp(scipy.optimize.brentq(excess, low, high)))
        return cls(float(pooled), 1.0)  # no run changes a decision, or they change most

    def probabilities(self, found: RashomonSet) -> np.ndarray:
        return self._chances(*_moments(found), len(found))

    def _chances(self, mean: np.ndarray, variance: np.ndarray, runs: int) -> np.ndarray:
        blended = (_POOLED_RUNS * self.variance + runs * variance) / (_POOLED_RUNS + runs)
        of_each_label = ndtr(-mean / (self.scale * np.sqrt(blended)))
        with np.errstate(divide="ignore"):
            return -np.expm1(np.log1p(-of_each_label).sum(axis=1))


def churn_facts(found: RashomonSet) -> dict[str, Any]:
    """For the summary. Without decisions, the like for the mean change of a prediction."""
    name, [(mean, low, high)] = metric_of(found), expectations(found, None).to_numpy().tolist()
    facts = {name: mean, f"{name}_interval": [low, high]}
    return facts | {"calibration": asdict(Calibration.of(found)) if found.task.decides else None}


def metric_of(found: RashomonSet) -> str:
    return "expected_churn" if found.task.decides else "expected_change"


def with_forecast(
    samples: pd.DataFrame, found: RashomonSet, summary: Mapping[str, Any]
) -> pd.DataFrame:
    """`samples` of `found`, with the column that a forecast adds."""
    if not summary["forecast"]:
        return samples
    if not found.task.decides:
        return samples.assign(expected_change=row_means(found))
    calibration = Calibration(**summary["forecast"]["calibration"])
    return samples.assign(flip_probability=calibration.probabilities(found))


def expectations(found: RashomonSet, codes: np.ndarray | None) -> pd.DataFrame:
    """A line per group: the runs' mean, and a 95% interval over the draws of runs and of rows."""
    changes, name = _changes(found), metric_of(found)
    codes = np.zeros(changes.shape[1], int) if codes is None else codes
    rows, by_row = np.bincount(codes), pd.Series(changes.mean(axis=0)).groupby(codes)
    by_run = np.array([np.bincount(codes, run) / rows for run in changes])
    of_runs = stdtrit(len(found) - 1, 0.975) * by_run.std(axis=0, ddof=1) / math.sqrt(len(found))
    # A group in which nothing changed is not known to be stable: count half a row more.
    variance = by_row.var(ddof=0).to_numpy() + found.task.decides * 0.25 / rows
    mean, half = by_run.mean(axis=0), np.hypot(of_runs, Z * np.sqrt(variance / rows))
    high = np.minimum(mean + half, 1 if found.task.decides else np.inf)
    return pd.DataFrame(
        {name: mean, f"{name}_low": np.maximum(mean - half, 0), f"{name}_high": high}
    )


def row_means(found: RashomonSet) -> np.ndarray:
    return _changes(found).mean(axis=0, dtype=float)


def _changes(found: RashomonSet) -> np.ndarray:
    """(runs, rows): whether a run changes the decision, or by how much it changes the quantity."""
    if not found.task.decides:
        return np.abs(found.predictions - found.reference)
    return np.array([differing(own, found.reference_decisions) for own in found.member_decisions()])


def _moments(found: RashomonSet) -> tuple[np.ndarray, np.ndarray]:
    """Of the margins. The reference is one more draw of its own recipe."""
    own = found.task.margins(found.reference, decisions := found.reference_decisions)
    total, square, count = np.zeros(own.shape), np.zeros(own.shape), len(found) + 1
    for predictions in each(found.predictions):
        total += (shift := found.task.margins(predictions, decisions) - own)
        square += shift**2
    return own + total / count, np.maximum(square - total**2 / count, 0) / (count - 1)


def churn_by_group(found: RashomonSet, codes: np.ndarray) -> dict[str, Any]:
    """In a forecast, the groups are tested on this."""
    values = pd.Series(row_means(found))
    rest = among_the_rest(np.bincount(codes, values), np.bincount(codes))
    tested = {"among_the_rest": rest, "p_value": values_differ(values, codes)}
    return {**expectations(found, codes), **tested}
