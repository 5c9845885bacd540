"""`Knobs`: the parameters of a model that a search may turn."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from diverse_tf.film.sites import PROJECTION_STD
from diverse_tf.models.members import Advance
from diverse_tf.models.rows import Rows
from diverse_tf.models.variants import Variants
from diverse_tf.tasks import numpy_ops
from diverse_tf.tasks.task import Task

_ROWS_AT_ONCE = 4096

# From logits to a weight for each, and whatever else the caller wants back.
Weigh = Callable[[Any], tuple[Any, Any]]


class Cost(NamedTuple):
    """The arithmetic of one row, and how many rows one call should take at most.

    The `seconds` of a row, and those of its `prefix`, follow from the arithmetic. They are for two
    cores of a CPU.
    """

    operations: float
    largest_chunk: int
    seconds: float = 0.0
    front_seconds: float = 0.0


@dataclass(frozen=True)
class KnobOptions:
    """Without a `latent_dim`, no search will ask for a z."""

    sites: Sequence[str] | None = None
    seed: int = 0
    latent_dim: int | None = None


class Knobs(Variants):
    """A modulation is `identity` + θ, so θ is 0 at the model. It is a matrix, with a line for each
    kind of knob, and a search keeps each entry between -1 and 1.

    `prefix`, `logits` and `slopes` take and give the arrays of `ops`. A step of steering is
    written in those, so that `compiled` can make one call of it.
    """

    ops: Any = numpy_ops
    chunk_rows = 1024  # how many rows cost about as little as one
    projections: np.ndarray

    def __init__(self, task: Task, identity: np.ndarray, asked: KnobOptions) -> None:
        self.task, self.identity = task, identity
        shape = len(identity), asked.latent_dim or 1, identity.shape[1]
        self.projections = np.random.default_rng(asked.seed).normal(0, PROJECTION_STD, shape)

    @abstractmethod
    def logits(self, hidden: Any, modulations: Any) -> Any:
        """(modulations, rows, width). `hidden` is the `prefix` of each one's own rows, in turn."""

    @abstractmethod
    def slopes(self, hidden: Any, modulations: Any, weigh: Weigh) -> tuple[Any, Any]:
        """In each θ, the slope of the sum of its `logits` times the weights that `weigh` gives for
        them, which count as constants. Then the second thing that `weigh` gives."""

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        """What no modulation affects, on some rows."""
        return [array[rows] for array in inputs]

    def drawing(self, rows: Rows) -> Callable[[np.ndarray], Any]:
        """`prefix`, for many draws from these rows."""
        return partial(self.prefix, rows.inputs)

    def repeated(self, hidden: Any, times: int) -> Any:
        return [np.concatenate([array] * times) for array in hidden]

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        hidden = self.prefix(inputs, np.arange(len(inputs[0])))
        every = (self.logits(hidden, own[None])[0] for own in modulations)
        return np.array([self.task.predict(logits, self.ops) for logits in every])

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return step

    def in_precision(self, precision: str) -> Self:
        """For `logits` and `slopes` that only guide a search."""
        return self

    def has_slopes(self) -> bool:
        return True

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        return Cost(self.identity.size, _ROWS_AT_ONCE)

    @property
    def parts(self) -> list[tuple[int, slice]]:
        """The pieces of θ within which the knobs have like effects."""
        return [(line, slice(None)) for line in range(len(self.identity))]

    @property
    def latent_dim(self) -> int:
        return self.projections.shape[1]

    def modulations(self, z: np.ndarray) -> np.ndarray:
        """For the paper's search, of z (candidates, latent_dim)."""
        return self.identity + np.tanh([row @ self.projections for row in z])  # Eq. 7

    def sensitivity(
        self, rows: Rows, members: Iterable[np.ndarray], count: int, advance: Advance
    ) -> pd.DataFrame:
        raise DiverseError("Sensitivity is by FiLM site, and only a network has those.")
