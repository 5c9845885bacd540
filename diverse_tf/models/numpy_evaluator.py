"""`NumpyEvaluator` is the `Evaluator` that any `Knobs` get by default."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.models.array_backend import ArrayBackend
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.rows import Predicted, Rows, Scores, scored_rows, scores_of
from diverse_tf.tasks import Task

CHUNK_ROWS = 1024


class GivesLogits(Protocol):
    """Is the part of `Knobs` that the evaluator runs. The members are described there."""

    task: Task
    identity: np.ndarray

    @property
    def backend(self) -> ArrayBackend: ...

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any: ...

    def logits(self, hidden: Any, modulations: Any) -> Any: ...


class NumpyEvaluator(Evaluator):
    """Scores the predictions of `Knobs` in NumPy. It keeps no state, so threads may share it."""

    compiler = "none"

    def __init__(
        self,
        knobs: GivesLogits,
        predict: Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray] | None = None,
        *,
        members_at_once: int | None = 1,
        chunk_rows: int = CHUNK_ROWS,
    ) -> None:
        """Evaluate `knobs` by their `logits`, unless the adapter has a faster `predict`.

        `score` holds the predictions of `members_at_once` modulations, or of all if that is None.
        """
        self.chunk_rows = chunk_rows
        self._knobs = knobs
        self._predict = predict or self._predict_from_logits
        self._members_at_once = members_at_once

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        return self._predict(inputs, modulations)

    def row_losses(self, split: Split, modulations: np.ndarray) -> np.ndarray:
        task = self._knobs.task
        labels = np.asarray(split.labels)
        all_predictions = self.predict(split.inputs, modulations)
        return np.array([task.row_losses(labels, predictions) for predictions in all_predictions])

    def load(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        """Run the unchanged model on a split, and return the `Rows` that `score` compares with.

        `name` is for messages. `precision` is only recorded, and `cached` has no effect here.
        """
        [reference] = self.predict(split.inputs, self._knobs.identity[None])
        rows = scored_rows(self._knobs.task, split, name, Predicted(reference))
        return replace(rows, precision=precision)

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """Return each modulation's `Scores` on `rows`, and write its predictions into any `out`."""
        scores = []
        for index, predictions in enumerate(self._predict_each(rows, modulations)):
            if out is not None:
                out[index] = predictions
            scores.append(scores_of(self._knobs.task, rows, Predicted(predictions)))
        return Scores(*np.reshape(scores, (-1, len(Scores._fields))).T)

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        return self._knobs.prefix(inputs, rows)

    def _predict_each(self, rows: Rows, modulations: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each version's float32 predictions."""
        batch_size = self._members_at_once or max(len(modulations), 1)
        for start in range(0, len(modulations), batch_size):
            batch = modulations[start : start + batch_size]
            yield from self.predict(rows.inputs, batch).astype(np.float32, copy=False)

    def _predict_from_logits(
        self, inputs: Sequence[np.ndarray], modulations: np.ndarray
    ) -> np.ndarray:
        """Predict under each modulation, with the part that none affects computed only once."""
        knobs = self._knobs
        hidden = knobs.prefix(inputs, np.arange(len(inputs[0])))
        all_logits = (knobs.logits(hidden, modulation[None])[0] for modulation in modulations)
        return np.array([knobs.task.predict(logits, knobs.backend.ops) for logits in all_logits])
