"""Store and run members that are the user's own fitted models."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.columns import Feed
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import DiverseError, UnsavableError, brief, warn
from diverse_tf.models.fitted.outputs import is_keras, is_torch, torch_adapter
from diverse_tf.models.fitted.pool import Pool
from diverse_tf.models.fitted.reader import FittedReader
from diverse_tf.models.model import Model
from diverse_tf.models.model_set import THE_MODEL, ModelSet
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.rows import RowLosses

MODEL_FILE = "compared_{}"


@dataclass(frozen=True, eq=False)
class FittedMembers(ModelSet):
    """These members are fitted models in a pool.

    `weights` is a hash of them as they were measured, if all are networks of one library.
    """

    pool: Pool
    names: list[str]
    reference: str
    weights: str | None = None
    narrowed: Narrowed | None = None

    @classmethod
    def of(
        cls, pool: Pool, names: list[str], reference: str, narrowed: Narrowed
    ) -> "FittedMembers":
        """Return the pool's models with these names as members, and hash their weights."""
        return cls(
            pool, names, reference, _weights([pool.models[name] for name in names]), narrowed
        )

    @classmethod
    def restored(cls, described: Mapping[str, Any], models: Sequence[Any]) -> "FittedMembers":
        """Rebuild the members from `described` and the loaded models. Refuse changed weights."""
        names = list(described["forms"])
        classes = described["classes"] and pd.Index(described["classes"])
        feeds = {
            name: [Feed(**feed) for feed in stored_feeds]
            for name, stored_feeds in described["feeds"].items()
        }
        if described.get("weights") not in (None, _weights(models)):
            raise DiverseError("The run's model files are not those that were compared.")
        pool = Pool(dict(zip(names, models, strict=True)), described["forms"], classes, feeds)
        return cls(pool, names, described["reference"])

    def described(self) -> dict[str, Any]:
        """Return, for run.json, what `restored` needs besides the models."""
        if not (adapters := self._adapters):
            return {"kind": "none"}
        pool = self.pool
        pairs = zip(adapters, self._models, strict=True)
        return {
            "kind": "keras" if all(map(is_keras, self._models)) else "models",
            "files": [[adapter.kind, adapter.suffix_of(model)] for adapter, model in pairs],
            "reference": self.reference,
            "weights": self.weights,
            "classes": None if pool.classes is None else pool.classes.tolist(),
            "forms": {name: pool.forms[name] for name in self.names},
            "feeds": {name: [*map(asdict, feeds)] for name, feeds in pool.feeds.items()},
        }

    def save(self, folder: Path) -> None:
        if _weights(self._models) != self.weights:
            warn("The models were trained further since, so the run is saved without them.")
            return
        for number, adapter in enumerate(self._adapters):
            name, model = self.names[number], self._models[number]
            file = MODEL_FILE.format(number) + adapter.suffix_of(model)
            try:
                with writing(folder / file) as path:
                    adapter.store(model, path)
            except (TypeError, NotImplementedError, UnsavableError) as error:
                warn(f"Cannot save {name!r} ({brief(error)}). The run is saved without it.")

    @property
    def _models(self) -> list[Any]:
        return [self.pool.models[name] for name in self.names]

    @property
    def _adapters(self) -> list[type[Model]]:
        """Each model's adapter, or an empty list unless all have a file format."""
        try:
            adapters = [*map(adapter_for, self._models)]
        except DiverseError:  # it can only be called
            return []
        return adapters if all(adapter.suffix for adapter in adapters) else []

    def reader(self, annotations: Annotations) -> FittedReader:
        return FittedReader(self.pool.models, own_feeds=self.pool.feeds)

    def __len__(self) -> int:
        return len(self.names)

    def batches(self, x: Any, divide_by: float | None) -> Iterator[Any]:
        yield x if divide_by is None else np.asarray(divided(np.asarray(x), divide_by))

    def predict(self, inputs: Any, members: Sequence[int]) -> np.ndarray:
        names = [*map(self._name, members)]
        by_name = {name: self.pool.predict(name, inputs) for name in dict.fromkeys(names)}
        if len({len(predictions) for predictions in by_name.values()}) > 1:
            raise DiverseError("The models give different numbers of rows for the new data.")
        return np.array([by_name[name] for name in names])

    def own_decisions(self, inputs: Any, members: Sequence[int]) -> list[np.ndarray | None]:
        if self.pool.has_rule:
            return [None] * len(members)
        return [self.pool.own_decisions(self._name(member), inputs) for member in members]

    def export(self, member: int) -> Any:
        return self.pool.models[self.names[member]]

    def take(self, members: Sequence[int]) -> Self:
        return replace(self, names=[self.names[member] for member in members])

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        def row_losses(rows: Split, members: np.ndarray) -> np.ndarray:
            assert self.narrowed, "only a new comparison ranks features"
            predictions = self.predict(self.narrowed.whole(rows.inputs), members.tolist())
            labels = np.asarray(rows.labels)
            return np.array([self.pool.task.row_losses(labels, each) for each in predictions])

        return row_losses

    def _name(self, member: int) -> str:
        return self.reference if member == THE_MODEL else self.names[member]


def _weights(models: Sequence[Any]) -> str | None:
    if all(map(is_torch, models)):
        return hashlib.sha256("".join(map(torch_adapter().sha256, models)).encode()).hexdigest()
    if not all(map(is_keras, models)):
        return None
    digest = hashlib.sha256()
    for weight in (weight for model in models for weight in model.get_weights()):
        digest.update(np.ascontiguousarray(weight).tobytes())
    return digest.hexdigest()
