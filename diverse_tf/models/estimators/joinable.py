"""Define `Joinable`, a fitted model into which another of its library can be added."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from diverse_tf.models.estimators.column_map import ColumnMap, Encoded


class Joinable(ABC):
    """Adds the trees or coefficients of a previous model to those of `model`, which stays as it is.

    The previous model is first `translated` to this one's columns, once. Each share then gives a
    `joined` model.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def encoded(self, x: Any) -> Encoded:
        """Return the rows that are passed to the model, as its trees or coefficients read them."""
        return Encoded.of(x)

    @property
    @abstractmethod
    def monotone_signs(self) -> dict[int, int]:
        """The monotone constraints by `encoded` column. A sign that is not recorded is 0."""

    @abstractmethod
    def translated(self, previous: Self, columns: ColumnMap) -> Any:
        """Return the parts of `previous`, rewritten to read this model's columns, or refuse."""

    @abstractmethod
    def joined(self, parts: Any, share: float) -> Any:
        """Return a model of this one's type, in which the translated `parts` have this share."""

    def nearest_share(self, parts: Any, share: float) -> float:
        """Return the share that the `joined` model really has."""
        return share

    @abstractmethod
    def tree_count(self) -> int | None:
        """Return the number of trees that the model predicts with, or None if it has none."""


def signs_of(constraints: Sequence[Any] | np.ndarray) -> dict[int, int]:
    """Return the monotone constraints that are not 0, by their positions."""
    return {position: int(sign) for position, sign in enumerate(constraints) if int(sign)}


def scikit_learn_constraints(model: Any) -> np.ndarray:
    """Return the sign of each input column's monotone constraint, which may be given by name."""
    constraints = model.monotonic_cst
    if isinstance(constraints, dict):
        return np.array([constraints.get(name, 0) for name in model.feature_names_in_])
    return np.zeros(model.n_features_in_, int) if constraints is None else np.array(constraints)


def bitset(codes: Sequence[int], words: int) -> np.ndarray:
    """Return a set of codes as this many words of 32 bits, the lowest bit first."""
    bits = np.zeros(32 * words, bool)
    bits[list(codes)] = True
    return np.packbits(bits, bitorder="little").view("<u4")


def codes_in(words: Any) -> set[int]:
    """Return the codes that a `bitset` holds."""
    bits = np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little")
    return set(np.flatnonzero(bits).tolist())
