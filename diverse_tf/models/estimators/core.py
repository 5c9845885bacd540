"""Define `Core`, a fitted model whose raw scores are sums of its parameters, called *terms*."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.schema import Learnt
from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.copying import unfitted_copy
from diverse_tf.models.estimators.objectives import Objective

_STANDARD_ERRORS = 4
_UNMERGED = "Such boosters cannot be made into one. Train with the library's scikit-learn class."


class Reach(NamedTuple):
    """Records which terms make up the raw scores of some rows.

    Attributes:
        raw: the model's raw scores, (rows, outputs).
        places: (rows, outputs or 1, slots). Added to the core's `offsets`, they index the terms.
        factors: each term's multiplier, shaped like `places`; or with no slots if all are 1.
    """

    raw: np.ndarray
    places: np.ndarray
    factors: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Reach"]) -> "Reach":
        """Concatenate the parts by row. Parts with fewer slots are padded with zeros."""

        def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
            most_slots = max(array.shape[-1] for array in arrays)
            paddings = (
                [(0, 0)] * (array.ndim - 1) + [(0, most_slots - array.shape[-1])]
                for array in arrays
            )
            return np.concatenate([*map(np.pad, arrays, paddings)])

        return parts[0] if len(parts) == 1 else cls(*map(join, zip(*parts, strict=True)))


class Fitting(NamedTuple):
    """Holds rows in the form that `fit` takes."""

    x: Any
    y: np.ndarray
    weights: np.ndarray | None


class Core(ABC):
    """Exposes one library's fitted model as a sum of terms. It never changes its `model`.

    Attributes:
        suffixes: those of the library's native file formats, which are not pickles.
    """

    terms_name: ClassVar[str] = "leaf values"
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: Any) -> None:
        self.model = model

    # What a search needs.

    @abstractmethod
    def reach(self, x: Any) -> Reach:
        """Return the raw scores of the rows `x`, and the terms that make them up."""

    @property
    @abstractmethod
    def offsets(self) -> np.ndarray:
        """The index of the first term of each output and slot, as (outputs, slots or 1)."""

    @property
    def slot_seconds(self) -> float:
        """The nominal time to find one term of one row. By default, that is a walk down a tree."""
        return 2e-8

    @property
    def slots(self) -> int:
        """The approximate number of terms that one row uses."""
        return self.offsets.size

    @property
    @abstractmethod
    def ties(self) -> np.ndarray:
        """For each term, the knob that moves it. Terms share one where a constraint needs that."""

    def ties_of_a_run(self, knobs: int) -> np.ndarray:
        """Return the `ties` of a stored run that has this many knobs and did not record them."""
        return self.ties

    def scaling(self, reach: Reach, unit: float) -> np.ndarray:
        """Return how far a θ of 1 moves each knob, or a matrix that mixes the knobs.

        `unit` is the size of a large raw score, and `reach` is that of a sample of rows.
        """
        return np.full(self.ties.max() + 1, unit)

    @abstractmethod
    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        """Add `changes` to the terms of `model`, a copy of this core's model, and return it."""

    # How it is run, trained and stored.

    @property
    def is_native(self) -> bool:
        """Whether the model lacks scikit-learn's interface."""
        return not hasattr(self.model, "get_params")

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the frame with the column types that the model was fitted to."""
        return frame

    @property
    def categories(self) -> list[Learnt]:
        """The categories that the model has learnt. Columns are identified by position."""
        return []

    @property
    @abstractmethod
    def objective(self) -> Objective | None:
        """The objective that the model was trained for."""

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """Return the library's name for an offset, if the model shows that its fit had one.

        `labels` and `weights` are those of its training rows.
        """
        return None

    def output(self, x: Any) -> Any:
        """Return the predictions of a native model."""
        return self.model.predict(x)

    @property
    def stops_early(self) -> bool:
        """Whether the model stopped early on validation rows that were passed to its `fit`."""
        return False

    def check_recipe(self) -> None:  # noqa: B027
        """Refuse a model that does not keep all that `refitted` needs."""

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The arguments about columns that its `fit` was given, which a clone would not know."""
        return {}

    def unfitted(self, settings: Mapping[str, Any]) -> Any:
        """Return what `refitted` starts from, with these `settings` changed."""
        clone = unfitted_copy(self.model)
        clone.set_params(**settings)
        return clone

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        """Fit the model again and return the new one.

        `fresh` is an unfitted clone that has this seed already, or else from `unfitted`.
        """
        weights = {} if train.weights is None else {"sample_weight": train.weights}
        return fresh.fit(train.x, train.y, **weights)

    def check_merging(self) -> None:
        """Refuse if native models like this one cannot be `merged`."""
        raise DiverseError(_UNMERGED)

    def merged(self, models: Sequence[Any]) -> Any:
        """Return one native model whose raw scores are the mean of those of `models`."""
        raise DiverseError(_UNMERGED)

    def write(self, path: Path) -> None:
        """Save the model in the library's native format."""
        self.model.save_model(str(path))

    @classmethod
    def read(cls, path: Path) -> Any:
        """Load a model from a file in the library's native format."""
        raise DiverseError(f"{path} is no file of this library.")

    @classmethod
    def read_as_served(cls, path: Path) -> Any:
        """Load a user's file so that it predicts as the class that wrote it would."""
        return cls.read(path)


def leaf_reach(raw: Any, leaves: np.ndarray) -> Reach:
    """Return the `Reach` of a tree ensemble from its leaf indices, (rows, outputs or 1, trees).

    `raw` are the rows' raw scores. A leaf's value counts once, so the factors have no slots.
    """
    places = leaves.astype(np.uint8 if leaves.max() < 2**8 else np.int32)
    return Reach(np.reshape(raw, (len(leaves), -1)), places, np.zeros((len(leaves), 1, 0)))


def tied_below(
    children: Sequence[Sequence[int]], features: Sequence[int], constrained: Collection[int]
) -> np.ndarray:
    """Return for each node the highest one at or above it that splits on a `constrained` feature.

    A node with no such split above it maps to itself. Two rows that differ only in such a feature
    part at or below the returned node. So if all its leaves move alike, the tree stays as monotone
    as it was.

    `children` and `features` give each node's children, none for a leaf, and its split's feature.
    Node 0 is the root.
    """
    heads = np.arange(len(children))
    stack = [(0, False)] if constrained else []
    while stack:
        node, is_tied = stack.pop()
        is_tied = is_tied or (bool(children[node]) and features[node] in constrained)
        for child in children[node]:
            heads[child] = heads[node] if is_tied else child
            stack.append((child, is_tied))
    return heads


def numbered(heads: Sequence[np.ndarray]) -> np.ndarray:
    """Number the knobs of all the trees from 0, and return each term's knob: a core's `ties`.

    `heads` has an array for each tree, with a label for each of its terms. Terms of one tree that
    have the same label share a knob.
    """
    codes = [np.unique(labels, return_inverse=True)[1] for labels in heads]
    starts = np.cumsum([0, *(tree_codes.max() + 1 for tree_codes in codes)])
    return np.concatenate(
        [tree_codes + start for tree_codes, start in zip(codes, starts, strict=False)]
    )


def may_average(labels: np.ndarray, value: float) -> bool:
    """Return whether the mean of the labels is within sampling error of this value."""
    return bool(abs(labels.mean() - value) <= _STANDARD_ERRORS * labels.std() / len(labels) ** 0.5)


def as_categories(frame: pd.DataFrame, positions: Collection[int]) -> pd.DataFrame:
    """Return the frame with the columns at these positions cast to pandas' category type."""
    names = [frame.columns[position] for position in positions if position < frame.shape[1]]
    return frame.astype({name: "category" for name in names if frame[name].dtype != "category"})
