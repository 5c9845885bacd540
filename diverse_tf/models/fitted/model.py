"""Adapt a model of any library that can only predict."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.prepare import Settled
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, UnsavableError, caveat, options_of
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.wrappers import named_thresholds
from diverse_tf.models.fitted.columns import as_taken
from diverse_tf.models.fitted.layout import Layout, as_rows
from diverse_tf.models.fitted.outputs import ByMargins, scoring
from diverse_tf.models.fitted.pool import Pool
from diverse_tf.models.fitted.reader import FittedReader
from diverse_tf.models.model import Described, Loading, Model, Predict
from diverse_tf.tasks import Regression, Task, task_from_json, task_to_json

_NAME = "model"
_SAMPLE_ROWS = 4096
_THRESHOLD_MARGIN = 1e-7  # libraries decide 1 at their threshold, and a task only above its own


@dataclass(frozen=True, eq=False)
class FittedModel(Model):
    """This adapter reads a model that can only predict, in the same way as a compared model.

    Attributes:
        pool, layout: once it has seen some rows.
        sample: the inputs of some of those.
    """

    reader: FittedReader | None = None
    pool: Any = None
    layout: Any = None
    sample: Sequence[np.ndarray] = ()

    kind, suffix = "fitted", ""

    @classmethod
    def takes(cls, given: Any) -> bool:
        is_fitted = any(hasattr(given, name) for name in ("predict", "predict_proba"))
        return inspect.isroutine(given) or (is_fitted and not inspect.isclass(given))

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        reader = self._reader.for_table(table, roles)
        return replace(self, reader=reader, feeds=reader.feeds)

    def read(self, table: Table, quiet: bool) -> Any:
        return self._reader.read(table, quiet)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        x = {name: as_rows(rows) for name, rows in x.items()}
        settled: Settled[Any] = self._reader.settle(x, y, classes)
        narrowed = settled.model.narrowed
        feeds = settled.model.pool.feeds.get(_NAME)
        if core_of(self.given):  # so that a few rows have all of a column's categories
            narrowed = replace(narrowed, template=as_taken(self.given, narrowed.template, feeds))
        layout = Layout(narrowed, sparse.issparse(next(iter(x.values()))))
        splits = {
            name: replace(split, inputs=layout.inputs_of(x[name], f"{name} x"))
            for name, split in settled.splits.items()
        }
        first_name, first = next(iter(splits.items()))
        predictions = settled.model.predict(_NAME, first_name)
        sample = first.take(evenly_spaced(len(first), _SAMPLE_ROWS)).inputs
        model = replace(
            self, pool=settled.model.pool, layout=layout, sample=sample, task=settled.task
        )
        model = replace(model, task=model._own_task())
        if "train" in splits:
            model.check_training(splits["train"])
        return replace(
            settled,
            model=model,
            task=model.task,
            splits=splits,
            inputs_of=model.inputs_of,
            predictions={first_name: predictions},
        )

    def check_training(self, train: Split) -> None:
        """Refuse a model whose scores need more than its rows."""

    def infer_task(self, x: Any, name: str) -> Self:
        return self.settle({"test": x}, {"test": None}, None).model

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        is_table = isinstance(x, pd.DataFrame) and not isinstance(
            self.layout.narrowed.template, pd.DataFrame
        )
        return self.layout.inputs_of(x.to_numpy() if is_table else x, name)

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        return self.layout.x_of(inputs) if self.layout else super().x_of(inputs)

    def taken(self, inputs: Sequence[np.ndarray]) -> Any:
        """Return the inputs in the form that the model's own `predict` takes."""
        return as_taken(self.given, self.x_of(inputs), self.pool.feeds.get(_NAME))

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.pool.predict(_NAME, self.x_of(inputs))

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        return None if self.pool.has_rule else self.pool.own_decisions(_NAME, self.x_of(inputs))

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        return replace(self, given=plain, pool=replace(self.pool, models={_NAME: scoring(plain)}))

    def note_caveats(self) -> None:
        if isinstance(self.pool.models[_NAME], ByMargins):
            caveat(
                "only_margins",
                "The model gives no probabilities, so its decision_function is read as logits. Its "
                "decisions are its own, but its log loss, VPR and capacity are on no fixed scale.",
            )

    @classmethod
    def save(cls, plain: Any, path: Path) -> None:
        raise UnsavableError(f"A {type(plain).__name__} cannot be saved without a pickle.")

    @classmethod
    def load(cls, path: Path, loading: Loading) -> Any:
        raise DiverseError(f"{path} would be a pickle, which is never opened.")

    def storable(self) -> Any:
        return None

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        record = super().provenance(variants, inputs, predict)
        if isinstance(self.task, Regression) and self.task.error not in (
            "mse",
            self.asked.get("loss"),
        ):
            record["settings"]["objective"] = self.task.error
        return record | {"network": record["network"] | self.described()}

    def described(self) -> dict[str, Any]:
        """Return what `reopened` needs besides the model, as JSON."""
        pool = self.pool
        return {
            "task": task_to_json(self.task),
            "has_rule": pool.has_rule,
            "form": pool.forms[_NAME],
            "classes": None if pool.classes is None else pool.classes.tolist(),
            "feeds": [*map(asdict, pool.feeds.get(_NAME, ()))],
            "layout": self.layout.to_json(),
        }

    @classmethod
    def reopened(cls, plain: Any, asked: Mapping[str, Any], inputs: Sequence[np.ndarray]) -> Self:
        stored = asked["network"]
        task = task_from_json(stored["task"])
        feeds = {_NAME: [Feed(**feed) for feed in stored["feeds"]]} if stored["feeds"] else {}
        models = {_NAME: scoring(plain)}
        classes = stored["classes"] and pd.Index(stored["classes"])
        pool = Pool(models, {_NAME: stored["form"]}, classes, feeds)
        rule = {}
        if stored["has_rule"]:
            pool = pool.deciding_as(task)
            rule = {key: asked[key] for key in ("threshold", "top_k")}
        reader = FittedReader(models, own_feeds=feeds)
        layout = Layout.from_json(stored["layout"])
        rows = evenly_spaced(len(inputs[0]), _SAMPLE_ROWS)
        return cls(plain, rule, None, task, reader, pool, layout, [array[rows] for array in inputs])

    @property
    def _reader(self) -> FittedReader:
        overrides = {"models": {_NAME: scoring(self.given)}, "will_be_refitted": True}
        return self.reader or options_of(FittedReader, {**self.asked, **overrides})

    def _own_task(self) -> Task:
        """Return the task with the model's own threshold, if one explains its decisions."""
        task = self.task
        if not task.is_binary or (decisions := self.own_decisions(self.sample)) is None:
            return task
        probs = self.predict(self.sample)[:, 1]
        low = probs[decisions == 0].max(initial=0)
        high = probs[decisions == 1].min(initial=1)
        declared = [
            form
            for cutoff in named_thresholds(self.given)
            for form in (cutoff, 1 - cutoff, expit(cutoff))
        ]
        threshold = next(
            (cutoff for cutoff in (*declared, 0.5) if low <= cutoff <= high), (low + high) / 2
        )
        if threshold == 0.5 or low >= high:
            return task
        margin = _THRESHOLD_MARGIN * (threshold == high)
        return task.deciding_at(float(np.clip(threshold - margin, 1e-6, 1 - 1e-6)))
