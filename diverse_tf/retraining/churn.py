"""Measure the churn of a forecast's runs, overall and by group."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.clusters import design_effect, weakened
from diverse_tf.analysis.differences import values_differ
from diverse_tf.analysis.groups import among_the_rest
from diverse_tf.retraining.chances import Calibration, changes_of
from diverse_tf.retraining.expectation import Expectation
from diverse_tf.retraining.withdrawn import withdrawn_facts
from diverse_tf.sets.rashomon_set import RashomonSet


def churn_facts(runs: RashomonSet, counts_the_model: bool) -> dict[str, Any]:
    """Return the summary's churn figures or, without decisions, those of the mean change.

    `counts_the_model` says whether the user's model is like its retrainings, and so counts as one
    more of them in each row's probability of changing.
    """
    name = metric_of(runs)
    [(mean, low, high)] = expectations(runs, None).to_numpy().tolist()
    facts = {name: mean, f"{name}_interval": [low, high]} | withdrawn_facts(runs)
    if not runs.task.decides:
        return facts | {"calibration": None, "bands": None}
    calibration = Calibration.of(runs, counts_the_model)
    return facts | {"calibration": asdict(calibration), "bands": calibration.bands(runs)}


def metric_of(runs: RashomonSet) -> str:
    """Return the name of the forecast's main metric."""
    return "expected_churn" if runs.task.decides else "expected_change"


def with_forecast(
    samples: pd.DataFrame, rashomon_set: RashomonSet, summary: Mapping[str, Any]
) -> pd.DataFrame:
    """Return the set's `samples`, with the column that a forecast adds if the run is one."""
    if not summary["forecast"]:
        return samples
    if not rashomon_set.task.decides:
        return samples.assign(expected_change=row_means(rashomon_set))
    calibration = Calibration(**summary["forecast"]["calibration"])
    return samples.assign(flip_probability=calibration.probabilities(rashomon_set))


def expectations(runs: RashomonSet, codes: np.ndarray | None) -> pd.DataFrame:
    """Return each group's mean change, with a 95% interval over the draws of runs and rows.

    `codes` numbers each row's group from 0. With None, all the rows are one group.
    """
    changes = changes_of(runs)
    name = metric_of(runs)
    codes = np.zeros(changes.shape[1], int) if codes is None else codes
    expected = Expectation.of(changes, codes, runs.clusters)
    low, high = expected.interval()
    return pd.DataFrame({name: expected.mean, f"{name}_low": low, f"{name}_high": high})


def row_means(runs: RashomonSet) -> np.ndarray:
    """Return each row's change, averaged over the runs."""
    return changes_of(runs).mean(axis=0, dtype=float)


def churn_by_group(runs: RashomonSet, codes: np.ndarray) -> dict[str, Any]:
    """Return the columns of a table of each group's churn, tested against the other rows' churn.

    `codes` numbers each row's group from 0. The p-values allow for rows that come in clusters.
    """
    row_churn = pd.Series(row_means(runs))
    rest = among_the_rest(np.bincount(codes, row_churn), np.bincount(codes))
    effect = design_effect(row_churn.to_numpy(), runs.clusters, codes)
    tested = {"among_the_rest": rest, "p_value": weakened(values_differ(row_churn, codes), effect)}
    return {**expectations(runs, codes), **tested}
