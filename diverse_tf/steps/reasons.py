"""Find the leading reasons for the model's decisions, for the test rows on a review's page."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.files.storage import read_arrays, write_arrays
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Cost
from diverse_tf.reasons.shared import LEADING
from diverse_tf.runs.row_scores import sides_of
from diverse_tf.runs.run import RANKING, REASONS
from diverse_tf.steps.explainer import LEAST_ORDERS, MIXING_SECONDS, Explainer
from diverse_tf.steps.measured import MeasuredSet
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import FindingStep, Work

_FILE = "reasons.npz"
# The page's mixed rows for each case: at least, and at most where a review has few test rows.
_LEAST_ROWS = 160
_MOST_ROWS = 4096
_AMPLE_ROWS = 2**19  # in all
_SECONDS_A_MINUTE = 10.0


class ReasonsStep(FindingStep[dict[str, np.ndarray]]):
    """Explains as many test rows as the review's `minutes` allow. `Run.reasons` has the arrays."""

    name = REASONS
    uses = (RANKING,)  # for the features' names
    files = (_FILE,)

    def __init__(self, data: Data, minutes: float, source: str = SEARCH) -> None:
        """`source` is the step whose models and test rows are explained."""
        self.needs = (source,)
        self.preprocess = data.preprocess
        self.minutes = minutes

    def run(self, work: Work) -> dict[str, np.ndarray]:
        searched: MeasuredSet = work.results[self.needs[0]]
        run = replace(searched.run, findings={RANKING: work.results.get(RANKING)})
        explainer = Explainer(replace(searched, run=run), self.preprocess, None)
        return leading_reasons(explainer, self.minutes)

    @classmethod
    def save(cls, value: dict[str, np.ndarray], folder: Path) -> None:
        if value:
            write_arrays(folder / _FILE, value)

    @classmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        return read_arrays(folder / _FILE) if (folder / _FILE).exists() else None


def seconds_of_reasons(data: Data, cost: Cost, minutes: float) -> float:
    """Estimate in advance the seconds that `leading_reasons` will take, to plan a review.

    `cost` is the model's time for one row. Images take none, since the page gives them no reasons.
    """
    test = data.splits["test"]
    if any(array.ndim > 2 for array in test.as_given.inputs):
        return 0.0
    case_seconds = _LEAST_ROWS * (MIXING_SECONDS + cost.seconds + cost.front_seconds)
    return min(len(test) * case_seconds, _SECONDS_A_MINUTE * minutes)


def leading_reasons(explainer: Explainer, minutes: float) -> dict[str, np.ndarray]:
    """Return the model's reasons for a review's page, for as many test rows as `minutes` allow.

    For each of the "rows", "features" has indices into "names", strongest first and padded with -1.
    "effects" are their Shapley values, and "errors" the sampling errors of those. The result is
    empty if the rows are no table, were not stored, or cannot be explained.
    """
    run = explainer.run
    try:
        columns = explainer.columns
        if not columns.is_a_table or "test_rows" not in run.rows:
            return {}
        # The budget counts mixed rows: blends of a case with a typical row, which the model
        # predicts. The most interesting cases come first, and share it equally.
        affordable = _SECONDS_A_MINUTE * minutes / explainer.row_seconds
        min_rows = max(_LEAST_ROWS, len(columns) * LEAST_ORDERS)
        rows = run.by_interest[: int(affordable / min_rows) + 1]
        rows_per_case = int(
            np.clip(min(affordable, _AMPLE_ROWS) / len(rows), _LEAST_ROWS, _MOST_ROWS)
        )
        cells = explainer.of_stored(run.rows["test_rows"].take(rows))
        # An effort of 0 members queries only the user's model.
        reasons, _ = explainer.reasons(cells, *sides_of(run, rows), (0, rows_per_case))
    except DiverseError:  # `explain` says why
        return {}
    sizes = np.abs(reasons.effects) * reasons.are_leading()
    # A case has up to `LEADING` reasons for its decision, and as many against.
    features = np.argsort(-sizes, axis=1, kind="stable")[:, : 2 * LEADING]
    sizes, effects, errors = (
        np.take_along_axis(table, features, axis=1).astype(np.float32)
        for table in (sizes, reasons.effects, reasons.errors)
    )
    return {
        "rows": rows,
        "names": np.array(columns.names),
        "features": np.where(sizes > 0, features, -1),
        "effects": effects,
        "errors": errors,
    }
