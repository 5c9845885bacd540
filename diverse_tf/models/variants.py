"""`Variants` runs one model under many values of some of its parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.models.rows import Predicted, Rows, Scored, Scores, scored_rows, scores_of
from diverse_tf.tasks import Task

_PASS_FLOATS = 2**25
_PASS_MEMBERS = 32


class Variants(ABC):
    """Runs, scores and exports versions of one model, which is called the reference.

    A *modulation* is an array that stands for one version, and `modulations` are a stack of them.
    An adapter sets `task` and `identity`, and has to write only the abstract methods. The others
    are plain NumPy, and an adapter that compiles overrides them for speed.

    Attributes:
        task: what the model predicts.
        identity: the modulation that stands for the model itself.
        compiler: the name of the compiler in use, for the summary of a run.
    """

    task: Task
    identity: np.ndarray
    compiler = "none"

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Return the task's predictions of each version on all rows, (modulations, rows, ...)."""

    @abstractmethod
    def export(self, modulation: np.ndarray) -> Any:
        """Return one version as a plain model of the user's library, leaving theirs unchanged."""

    def planned(self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str) -> Self:
        """Return variants that are set up for about `passes` passes over these splits.

        `inputs` has the inputs of each split, and `compiler` is the one requested. An adapter can
        choose its batch size and compile here.
        """
        return self

    def beside(self, inputs: Sequence[np.ndarray]) -> Self:
        """Return variants that suit `inputs` which `planned` did not see, such as test rows."""
        return self

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Return variants without a costly front that no modulation affects, and their splits.

        The new splits hold the outputs of that front, so that it runs only once.
        """
        return self, splits

    def load(
        self, inputs: Any, labels: Any, name: str, precision: str = "float32", **hints: Any
    ) -> Rows:
        """Run the reference on a split, and return the `Rows` on which versions are scored.

        `labels` may be None, and `name` is that of the split. The `hints` are those that
        `load_split` passes on: `weights`, `origin` and `cached`.
        """
        split = Split(tuple(inputs), labels, weights=hints.get("weights"))
        [reference] = self.predict(inputs, self.identity[None])
        rows = scored_rows(self.task, split, name, Predicted(reference))
        return replace(rows, inputs=inputs, precision=precision)

    def load_split(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        """Call `load` on a `Split`. `cached` says that its rows will be passed over many times."""
        options: dict[str, Any] = {"origin": split.origin, "weights": split.weights}
        return self.load(split.inputs, split.labels, name, precision, cached=cached, **options)

    def evaluate(self, rows: Rows, modulations: Iterable[np.ndarray]) -> Iterator[Scored]:
        """Yield each version's scores and predictions. A few are run at a time, to bound memory."""
        remaining = iter(modulations)
        batch_size = int(np.clip(_PASS_FLOATS // rows.reference.size, 1, _PASS_MEMBERS))
        while batch := list(islice(remaining, batch_size)):
            predictions = np.empty((len(batch), *rows.reference.shape), np.float32)
            scores = self.score(rows, np.array(batch), out=predictions)
            yield from map(Scored, np.transpose(scores), predictions)

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """Return each version's `Scores` on `rows`, which must come from `load`.

        If `out` (modulations, rows, ...) is given, also write the predictions into it.
        """
        scores = []
        for index, predictions in enumerate(self._predict_each(rows, modulations)):
            if out is not None:
                out[index] = predictions
            scores.append(scores_of(self.task, rows, Predicted(predictions)))
        return Scores(*np.reshape(scores, (-1, len(Scores._fields))).T)

    def row_losses(self, split: Split, modulations: np.ndarray) -> np.ndarray:
        """Return the unweighted losses, (modulations, rows), on rows that are seen only once."""
        all_predictions = self.predict(split.inputs, modulations)
        return np.array(
            [
                self.task.row_losses(np.asarray(split.labels), predictions)
                for predictions in all_predictions
            ]
        )

    def facts(self) -> dict[str, Any]:
        """Return any entries to add to the summary of a run."""
        return {}

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records, so that `Model.restored` can rebuild these."""
        return {}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by name, the arrays that a run keeps for these members."""
        return {"modulations": modulations}

    def _predict_each(self, rows: Rows, modulations: np.ndarray) -> Iterable[np.ndarray]:
        """Return each version's float32 predictions. Override this to run them in batches."""
        for modulation in modulations:
            yield self.predict(rows.inputs, modulation[None])[0].astype(np.float32)
