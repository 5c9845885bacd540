"""An `Evaluator` runs many modulations of one model on the same rows, and scores them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.models.rows import Rows, Scored, Scores

_PASS_FLOATS = 2**25
_PASS_MEMBERS = 32


class Evaluator(ABC):
    """Scores versions of a model against the model itself, which is called the reference.

    An adapter needs none of its own, since `NumpyEvaluator` serves any `Knobs`. Keras's `Engine`
    is the compiled one.

    Attributes:
        compiler: the name of the compiler in use, for the summary of a run.
        chunk_rows: how many rows cost about as little as one.
    """

    compiler: str
    chunk_rows: int

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Return the task's predictions of each version on all rows, (modulations, rows, ...)."""

    @abstractmethod
    def row_losses(self, split: Split, modulations: np.ndarray) -> np.ndarray:
        """Return the unweighted losses, (modulations, rows), on rows that are seen only once."""

    @abstractmethod
    def load(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        """Run the reference on a split, and return the `Rows` on which versions are scored.

        The split needs no labels, and its `name` is for messages. `cached` says that its rows will
        be passed over many times.
        """

    @abstractmethod
    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """Return each version's `Scores` on `rows`, which must come from `load`.

        If `out` (modulations, rows, ...) is given, also write the predictions into it.
        """

    @abstractmethod
    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        """Compute the part of the model that no modulation affects, on the row indices `rows`."""

    def evaluate(self, rows: Rows, modulations: Iterable[np.ndarray]) -> Iterator[Scored]:
        """Yield each version's scores and predictions. A few are run at a time, to bound memory."""
        remaining = iter(modulations)
        batch_size = int(np.clip(_PASS_FLOATS // rows.reference.size, 1, _PASS_MEMBERS))
        while batch := list(islice(remaining, batch_size)):
            predictions = np.empty((len(batch), *rows.reference.shape), np.float32)
            scores = self.score(rows, np.array(batch), out=predictions)
            yield from map(Scored, np.transpose(scores), predictions)

    def prefix_lookup(self, rows: Rows) -> Callable[[np.ndarray], Any]:
        """Return a function from row indices to their `prefix`, for many batches of `rows`."""
        return partial(self.prefix, rows.inputs)

    def planned(self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str) -> Self:
        """Return an evaluator whose chunk size and compiler suit about `passes` passes.

        `inputs` has the inputs of each split, and `compiler` is the one requested.
        """
        return self

    def beside(self, inputs: Sequence[np.ndarray]) -> Self:
        """Return an evaluator that suits `inputs` that `planned` did not see, such as test rows."""
        return self
