"""The adapter for a model of any library that can only predict."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.prepare import Settled
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, options_of
from diverse_tf.models.fitted.reader import FittedReader
from diverse_tf.models.model import Loading, Model

_NAME = "model"


@dataclass(frozen=True, eq=False)
class FittedModel(Model):
    """It is read as a compared model is."""

    reader: FittedReader | None = None
    contenders: Any = None

    kind, suffix = "fitted", ""

    @classmethod
    def takes(cls, given: Any) -> bool:
        return (
            inspect.isroutine(given) or hasattr(given, "predict") or hasattr(given, "predict_proba")
        )

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        reader = self._reader.for_table(table, roles)
        return replace(self, reader=reader, feeds=reader.feeds)

    def read(self, table: Table, quiet: bool) -> Any:
        return self._reader.read(table, quiet)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        settled: Settled[Any] = self._reader.settle(x, y, classes)
        return replace(settled, model=replace(self, contenders=settled.model, task=settled.task))

    def seeing(self, x: Any, name: str) -> Self:
        return self.settle({"test": x}, {"test": None}, None).model

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        return self.contenders.narrowed.arrays(x)

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.contenders.pool.predict(_NAME, self.x_of(inputs))

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        pool = self.contenders.pool
        return None if pool.has_rule else pool.own_decisions(_NAME, self.x_of(inputs))

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        return self.contenders.narrowed.whole(inputs) if self.contenders else super().x_of(inputs)

    @classmethod
    def save(cls, plain: Any, path: Path) -> NoReturn:
        raise DiverseError(f"A {type(plain).__name__} cannot be saved without a pickle.")

    @classmethod
    def load(cls, path: Path, loading: Loading) -> NoReturn:
        raise DiverseError(f"{path} would be a pickle, which is never opened.")

    def storable(self) -> None:
        return None

    @property
    def _reader(self) -> FittedReader:
        return self.reader or options_of(
            FittedReader, {**self.asked, "models": {_NAME: self.given}}
        )
