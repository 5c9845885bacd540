"""`Core`: a fitted model whose raw scores are sums of some of its own numbers, its *terms*."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.schema import Learnt
from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.objectives import Objective

_STANDARD_ERRORS = 4
_UNMERGED = "Such boosters cannot be made into one. Train with the library's scikit-learn class."


class Reach(NamedTuple):
    """Which terms make up some rows' raw scores.

    Attributes:
        raw: the model's own, (rows, outputs).
        places: (rows, outputs or 1, slots). With the core's `offsets` they number the terms.
        factors: on each term, likewise; or without slots if all are 1.
    """

    raw: np.ndarray
    places: np.ndarray
    factors: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Reach"]) -> "Reach":
        """Parts with fewer slots get idle ones."""

        def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
            most = max(own.shape[-1] for own in arrays)
            widths = ([(0, 0)] * (own.ndim - 1) + [(0, most - own.shape[-1])] for own in arrays)
            return np.concatenate([*map(np.pad, arrays, widths)])

        return parts[0] if len(parts) == 1 else cls(*map(join, zip(*parts, strict=True)))


class Fitting(NamedTuple):
    """Rows as a `fit` takes them."""

    x: Any
    y: np.ndarray
    weights: np.ndarray | None


class Core(ABC):
    """Its `model` is never changed.

    Attributes:
        suffixes: of the library's own files, which are no pickles.
    """

    terms_name: ClassVar[str] = "leaf values"
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: Any) -> None:
        self.model = model

    # What a search needs.

    @abstractmethod
    def reach(self, x: Any) -> Reach: ...

    @property
    @abstractmethod
    def offsets(self) -> np.ndarray:
        """(outputs, slots or 1)."""

    @property
    def slots(self) -> int:
        """About how many terms a row has."""
        return self.offsets.size

    @property
    @abstractmethod
    def ties(self) -> np.ndarray:
        """For each term, the knob that moves it. Terms share one where a constraint needs that."""

    def ties_of_a_run(self, knobs: int) -> np.ndarray:
        """Return the `ties` of a stored run that has so many knobs, and did not record them."""
        return self.ties

    def scaling(self, reach: Reach, unit: float) -> np.ndarray:
        """How far a θ of 1 moves each knob, or a matrix that mixes them. A `unit` is a large raw
        score, and the `reach` is that of some rows."""
        return np.full(self.ties.max() + 1, unit)

    @abstractmethod
    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        """`model` is a copy of its own, which may be changed: with these added to its terms."""

    # How it is run, trained and stored.

    @property
    def is_native(self) -> bool:
        """Whether it lacks scikit-learn's interface."""
        return not hasattr(self.model, "get_params")

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """With the types that it was fitted to."""
        return frame

    @property
    def categories(self) -> list[Learnt]:
        """The categories that it has learnt, for columns that go by their position."""
        return []

    @property
    @abstractmethod
    def objective(self) -> Objective | None:
        """What it was trained for."""

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """Return the library's name for an offset, if the model shows that its fit had one.

        `labels` and `weights` are those of its training rows.
        """
        return None

    def output(self, x: Any) -> Any:
        """Of a native model."""
        return self.model.predict(x)

    @property
    def watches_rows(self) -> bool:
        """Whether it stopped early, by rows that its `fit` was given for that."""
        return False

    def check_recipe(self) -> None:  # noqa: B027
        """Refuse a model that does not keep all that `refitted` needs."""

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """What its `fit` was told of the columns, and a clone would not know."""
        return {}

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        """`fresh` is an unfitted clone with that seed, unless the model is native."""
        weights = {} if train.weights is None else {"sample_weight": train.weights}
        return fresh.fit(train.x, train.y, **weights)

    def check_merging(self) -> None:
        """Refuse if native models like this one cannot be `merged`."""
        raise DiverseError(_UNMERGED)

    def merged(self, models: Sequence[Any]) -> Any:
        """One whose raw scores are the mean of theirs."""
        raise DiverseError(_UNMERGED)

    def write(self, path: Path) -> None:
        self.model.save_model(str(path))

    @classmethod
    def read(cls, path: Path) -> Any:
        raise DiverseError(f"{path} is no file of this library.")

    @classmethod
    def read_as_served(cls, path: Path) -> Any:
        """Read a file of the user's, as the class that wrote it would predict from it."""
        return cls.read(path)


def leaf_reach(raw: Any, leaves: np.ndarray) -> Reach:
    """`leaves` is (rows, outputs or 1, trees)."""
    places = leaves.astype(np.uint8 if leaves.max() < 2**8 else np.int32)
    return Reach(np.reshape(raw, (len(leaves), -1)), places, np.zeros((len(leaves), 1, 0)))


def tied_below(
    children: Sequence[Sequence[int]], features: Sequence[int], constrained: Collection[int]
) -> np.ndarray:
    """For each node, the highest one at or above it that splits on a `constrained` feature, or else
    itself. Two rows that differ only in such a feature part at or below that node. So if all its
    leaves move alike, the tree stays as monotone as it was."""
    heads = np.arange(len(children))
    waiting = [(0, False)] if constrained else []
    while waiting:
        node, is_tied = waiting.pop()
        is_tied = is_tied or (bool(children[node]) and features[node] in constrained)
        for child in children[node]:
            heads[child] = heads[node] if is_tied else child
            waiting.append((child, is_tied))
    return heads


def numbered(heads: Sequence[np.ndarray]) -> np.ndarray:
    """The `ties` of all the trees, from a label for each term that is unique within its tree."""
    codes = [np.unique(own, return_inverse=True)[1] for own in heads]
    firsts = np.cumsum([0, *(own.max() + 1 for own in codes)])
    return np.concatenate([own + first for own, first in zip(codes, firsts, strict=False)])


def may_average(labels: np.ndarray, value: float) -> bool:
    """Return whether the mean of the labels is within chance of this value."""
    return bool(abs(labels.mean() - value) <= _STANDARD_ERRORS * labels.std() / len(labels) ** 0.5)


def as_categories(frame: pd.DataFrame, positions: Collection[int]) -> pd.DataFrame:
    names = [frame.columns[at] for at in positions if at < frame.shape[1]]
    return frame.astype({name: "category" for name in names if frame[name].dtype != "category"})
