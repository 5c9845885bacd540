"""Measure every candidate by the same figures, whichever goal it was made for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from diverse_tf.analysis.calibration import calibration_slope
from diverse_tf.analysis.groups import is_large
from diverse_tf.analysis.ratios import impact_ratio
from diverse_tf.analysis.risk_metrics import gives_risks
from diverse_tf.data.annotations import SMALL
from diverse_tf.data.files.spill import each
from diverse_tf.data.prepared import Data
from diverse_tf.improving.builds import Rebuilt
from diverse_tf.improving.trade_off import SplitResults
from diverse_tf.retraining.withdrawn import rarer_decisions
from diverse_tf.sets.guarded_figures import FIGURES, Outcome

# A figure of the groups covers those that a default limit counts. With this suffix, it covers all
# that have `SMALL` rows, as a stated limit does.
OF_ALL_GROUPS = "_of_all_groups"

COLUMNS = (
    *("loss", "auc", "accuracy", "calibration_slope"),
    *("expected_churn", "withdrawn", "group_churn", f"group_churn{OF_ALL_GROUPS}"),
    *("impact_ratio", f"impact_ratio{OF_ALL_GROUPS}", f"selection_gap{OF_ALL_GROUPS}"),
)


def standings(results: SplitResults, data: Data, churns: Sequence[Rebuilt]) -> pd.DataFrame:
    """Return the `COLUMNS` of the user's model and then of each candidate, on one split.

    `churns` has each candidate's, or is empty. A figure that was not measured is NaN.
    """
    members = results.rashomon_set
    all_predictions = [members.reference, *each(members.predictions)]
    all_decisions = [members.reference_decisions, *results.candidate_decisions]
    row_churns: list[np.ndarray | None] = [None] * len(all_decisions)
    if churns:
        # The user's model has the most refits beside the candidate with the narrowest interval.
        surest = min(churns, key=lambda churn: churn.paired.before_high - churn.paired.before_low)
        row_churns = [surest.before, *(churn.after for churn in churns)]
    counts_both = data.annotations.favourable is None
    lines = [
        _fit(results, predictions, decisions)
        | _ratios(results, decisions, counts_both)
        | ({} if row_churn is None else _churn(results, decisions, row_churn))
        for predictions, decisions, row_churn in zip(
            all_predictions, all_decisions, row_churns, strict=True
        )
    ]
    return pd.DataFrame(lines).reindex(columns=COLUMNS).astype(float)


def _fit(results: SplitResults, predictions: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
    """Return how well a model fits, if the rows have labels."""
    labels = results.split.labels
    truth = results.cases.truth
    if labels is None or truth is None:
        return {}
    task = results.rashomon_set.task
    figures = {
        "loss": task.mean_loss(labels, predictions, results.split.weights),
        "accuracy": np.mean(decisions == truth),
    }
    if task.is_binary:
        outcome = Outcome(decisions, truth, task.ranking_scores(predictions))
        figures["auc"], _ = FIGURES["auc"](outcome)
    if gives_risks(results.rashomon_set):
        figures["calibration_slope"] = calibration_slope(predictions, labels)
    return figures


def _churn(results: SplitResults, decisions: np.ndarray, by_row: np.ndarray) -> dict[str, float]:
    """Return what a retraining changes: overall, of the rarer decisions, and in the worst group."""
    rarer = rarer_decisions(decisions, results.rashomon_set.task.top_share is not None)
    withdrawn = [by_row[decisions == decision].mean() for decision in rarer]
    figures = {"expected_churn": by_row.mean(), "withdrawn": max(withdrawn, default=np.nan)}
    for suffix in ("", OF_ALL_GROUPS):
        shares = _by_group(results, by_row, suffix)
        figures[f"group_churn{suffix}"] = max(map(max, shares), default=np.nan)
    return figures


def _ratios(results: SplitResults, decisions: np.ndarray, counts_both: bool) -> dict[str, float]:
    """Return the lowest selection rate over the highest, in the worst grouping, and the widest gap.

    If the user has not said which decision people want, the default limit `counts_both`.
    """
    if (positive := results.cases.positive) is None:
        return {}

    def lowest(all_rates: Sequence[np.ndarray]) -> float:
        return min(map(impact_ratio, all_rates), default=np.nan)

    of_large, of_all = (
        [rates for rates in _by_group(results, decisions == positive, suffix) if len(rates) > 1]
        for suffix in ("", OF_ALL_GROUPS)
    )
    if counts_both:
        of_large += [1 - rates for rates in of_large]
    return {
        "impact_ratio": lowest(of_large),
        f"impact_ratio{OF_ALL_GROUPS}": lowest(of_all),
        f"selection_gap{OF_ALL_GROUPS}": max(map(np.ptp, of_all), default=np.nan),
    }


def _by_group(results: SplitResults, values: np.ndarray, suffix: str) -> list[np.ndarray]:
    """Return, for each grouping that has any, the mean of `values` in each group that counts."""
    means = []
    for _, codes, _ in results.groupings:
        rows = np.bincount(codes)
        counts = rows >= SMALL if suffix else is_large(rows, len(codes))
        if counts.any():
            means.append(np.bincount(codes, values)[counts] / rows[counts])
    return means
