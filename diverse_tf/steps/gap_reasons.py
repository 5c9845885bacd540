"""Find the columns that account for the gap in scores, where a group gets a decision less often."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.files.storage import read_json, write_json
from diverse_tf.errors import DiverseError
from diverse_tf.reasons.cells import Cells
from diverse_tf.reasons.gaps import gap_by_column, spread_sample
from diverse_tf.runs.disparities import Disparity
from diverse_tf.runs.run import OWN_ROWS, RANKING
from diverse_tf.runs.uneven import GAP_REASONS, uneven_pairs
from diverse_tf.steps.context import Context
from diverse_tf.steps.explainer import Explainer
from diverse_tf.steps.measured import MeasuredSet
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import FindingStep, Work

_FILE = "gap_reasons.json"
_MOST_DISPARITIES = 4
# The mixed rows of all the walks, and their estimated time. Either may set their number.
_MOST_ROWS = 2**14
_MOST_SECONDS = 0.3
_LEAST_PAIRS, _MOST_PAIRS = 16, 256


class GapReasonsStep(FindingStep[dict[str, Any]]):
    """Splits each gap among the columns. `runs.uneven.column_shares` reads the value."""

    name = GAP_REASONS
    needs = (SEARCH,)
    uses = (OWN_ROWS, RANKING)
    files = (_FILE,)

    def __init__(self, context: Context) -> None:
        self.preprocess = context.user_data.preprocess

    def run(self, work: Work) -> dict[str, Any]:
        judged = replace(work.results[SEARCH].run, provenance=work.provenance)
        disparities = [pair for pair in uneven_pairs(judged) if pair.decision is not None]
        # With one table, only the step for its own rows has the user's model.
        source: MeasuredSet = work.results.get(OWN_ROWS) or work.results[SEARCH]
        run = replace(source.run, findings={RANKING: work.results.get(RANKING)})
        if not disparities or "test_rows" not in run.rows:
            return {}
        explainer = Explainer(replace(source, run=run), self.preprocess, None)
        try:
            return _split_gaps(explainer, disparities[:_MOST_DISPARITIES], work.rng)
        except DiverseError:  # the rows have no columns, as with images or one text
            return {}

    @classmethod
    def save(cls, value: dict[str, Any], folder: Path) -> None:
        if value:
            write_json(folder / _FILE, value)

    @classmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> dict[str, Any] | None:
        return read_json(folder / _FILE) if (folder / _FILE).exists() else None


def _split_gaps(
    explainer: Explainer, disparities: list[Disparity], rng: np.random.Generator
) -> dict[str, Any]:
    """Return the columns' "names", "effects" and "errors" for each disparity, by its key."""
    columns = explainer.columns
    if not columns.is_a_table or len(columns) < 2:
        return {}
    rows = min(_MOST_ROWS, _MOST_SECONDS / explainer.row_seconds) / len(disparities)
    pairs = int(np.clip(rows / (2 * len(columns) + 2), _LEAST_PAIRS, _MOST_PAIRS))
    return {each.key: _split_gap(explainer, each, pairs, rng) for each in disparities}


def _split_gap(
    explainer: Explainer, disparity: Disparity, pairs: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Walk from so many rows of the lower group to as many of the higher one."""
    run = explainer.run

    def toward_the_decision(predictions: np.ndarray) -> np.ndarray:
        if predictions.ndim > 1:
            return predictions[:, disparity.decision]
        return predictions if disparity.decision else -predictions

    def sample(is_in_group: np.ndarray) -> Cells:
        rows = np.flatnonzero(is_in_group)
        scores = toward_the_decision(run.rashomon_set.reference[rows])
        chosen = rows[spread_sample(scores, pairs, rng)]
        return explainer.of_stored(run.rows["test_rows"].take(chosen))

    effects, errors = gap_by_column(
        lambda cells: toward_the_decision(explainer.own_predictions(cells)),
        explainer.columns,
        sample(disparity.lower.rows),
        sample(disparity.higher.rows),
        rng,
    )
    names = explainer.columns.names
    return {"names": names, "effects": effects.tolist(), "errors": errors.tolist()}
