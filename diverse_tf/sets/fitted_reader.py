"""How fitted models of any library take data: `prepare` asks it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.classes import check_class_count, encode_labels, encoded
from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.folders import ReadImages, no_images
from diverse_tf.data.prepare import Settled
from diverse_tf.data.splits import Split, arrays_of
from diverse_tf.data.tables import Table, as_texts
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.sets.contenders import Contenders
from diverse_tf.sets.fit_checks import fits_better
from diverse_tf.sets.fitted import Pool, Samples, are_positions, declared_classes
from diverse_tf.sets.fitted_columns import as_taken, feeds_of
from diverse_tf.sets.outputs import output_of


@dataclass(frozen=True, eq=False)
class FittedReader:
    """A table becomes a DataFrame of the columns that any model reads; each then takes its own."""

    models: dict[Any, Any]
    task: str = "auto"
    threshold: float | None = None
    top_k: float | None = None
    own_feeds: Mapping[Any, list[Feed]] = field(default_factory=dict)
    read_images: ReadImages = no_images

    @property
    def feeds(self) -> list[Feed] | None:
        every = [feed for feeds in self.own_feeds.values() for feed in feeds]
        numbers = {column for feed in every if not feed.is_text for column in feed.columns}
        columns = dict.fromkeys(column for feed in every for column in feed.columns)
        return [Feed([column], column not in numbers) for column in columns] or None

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        own = {name: feeds_of(model, table, roles) for name, model in self.models.items()}
        return replace(self, own_feeds=own)

    def read(self, table: Table, quiet: bool) -> pd.DataFrame:
        if (feeds := self.feeds) is None:
            return table.frame(table.cells.columns)
        if table.headers is not None:
            return table.frame([feed.columns[0] for feed in feeds])
        return pd.DataFrame({feed.columns[0]: feed.read(table)[:, 0] for feed in feeds})

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Contenders]:
        first = next(iter(x))
        samples = {
            name: output_of(name, model, as_taken(model, x[first], self.own_feeds.get(name)))
            for name, model in self.models.items()
        }
        y, names = self._labels(y, classes, samples)
        pool = Pool.seeing(self.models, samples, y[first], self.task)
        pool = replace(pool, feeds=self.own_feeds)
        if y[first] is None:
            _note_unchecked_logits(pool, samples)

        def predict(name: Any, split: str) -> np.ndarray:
            is_seen = x[split] is x[first]
            return pool.read(name, samples[name]) if is_seen else pool.predict(name, x[split])

        splits = {
            split: Split(
                arrays_of(x[split]) or (predict(next(iter(samples)), split),),
                None if y[split] is None else pool.targets(y[split], f"{split} y"),
            )
            for split in x
        }
        task = pool.task.deciding_at(self.threshold, self.top_k, len(splits["test"]))
        contenders = Contenders(list(self.models), task, predict, pool, x)
        _note_own_thresholds(self.models, self.threshold)

        def prefers(first: Any, second: Any, labels: np.ndarray | None) -> bool:
            versions = ([pool.predict(name, x) for x in (first, second)] for name in self.models)
            return labels is not None and any(fits_better(task, labels, *v) for v in versions)

        return Settled(contenders, task, splits, _class_names(pool, names), prefers)

    def _labels(
        self, y: Mapping[str, Any], classes: Sequence[Any] | None, samples: Samples
    ) -> tuple[dict[str, Any], list[str] | None]:
        """As the models name them: by position, or by the labels that they were fitted to."""
        own = declared_classes(self.models)
        gives_text = any(sample.dtype.kind in "OSU" for sample in samples.values())
        if not gives_text and (own is None or are_positions(own)):
            return encoded(y, classes)
        if classes is not None:
            raise DiverseError("These models name their classes themselves. Leave out classes=.")
        y = dict(y)
        for split, part in y.items():
            if isinstance(part, Table):
                values = own if own is not None else pd.Index(part.cells.iloc[:, 0].unique())
                y[split] = values[encode_labels({split: part}, list(values))[0][split]]
        return y, None


def _class_names(pool: Pool, from_labels: list[str] | None) -> list[str] | None:
    check_class_count(from_labels, pool.task)
    if pool.classes is None:
        return None
    return (
        from_labels if are_positions(pool.classes) else as_texts(pd.Series(pool.classes)).tolist()
    )


def _note_own_thresholds(models: Mapping[Any, Any], threshold: float | None) -> None:
    """scikit-learn's threshold wrappers change `predict`, but not the probabilities."""
    for name, model in models.items():
        own = getattr(model, "best_threshold_", getattr(model, "threshold", None))
        if hasattr(model, "predict_proba") and isinstance(own, Real) and own != (threshold or 0.5):
            caveat(
                "own_threshold",
                f"Model {name!r} has a threshold of its own, {float(own):g}, but here all decide "
                f"at {threshold or 0.5:g}. Pass it as threshold=, or pass the model's `predict`.",
            )


def _note_unchecked_logits(pool: Pool, samples: Samples) -> None:
    single = [name for name, s in samples.items() if s.ndim == 1 and pool.forms[name] == "logits"]
    if single:
        caveat(
            "assumed_logits",
            f"The output of {listing(single)} is read as the logit of class 1. Without labels, "
            "that cannot be told from a regression.",
        )
