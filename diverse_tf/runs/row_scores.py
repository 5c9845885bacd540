"""Say which of a model's outputs is a test row's score, and which way it speaks."""

import numpy as np

from diverse_tf.runs.run import Run


def votes_against(run: Run, rows: np.ndarray) -> np.ndarray:
    """Count the members that depart from each row's decision, by the option that they take."""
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
    margins = rashomon_set.task.margins(rashomon_set.reference[rows], decisions)
    return np.lexsort([margins, -votes_against(run, rows)])[:, 0]


def sides_of(run: Run, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the output that is each row's score, and the direction of its decision.

    The direction is 1 if a higher score supports the decision, and -1 otherwise.
    """
    rashomon_set = run.rashomon_set
    outputs = score_columns(run, rows)
    outputs = np.zeros(len(rows), int) if outputs is None else outputs
    if not rashomon_set.task.decides:
        return outputs, np.ones(len(rows))
    decisions = rashomon_set.reference_decisions[rows]
    if decisions.ndim > 1:
        decisions = decisions[np.arange(len(rows)), outputs]
    elif not rashomon_set.task.is_binary:
        return outputs, np.ones(len(rows))
    return outputs, np.where(decisions, 1.0, -1.0)
