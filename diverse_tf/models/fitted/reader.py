"""Read data in the form that fitted models of any library take, for `prepare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.classes import check_class_count, encode_labels, encoded
from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.prepare import Settled
from diverse_tf.data.readers.folders import ReadImages, no_images
from diverse_tf.data.schema import Schema, read_by, schema_of_a_file
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table, as_texts
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import DiverseError, caveat
from diverse_tf.models.fitted.columns import (
    as_taken,
    feeds_of,
    learnt_categories,
    open_to,
    reads_all,
    used_of,
)
from diverse_tf.models.fitted.contenders import Contenders
from diverse_tf.models.fitted.outputs import is_keras, output_of
from diverse_tf.models.fitted.pool import Pool, Samples, are_positions, declared_classes


@dataclass(frozen=True, eq=False)
class FittedReader:
    """This reader turns a table into a DataFrame of the columns that any model reads.

    Each model then takes its own.
    """

    models: dict[Any, Any]
    task: str = "auto"
    threshold: float | None = None
    top_k: float | None = None
    own_feeds: Mapping[Any, list[Feed]] = field(default_factory=dict)
    read_images: ReadImages = no_images
    will_be_refitted: bool = False
    loss: str | None = None
    schema: Schema = field(default_factory=dict)

    @property
    def feeds(self) -> list[Feed] | None:
        """A feed for each column that any model reads, or None if none were chosen."""
        all_feeds = [feed for feeds in self.own_feeds.values() for feed in feeds]
        numeric = {column for feed in all_feeds if not feed.is_text for column in feed.columns}
        columns = dict.fromkeys(column for feed in all_feeds for column in feed.columns)
        return [Feed([column], column not in numeric) for column in columns] or None

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        feeds = {name: feeds_of(model, table, roles) for name, model in self.models.items()}
        chosen = replace(self, own_feeds=feeds)
        return chosen if table.is_typed else replace(chosen, schema=chosen._schema_of(table))

    def read(self, table: Table, quiet: bool) -> pd.DataFrame:
        if (feeds := self.feeds) is None:
            if table.is_typed:
                return table.frame(table.cells.columns)
            return table.typed(list(table.cells))
        if table.is_typed:
            return table.frame([feed.columns[0] for feed in feeds])
        if table.headers is None:
            table = read_by(self.schema or self._schema_of(table), table)
        # Only Keras says which of its inputs are text. Other models get what pandas would read.
        others = self._columns_of_others()
        cells = table.typed([*map(table.find, others)]).set_axis(others, axis=1)
        for feed in feeds:
            if (name := feed.columns[0]) not in others:
                cells[name] = feed.read(table)[:, 0]
        return cells[[feed.columns[0] for feed in feeds]]

    def _columns_of_others(self) -> list[str]:
        """Return the columns that are read by any model other than a Keras one."""
        by_model = (
            feeds for name, feeds in self.own_feeds.items() if not is_keras(self.models[name])
        )
        return [*dict.fromkeys(chain(*(feeds[0].columns for feeds in by_model)))]

    def _schema_of(self, table: Table) -> Schema:
        learnt = (
            learnt_categories(self.models[name], feeds[0].columns)
            for name, feeds in self.own_feeds.items()
            if not is_keras(self.models[name])
        )
        return schema_of_a_file(table, self._columns_of_others(), chain(*learnt), self._try)

    def _try(self, table: Table) -> None:
        x = self.read(table, quiet=True)
        for name, model in self.models.items():
            output_of(name, model, as_taken(model, x, self.own_feeds.get(name)))

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Contenders]:
        first = next(iter(x))
        samples = {
            name: output_of(name, model, as_taken(model, x[first], self.own_feeds.get(name)))
            for name, model in self.models.items()
        }
        y, names = self._labels(y, classes, samples)
        pool = Pool.infer_task(self.models, samples, y[first], self.task, self.loss)
        pool = replace(pool, feeds=self.own_feeds)
        narrowed = self._narrowed(x)

        def predict(name: Any, split: str) -> np.ndarray:
            is_seen = x[split] is x[first]
            return pool.read(name, samples[name]) if is_seen else pool.predict(name, x[split])

        splits = {
            split: Split(
                narrowed.arrays(x[split]) or (predict(next(iter(samples)), split),),
                None if y[split] is None else pool.targets(y[split], f"{split} y"),
            )
            for split in x
        }
        task = pool.task.deciding_at(self.threshold, self.top_k, len(splits["test"]))
        pool = pool.deciding_as(task)
        if pool.has_rule:
            _note_own_rules(pool, x[first], samples)
        only_decisions = [name for name, form in pool.forms.items() if form == "decisions"]
        contenders = Contenders(list(self.models), task, predict, only_decisions, pool, x, narrowed)

        def prefers(first: Any, second: Any, labels: np.ndarray | None) -> bool:
            versions = ([pool.predict(name, x) for x in (first, second)] for name in self.models)
            return labels is not None and any(task.fits_better(labels, *pair) for pair in versions)

        declared = declared_classes(self.models)
        fields = prefers, narrowed.arrays, narrowed.unread, declared is not None and names is None
        return Settled(contenders, task, splits, _class_names(pool, names), *fields)

    def _narrowed(self, x: Mapping[str, Any]) -> Narrowed:
        def used(name: Any, frame: pd.DataFrame) -> Any:
            model = self.models[name]
            x = as_taken(model, frame, self.own_feeds.get(name))
            return (open_to if self.will_be_refitted else used_of)(model, x)

        if self.own_feeds and all(map(reads_all, self.models.values())):
            return Narrowed(next(iter(x.values())))
        return Narrowed.of([partial(used, name) for name in self.models], list(x.values()))

    def _labels(
        self, y: Mapping[str, Any], classes: Sequence[Any] | None, samples: Samples
    ) -> tuple[dict[str, Any], list[str] | None]:
        """Return the labels as the models name them, and the classes' names if the labels give any.

        Models name them by position, or by the labels that they were fitted to.
        """
        declared = declared_classes(self.models)
        gives_text = any(sample.dtype.kind in "OSU" for sample in samples.values())
        if not gives_text and (declared is None or are_positions(declared)):
            return encoded(y, classes)
        if classes is not None:
            raise DiverseError("These models name their classes themselves. Leave out classes=.")
        y = dict(y)
        for split, part in y.items():
            if isinstance(part, Table):
                values = (
                    declared if declared is not None else pd.Index(part.cells.iloc[:, 0].unique())
                )
                y[split] = values[encode_labels({split: part}, list(values))[0][split]]
        return y, None


def _class_names(pool: Pool, from_labels: list[str] | None) -> list[str] | None:
    check_class_count(from_labels, pool.task)
    if pool.classes is None:
        return None
    return (
        from_labels if are_positions(pool.classes) else as_texts(pd.Series(pool.classes)).tolist()
    )


def _note_own_rules(pool: Pool, x: Any, samples: Samples) -> None:
    """Note a caveat for each model whose own rule the user's threshold or top k overrides."""
    for name, sample in samples.items():
        if (decisions := pool.own_decisions(name, x)) is None:
            continue
        probs = pool.read(name, sample)
        changed = (decisions != pool.task.decide(probs)).sum()
        if changed and (decisions != probs.argmax(1)).any():
            caveat(
                "own_threshold",
                f"Model {name!r} has a rule of its own, by which it decides {changed:,} rows "
                "otherwise than here. To follow it, leave out the threshold or top_k.",
            )
