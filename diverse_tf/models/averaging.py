"""`Averaging` is the optional interface of an adapter whose models can be merged into one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.model import Model, described_by_type


class Averaging(ABC):
    """Merges several plain models into one that averages them. An adapter may inherit from it."""

    @abstractmethod
    def check_merging(self) -> None:
        """Raise a `DiverseError` if models like this one cannot be `merged`."""

    @abstractmethod
    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> Any:
        """Return one plain model that averages `plains`, which all take the `inputs`."""

    @property
    def averages_logits(self) -> bool:
        """Whether a `merged` model averages logits, as opposed to predictions."""
        return False


def averaging_of(model: Model) -> Averaging:
    """Return the model's `Averaging`, or one that refuses if its adapter has none."""
    return model if isinstance(model, Averaging) else _NoAveraging(model)


@dataclass(frozen=True)
class _NoAveraging(Averaging):
    model: Model

    def check_merging(self) -> NoReturn:
        raise DiverseError(f"{described_by_type(self.model)} has no form that averages several.")

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> NoReturn:
        self.check_merging()
