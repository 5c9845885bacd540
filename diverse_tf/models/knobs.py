"""`Knobs` is the interface to the parameters of a model that a search may vary."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from diverse_tf.film.sites import PROJECTION_STD
from diverse_tf.models.rows import Advance, Rows
from diverse_tf.models.variants import Variants
from diverse_tf.tasks import numpy_ops
from diverse_tf.tasks.task import Task

_ROWS_AT_ONCE = 4096

# Maps logits to a weight for each, and to whatever else the caller wants back.
Weigh = Callable[[Any], tuple[Any, Any]]


class Cost(NamedTuple):
    """Holds the `operations` of one row, and the most rows that one call should take.

    The `seconds` of a row, and the `front_seconds` of its `prefix`, are estimated from the
    operations, for two cores of a CPU.
    """

    operations: float
    largest_chunk: int
    seconds: float = 0.0
    front_seconds: float = 0.0


@dataclass(frozen=True)
class KnobOptions:
    """Holds the `sites` to vary, and the `seed` and the size of the random projections of z.

    Without a `latent_dim`, no search will ask for a z.
    """

    sites: Sequence[str] | None = None
    seed: int = 0
    latent_dim: int | None = None


class Knobs(Variants):
    """Runs a model, and takes its gradients, with some of its parameters changed.

    A modulation is `identity` + θ, so θ is 0 at the model. It is a matrix, with a row for each kind
    of knob, and a search keeps each entry of θ between -1 and 1. `modulations` are a stack of them.
    An adapter implements `logits`, `logit_gradients` and `export`.
    `prefix`, `logits` and `logit_gradients` take and give the arrays of `ops`. A step of steering
    is written in those, so that `compiled` can make one call of it.

    Attributes:
        ops: the array functions of the adapter's library, with the interface of `numpy_ops`.
        chunk_rows: how many rows cost about as little as one.
        projections: the fixed random matrices from z to θ, (kinds of knob, latent_dim, knobs).
    """

    ops: Any = numpy_ops
    chunk_rows = 1024
    projections: np.ndarray

    def __init__(self, task: Task, identity: np.ndarray, asked: KnobOptions) -> None:
        self.task = task
        self.identity = identity
        shape = len(identity), asked.latent_dim or 1, identity.shape[1]
        self.projections = np.random.default_rng(asked.seed).normal(0, PROJECTION_STD, shape)

    @abstractmethod
    def logits(self, hidden: Any, modulations: Any) -> Any:
        """Return each modulation's logits on its own rows, (modulations, rows, width).

        `hidden` is the `prefix` of the first modulation's rows, then of the second's, and so on.
        All have the same number of rows.
        """

    @abstractmethod
    def logit_gradients(self, hidden: Any, modulations: Any, weigh: Weigh) -> tuple[Any, Any]:
        """Return the gradient in θ of each modulation's weighted sum of `logits`, and an extra.

        Call `weights, extra = weigh(logits)`, and treat the weights as constants that broadcast
        against the logits. The gradients have the shape of `modulations`, and `extra` is returned
        unchanged. `hidden` is as for `logits`.
        """

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        """Compute the part of the model that no modulation affects, on the row indices `rows`.

        The result is the `hidden` of `logits` and `logit_gradients`, in the adapter's own form.
        """
        return [array[rows] for array in inputs]

    def drawing(self, rows: Rows) -> Callable[[np.ndarray], Any]:
        """Return a function from row indices to their `prefix`, for many draws from `rows`.

        An adapter may override this to reuse work between draws.
        """
        return partial(self.prefix, rows.inputs)

    def repeated(self, hidden: Any, times: int) -> Any:
        """Return a `hidden` that gives these same rows to each of `times` modulations."""
        return [np.concatenate([array] * times) for array in hidden]

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Return the task's predictions, (modulations, rows, ...), by way of `logits`."""
        hidden = self.prefix(inputs, np.arange(len(inputs[0])))
        all_logits = (self.logits(hidden, modulation[None])[0] for modulation in modulations)
        return np.array([self.task.predict(logits, self.ops) for logits in all_logits])

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Return `step`, a function written in `ops`, compiled if the library can do that."""
        return step

    def in_precision(self, precision: str) -> Self:
        """Return knobs whose `logits` and `logit_gradients` may compute in this `precision`.

        Their results only guide a search, so an adapter is free to ignore the request.
        """
        return self

    def has_gradients(self) -> bool:
        """Tell whether `logit_gradients` works, which needs a model that can be differentiated."""
        return True

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        """Estimate what it costs to run one row of `inputs` under one modulation."""
        return Cost(self.identity.size, _ROWS_AT_ONCE)

    @property
    def parts(self) -> list[tuple[int, slice]]:
        """The pieces of θ, as (row, columns), within which the knobs have similar effects."""
        return [(row, slice(None)) for row in range(len(self.identity))]

    @property
    def latent_dim(self) -> int:
        """The length of a latent vector z."""
        return self.projections.shape[1]

    def modulations(self, z: np.ndarray) -> np.ndarray:
        """Return the modulations for z (candidates, latent_dim), for the paper's search."""
        return self.identity + np.tanh([row @ self.projections for row in z])  # Eq. 7

    def sensitivity(
        self, rows: Rows, members: Iterable[np.ndarray], count: int, advance: Advance
    ) -> pd.DataFrame:
        """Return a table of how much each FiLM site moves the members' predictions on `rows`.

        `members` yields `count` modulations. Call `advance(1)` after each. The default refuses, and
        `SitedKnobs` implements it for networks.
        """
        raise DiverseError("Sensitivity is by FiLM site, and only a network has those.")
