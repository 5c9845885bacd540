"""`Knobs` is the interface to the parameters of a model that a search may vary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.models.array_backend import NUMPY, ArrayBackend
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.latent_space import LatentSpace
from diverse_tf.models.numpy_evaluator import NumpyEvaluator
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


class Knobs(ABC):
    """Runs a model, and takes its gradients, with some of its parameters changed.

    A *modulation* is `identity` + θ, so θ is 0 at the model. It is a matrix, with a row for each
    kind of knob, and `modulations` are a stack of them. A search keeps θ between -1 and 1.

    An adapter implements `logits`, `logit_gradients` and `export`. All else has a NumPy default,
    and `speedups.py` has the protocols that only some libraries can meet.

    Attributes:
        task: what the model predicts.
        identity: the modulation that stands for the model itself.
        latent_space: the map from z to modulations, for the paper's search.
    """

    def __init__(self, task: Task, identity: np.ndarray, options: KnobOptions) -> None:
        self.task = task
        self.identity = identity
        self.latent_space = LatentSpace.random(identity, options.latent_dim or 1, options.seed)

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

    @abstractmethod
    def export(self, modulation: np.ndarray) -> Any:
        """Return one version as a plain model of the user's library, leaving theirs unchanged."""

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        """Compute the part of the model that no modulation affects, on the row indices `rows`.

        The result is the `hidden` of `logits` and `logit_gradients`, in the adapter's own form.
        """
        return [array[rows] for array in inputs]

    def repeated(self, hidden: Any, times: int) -> Any:
        """Return a `hidden` that gives these same rows to each of `times` modulations."""
        return [np.concatenate([array] * times) for array in hidden]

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
    def evaluator(self) -> Evaluator:
        """The evaluator that predicts and scores many modulations on whole splits."""
        return NumpyEvaluator(self)

    @property
    def backend(self) -> ArrayBackend:
        """The backend whose arrays `prefix`, `logits` and `logit_gradients` take and give."""
        return NUMPY

    def facts(self) -> dict[str, Any]:
        """Return any entries to add to the summary of a run."""
        return {}

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records, so that `Model.restored` can rebuild these."""
        return {}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by name, the arrays that a run keeps for these members."""
        return {"modulations": modulations}
