"""Compute the numbers of Riley and Collins's (2023) plots of single rows.

Each function takes a forecast's set, whose members are the retrainings.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.analysis.score_ranges import scores_in
from diverse_tf.data.files.spill import each
from diverse_tf.data.splits import evenly_spaced
from diverse_tf.sets.rashomon_set import RashomonSet

MOST_POINTS = 200_000
BANDS = 20


class RetrainedScores(NamedTuple):
    """These are the model's scores of some rows, and the retrainings' as (runs, rows)."""

    model: np.ndarray
    retrained: np.ndarray


def model_scores(runs: RashomonSet) -> np.ndarray:
    """Return the score that the user's model gives each row."""
    return scores_in(runs.reference, runs).astype(float)


def retrained_scores(runs: RashomonSet, most_points: int = MOST_POINTS) -> RetrainedScores:
    """Return every retraining's scores, for as many rows as `most_points` allows.

    The rows are evenly spaced in the order of the model's scores.
    """
    scores = model_scores(runs)
    count = max(most_points // len(runs), 2)
    rows = np.argsort(scores, kind="stable")[evenly_spaced(len(scores), count)]
    retrained = [scores_in(run[rows], runs, rows) for run in each(runs.predictions)]
    return RetrainedScores(scores[rows], np.array(retrained, float))


def band_means(scores: np.ndarray, figures: pd.DataFrame) -> pd.DataFrame:
    """Smooth the rows' `figures`: return their means, and the mean `score`, in bands of the score.

    The bands are equally wide. One without rows is left out.
    """
    inner_edges = np.linspace(scores.min(), scores.max(), BANDS + 1)[1:-1]
    bands = np.digitize(scores, inner_edges)
    return figures.assign(score=scores).groupby(bands).mean()


def instability_index(runs: RashomonSet) -> np.ndarray:
    """Return the share of the retrainings that decide each row otherwise than the model."""
    return runs.dissent.against / len(runs)
