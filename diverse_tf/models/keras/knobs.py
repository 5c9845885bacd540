"""Expose FiLM's γ and β as `Knobs`. A modulation has the shape (2, channels)."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from keras import ops, tree

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.sites import Site
from diverse_tf.models.array_backend import ArrayBackend
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.front import past_the_front
from diverse_tf.models.keras.engine.fusion import Fused
from diverse_tf.models.keras.engine.plan import measure_row, operations_from_sites
from diverse_tf.models.keras.engine.stages import Stages
from diverse_tf.models.keras.variants import NetworkVariants
from diverse_tf.models.knobs import Cost, Weigh
from diverse_tf.models.latent_space import LatentSpace
from diverse_tf.models.rows import Rows
from diverse_tf.models.sited import Ablation, SitedKnobs
from diverse_tf.tasks.task import differing

# Stages are traced apart from the kernel, and hold all of a member's predictions at once.
_LEAST_FOR_STAGES = 2e11  # operations
_MOST_FLOATS = 2**26


class FilmKnobs(NetworkVariants, SitedKnobs):
    """Gives a search the logits of a Keras network, and their gradients, in its FiLM parameters."""

    def __init__(
        self,
        network: FilmNetwork,
        chunk_rows: int = 1024,
        compiler: str = "graph",
        precision: str = "float32",
    ) -> None:
        """Compute `logits` in this `precision`. The other arguments are those of the `Engine`."""
        super().__init__(network, chunk_rows, compiler)
        self.latent_space = LatentSpace(network.identity, network.projections, np.float32)
        self._precision = precision

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Return the knobs and the splits past a frozen backbone, as `CachesFront` asks."""
        engine = self._engine
        network, splits = past_the_front(self.network, splits)
        return type(self)(network, engine.chunk_rows, engine.compiler, self._precision), splits

    def planned(
        self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str, precision: str
    ) -> Self:
        """Return knobs with an engine that suits the work, as `Compiles` asks."""
        engine = self._engine.planned(inputs, passes, compiler)
        return type(self)(self.network, engine.chunk_rows, engine.compiler, precision)

    @property
    def sites(self) -> Sequence[Site]:
        return self.network.sites

    def operations_from_sites(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return operations_from_sites(self.network, inputs)

    def logits(self, hidden: Any, modulations: Any) -> Any:
        logits = Fused(self.network, precision=self._precision).logits(hidden, modulations)
        return ops.reshape(logits, (modulations.shape[0], -1, self.task.width))

    def logit_gradients(self, hidden: Any, modulations: Any, weigh: Weigh) -> tuple[Any, Any]:
        """Return each modulation's gradient of a weighted sum of its logits, and an extra.

        `weigh` maps the logits to their weights, which count as constants, and to that extra.
        """

        def weighted_sum(modulations: Any) -> tuple[Any, Any]:
            logits = self.logits(hidden, modulations)
            weights, auxiliary = weigh(ops.stop_gradient(logits))
            return ops.sum(logits * weights), auxiliary

        return backend.gradient(weighted_sum, modulations)

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        return self._engine.prefix(inputs, rows)

    def repeated(self, hidden: Any, times: int) -> Any:
        return tree.map_structure(
            lambda tensor: tensor if tensor is None else ops.concatenate([tensor] * times), hidden
        )

    @property
    def backend(self) -> ArrayBackend:
        return ArrayBackend(ops, self._compiled)

    def _compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a gradient step with the compiler on which the engine has settled."""
        uses_xla = self._engine.compiler == "xla"
        kernel = backend.compiled(step, self.network.graph.weights, xla=uses_xla)

        def call(*args: Any) -> Any:
            try:
                return kernel(*args)
            except (LookupError, backend.KernelError) as error:
                raise DiverseError(
                    f"The model has no gradient ({brief(error)}). An audit with method='rays' "
                    "needs none. If XLA is the cause, use compile='graph'."
                ) from error

        return call

    def has_gradients(self) -> bool:
        """Return whether the network has a nonzero gradient on the probe rows."""
        network = self.network
        hidden = network.prefix(to_tensors(network.graph, network.probe))

        def squared_norm(modulation: Any) -> tuple[Any, Any]:
            logits = network.suffix(hidden, modulation)
            return ops.sum(logits**2), logits

        try:
            gradient, _ = backend.gradient(squared_norm, ops.convert_to_tensor(self.identity))
        except (LookupError, ValueError, backend.KernelError):
            return False
        return bool(ops.convert_to_numpy(gradient).any())

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        cost = measure_row(self.network, inputs)
        return Cost(cost.operations, cost.largest_chunk, cost.seconds, cost.front_seconds)

    def _ablation(self, rows: Rows, members: int) -> Ablation:
        """Return a function that measures a member as it is, and then with each site off.

        A costly network is run in stages, so that it resumes near each site and not at its start.
        """
        task = self.task
        passes = 1 + len(self.sites)
        operations = self.cost(rows.inputs).operations * len(rows) * passes * members
        if operations < _LEAST_FOR_STAGES or passes * rows.reference.size > _MOST_FLOATS:
            return super()._ablation(rows, members)
        stages = Stages(self._engine)
        reference_decisions = task.decide(rows.reference)

        def ablate(modulation: np.ndarray) -> np.ndarray:
            """Return the mean distance from the model, and the disagreement: (2, 1 + sites)."""
            by_row = [
                (
                    task.distances(predictions, rows.reference, np),
                    differing(task.decide(predictions), reference_decisions),
                )
                for predictions in stages.without_each_site(rows, modulation)
            ]
            return np.mean(by_row, axis=2, dtype=float).T

        return ablate

    def facts(self) -> dict[str, Any]:
        return {"sites": len(self.network.sites), "unseen_layers": list(self.network.unseen_layers)}
