"""Say which of a model's outputs is a test row's score, and which way it speaks."""

import numpy as np

from diverse_tf.runs.run import Run


def votes_against(run: Run, rows: np.ndarray) -> np.ndarray:
    """Count the members that depart from the model's decision on these test `rows`.

    The result is (rows, classes), by the class that they decide instead. For a multi-label task it
    is (rows, labels), by the label that they decide otherwise.
    """
    rashomon_set = run.rashomon_set
    decisions = rashomon_set.reference_decisions[rows]
    votes = rashomon_set.votes()[rows]
    if decisions.ndim > 1:
        return np.where(decisions, len(rashomon_set) - votes, votes)
    votes[np.arange(len(rows)), decisions] = 0
    return votes


def score_columns(run: Run, rows: np.ndarray) -> np.ndarray | None:
    """Return the column of the predictions that is each row's score, or None for a regression.

    It is class 1 of two classes, the decided class of more, or the most doubtful label.
    """
    rashomon_set = run.rashomon_set
    if not rashomon_set.task.shape:
        return None
    if rashomon_set.task.is_binary:
        return np.ones(len(rows), int)
    if (decisions := rashomon_set.reference_decisions[rows]).ndim == 1:
        return decisions
    # That label has the most votes against it, and of several such the smallest margin.
    margins = rashomon_set.task.margins(rashomon_set.reference[rows], decisions)
    return np.lexsort([margins, -votes_against(run, rows)])[:, 0]


def sides_of(run: Run, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which column of the predictions to explain for these test `rows`, and its sign.

    The column is that of `score_columns`, or 0 for a regression. The sign is 1 if a higher score
    supports the model's decision, or if there is no decision, and -1 otherwise.
    """
    rashomon_set = run.rashomon_set
    outputs = score_columns(run, rows)
    outputs = np.zeros(len(rows), int) if outputs is None else outputs
    if not rashomon_set.task.decides:
        return outputs, np.ones(len(rows))
    decisions = rashomon_set.reference_decisions[rows]
    if decisions.ndim > 1:
        decisions = decisions[np.arange(len(rows)), outputs]
    # Of many classes, the score is that of the decided one, so it always speaks for it.
    elif not rashomon_set.task.is_binary:
        return outputs, np.ones(len(rows))
    return outputs, np.where(decisions, 1.0, -1.0)
