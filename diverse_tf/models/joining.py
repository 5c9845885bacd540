"""`Joiner` is the optional interface of an adapter that can add another model into the user's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from diverse_tf.models.model import Described
from diverse_tf.models.peers import AdaptedModel


class Join(Described, ABC):
    """Gives weighted means of the user's model and another, each as one model of the user's type.

    A `share` is the weight of the other model, from 0 to 1.
    """

    @abstractmethod
    def at(self, share: float) -> Any:
        """Return the plain model in which the other model has this share."""

    @abstractmethod
    def nearest_share(self, share: float) -> float:
        """Return the share that the model `at` this share really has, since trees are whole."""

    @abstractmethod
    def trees(self, share: float | None) -> int | None:
        """Return how many trees the model at this share has, or for None the user's model.

        Return None for a model that is not made of trees.
        """

    def described(self) -> dict[str, Any]:
        return {"joined": True}


class Joiner(ABC):
    """Joins the user's model with another of its library. An adapter may inherit from it."""

    @abstractmethod
    def join_with(self, other: AdaptedModel, inputs: Sequence[np.ndarray]) -> Join:
        """Return the join, or raise a `DiverseError` that says why there can be none.

        `inputs` are many rows, on which the two models' encodings are matched.
        """
