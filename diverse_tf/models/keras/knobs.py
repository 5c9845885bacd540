"""Expose FiLM's γ and β as `Knobs`. A modulation has the shape (2, channels)."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from keras import ops, tree

from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.sites import Site
from diverse_tf.models.keras.backends.chosen import backend, taken
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.fusion import Fused
from diverse_tf.models.keras.engine.plan import measure_row, operations_from_sites
from diverse_tf.models.keras.engine.stages import Stages
from diverse_tf.models.knobs import Cost, Weigh
from diverse_tf.models.rows import Rows
from diverse_tf.models.sited import Moved, SitedKnobs
from diverse_tf.tasks.task import differing

# Stages are traced apart from the kernel, and hold all of a member's predictions at once.
_LEAST_FOR_STAGES = 2e11  # operations
_MOST_FLOATS = 2**26
_MOST_KEPT_FLOATS = 2**23


class FilmKnobs(Engine, SitedKnobs):
    """This engine also gives a search the gradients of a Keras network in its FiLM parameters."""

    ops = ops
    _precision = "float32"

    @property
    def projections(self) -> np.ndarray:  # type: ignore[override]
        return self.network.projections

    @property
    def sites(self) -> Sequence[Site]:
        return self.network.sites

    def operations_from_sites(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return operations_from_sites(self.network, inputs)

    def modulations(self, z: np.ndarray) -> np.ndarray:
        return self.network.modulations(z)

    def logits(self, hidden: Any, modulations: Any) -> Any:
        logits = Fused(self.network, precision=self._precision).logits(hidden, modulations)
        return ops.reshape(logits, (modulations.shape[0], -1, self.task.width))

    def logit_gradients(self, hidden: Any, modulations: Any, weigh: Weigh) -> tuple[Any, Any]:
        def weighted_sum(modulations: Any) -> tuple[Any, Any]:
            logits = self.logits(hidden, modulations)
            weights, auxiliary = weigh(ops.stop_gradient(logits))
            return ops.sum(logits * weights), auxiliary

        return backend.gradient(weighted_sum, modulations)

    def drawing(self, rows: Rows) -> Callable[[np.ndarray], Any]:
        if measure_row(self.network, rows.inputs).hidden * len(rows) > _MOST_KEPT_FLOATS:
            return super().drawing(rows)
        return partial(taken, self.hidden(rows))

    def repeated(self, hidden: Any, times: int) -> Any:
        return tree.map_structure(
            lambda tensor: tensor if tensor is None else ops.concatenate([tensor] * times), hidden
        )

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        kernel = backend.compiled(step, self.network.graph.weights, xla=self.compiler == "xla")

        def call(*args: Any) -> Any:
            try:
                return kernel(*args)
            except (LookupError, backend.KernelError) as error:
                raise DiverseError(
                    f"The model has no gradient ({brief(error)}). An audit with method='rays' "
                    "needs none. If XLA is the cause, use compile='graph'."
                ) from error

        return call

    def in_precision(self, precision: str) -> Self:
        knobs = copy(self)
        knobs._precision = precision
        return knobs

    def has_gradients(self) -> bool:
        """Return whether the network has a nonzero gradient on the probe rows."""
        network = self.network
        hidden = network.prefix(to_tensors(network.graph, network.probe))

        def squared_norm(modulation: Any) -> tuple[Any, Any]:
            logits = network.suffix(hidden, modulation)
            return ops.sum(logits**2), logits

        try:
            gradient, _ = backend.gradient(squared_norm, self._identity)
        except (LookupError, ValueError, backend.KernelError):
            return False
        return bool(ops.convert_to_numpy(gradient).any())

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        cost = measure_row(self.network, inputs)
        return Cost(cost.operations, cost.largest_chunk, cost.seconds, cost.front_seconds)

    def _mover(self, rows: Rows, members: int) -> Moved:
        """Return a function that measures a member as it is, and then with each site off.

        A costly network is run in stages, so that it resumes near each site and not at its start.
        """
        task = self.task
        passes = 1 + len(self.sites)
        operations = self.cost(rows.inputs).operations * len(rows) * passes * members
        if operations < _LEAST_FOR_STAGES or passes * rows.reference.size > _MOST_FLOATS:
            return super()._mover(rows, members)
        stages = Stages(self)
        reference_decisions = task.decide(rows.reference)

        def moved(modulation: np.ndarray) -> np.ndarray:
            by_row = [
                (
                    task.distances(predictions, rows.reference, np),
                    differing(task.decide(predictions), reference_decisions),
                )
                for predictions in stages.without_each_site(rows, modulation)
            ]
            return np.mean(by_row, axis=2, dtype=float).T

        return moved

    def facts(self) -> dict[str, Any]:
        return {"sites": len(self.network.sites), "unseen_layers": list(self.network.unseen_layers)}
