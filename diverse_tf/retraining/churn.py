"""What the runs of a forecast show: the churn, in all and by group."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import values_differ
from diverse_tf.analysis.groups import among_the_rest
from diverse_tf.retraining.chances import Calibration, changes_of
from diverse_tf.retraining.expectation import Expectation
from diverse_tf.retraining.withdrawn import withdrawn_facts
from diverse_tf.sets.rashomon_set import RashomonSet


def churn_facts(found: RashomonSet, counts_the_model: bool) -> dict[str, Any]:
    """For the summary. Without decisions, the like for the mean change of a prediction."""
    name, [(mean, low, high)] = metric_of(found), expectations(found, None).to_numpy().tolist()
    facts = {name: mean, f"{name}_interval": [low, high]} | withdrawn_facts(found)
    if not found.task.decides:
        return facts | {"calibration": None, "bands": None}
    calibration = Calibration.of(found, counts_the_model)
    return facts | {"calibration": asdict(calibration), "bands": calibration.bands(found)}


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
    changes, name = changes_of(found), metric_of(found)
    expected = Expectation.of(changes, np.zeros(changes.shape[1], int) if codes is None else codes)
    low, high = expected.interval()
    return pd.DataFrame({name: expected.mean, f"{name}_low": low, f"{name}_high": high})


def row_means(found: RashomonSet) -> np.ndarray:
    return changes_of(found).mean(axis=0, dtype=float)


def churn_by_group(found: RashomonSet, codes: np.ndarray) -> dict[str, Any]:
    """In a forecast, the groups are tested on this."""
    values = pd.Series(row_means(found))
    rest = among_the_rest(np.bincount(codes, values), np.bincount(codes))
    tested = {"among_the_rest": rest, "p_value": values_differ(values, codes)}
    return {**expectations(found, codes), **tested}
