"""`Variants` is what `Variations` needs of the source of its members."""

from typing import Any, Protocol

import numpy as np

from diverse_tf.models.evaluator import Evaluator


class Variants(Protocol):
    """Runs, exports and stores versions of one model, each of which a modulation stands for.

    All `Knobs` are such, and so are the weights that the compiled Keras trainer changes. No adapter
    has to name this protocol.
    """

    @property
    def identity(self) -> np.ndarray:
        """The modulation that stands for the model itself."""

    @property
    def evaluator(self) -> Evaluator:
        """The evaluator that predicts and scores the versions."""

    def export(self, modulation: np.ndarray) -> Any:
        """Return one version as a plain model of the user's library, leaving theirs unchanged."""

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by name, the arrays that a run keeps for these members."""
