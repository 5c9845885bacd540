"""Present refits as candidates, for a rule to admit or for a forecast to measure."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diverse_tf.models.retrainer import Refit, Retrainer
from diverse_tf.models.rows import Scored
from diverse_tf.sets.admission import Admission, Candidates, validation_columns


def refit_candidates(
    retrainer: Retrainer,
    refits: Sequence[Refit],
    lines: Sequence[Mapping[str, Any]],
    admission: Admission,
    notes_guards: bool,
) -> Candidates:
    """Score the refits on the validation rows, and return them as candidates for a set.

    `lines` has, for each refit, the first columns of its line in the table, such as its seed. With
    `notes_guards`, a caveat says how many members would fail guards that are not applied.
    """

    def evaluate(split: str, chosen: np.ndarray) -> Iterator[Scored]:
        return retrainer.evaluate(split, [refits[index] for index in chosen])

    leading = {name: [line[name] for line in lines] for name in lines[0]}
    scores = validation_columns(admission.reference_metrics, retrainer.evaluate("val", refits))
    return Candidates(admission, admission.table(leading | scores, notes_guards), evaluate)
