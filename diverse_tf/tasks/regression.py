"""One quantity per row. Only fitted models have this task: no search takes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from diverse_tf.tasks.task import Measure, Task


@dataclass(frozen=True)
class Regression(Task):
    kind = "regression"
    metrics = ("prediction_range",)

    @property
    def losses(self) -> Mapping[str, Measure]:
        return {"mse": _mse}

    @property
    def scores(self) -> Mapping[str, Measure]:
        return {"r2": lambda y, values: 1 - _mse(y, values) / y.var()}

    def targets(self, y: Any, name: str) -> np.ndarray:
        values = pd.to_numeric(np.ravel(y), errors="coerce").astype(float)
        if np.shape(y)[1:] not in ((), (1,)) or not np.isfinite(values).all():
            raise DiverseError(f"{name} must be one finite number per row.")
        return values

    def deciding_at(self, threshold: Any) -> Self:
        if threshold is not None:
            raise DiverseError("A threshold is for two classes, but the models regress.")
        return self


def _mse(y: np.ndarray, values: np.ndarray) -> float:
    return float(np.mean((y - values) ** 2))
