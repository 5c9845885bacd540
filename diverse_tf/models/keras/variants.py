"""`NetworkVariants` are the versions of a Keras network, by FiLM or by retrained weights."""

import keras
import numpy as np

from diverse_tf.film.export import export
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.engine.evaluation import Engine


class NetworkVariants:
    """Runs the modulations of a network on an `Engine`, and exports and stores them."""

    def __init__(
        self, network: FilmNetwork, chunk_rows: int = 1024, compiler: str = "graph"
    ) -> None:
        """Make an `Engine` with these arguments."""
        self.network = network
        self.task = network.task
        self.identity = network.identity
        self._engine = Engine(network, chunk_rows, compiler)

    @property
    def evaluator(self) -> Engine:
        """The engine that predicts and scores the versions."""
        return self._engine

    def export(self, modulation: np.ndarray) -> keras.Model:
        """Return one version as a plain Keras model."""
        return export(self.network, modulation.astype(np.float32, copy=False))

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by name, the arrays that a run keeps for these members."""
        as_float32 = modulations.astype(np.float32, copy=False)
        return {"projections": self.network.projections, "modulations": as_float32}
