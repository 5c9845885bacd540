"""Read the data of a comparison for its adapted models, and align those, for `prepare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.prepare import Settled
from diverse_tf.data.readers.folders import no_images
from diverse_tf.data.schema import Schema
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import DiverseError
from diverse_tf.models.fitted import labels, tables
from diverse_tf.models.fitted.alignment import note_overridden_rule, prefers, with_shared_task
from diverse_tf.models.fitted.candidates import CandidateModels
from diverse_tf.models.fitted.columns import used_of
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model import with_users_rule
from diverse_tf.models.registry import light_adapter_for

_OPTIONS = ("task", "loss", "threshold", "top_k")


def adapt_each(models: Mapping[Any, Any], options: Mapping[str, Any]) -> list[FittedModel]:
    """Wrap each model in its library's light adapter, under its name and the user's `options`."""
    asked = {name: options[name] for name in _OPTIONS if name in options}
    return [
        light_adapter_for(model)(model, asked, name=name, reads_margins=False)
        for name, model in models.items()
    ]


@dataclass(frozen=True, eq=False)
class ComparisonReader:
    """Reads a table as the union of the models' columns, of which each then takes its own.

    Attributes:
        allows_images: whether a split may be a folder of images, if all the models take those.
    """

    models: Sequence[FittedModel]
    allows_images: bool = False
    schema: Schema = field(default_factory=dict)

    @property
    def feeds(self) -> list[Feed] | None:
        """A feed for each column that any model reads, or None if none were chosen."""
        return tables.column_feeds(self.models)

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        models = [model.with_columns(table, roles) for model in self.models]
        return replace(self, models=models, schema=tables.schema_for(models, table))

    def read(self, table: Table, quiet: bool) -> pd.DataFrame:
        return tables.read_columns(self.models, table, self.schema)

    def read_images(self, folder: Path, size: Any) -> tuple[np.ndarray, list[str]]:
        """Return the images in `folder` as all the models take them, and their names."""
        if not (self.allows_images and all(model.takes_images for model in self.models)):
            return no_images(folder, size)
        form, *other_forms = {model.image_form(size) for model in self.models}
        if other_forms:
            raise DiverseError(
                "The models take images of different shapes. Compare their predictions."
            )
        return form.whole(folder)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[CandidateModels]:
        """Give the models one task, and return them as candidates along with the splits.

        `x` and `y` are keyed by split, and `classes` are the user's class names, if any. Each model
        is run on the first split, which shows the task and the classes, and that output is kept.
        The other splits are predicted on demand. This may note caveats, and refuses models that
        disagree on the task.
        """
        first = next(iter(x))
        outputs = [model.output(x[first]) for model in self.models]
        declared = labels.declared_classes(self.models)
        y, label_names = labels.as_the_models_name_them(y, classes, declared, outputs)
        models = with_shared_task(self.models, outputs, y[first])
        narrowed = self._narrowed(list(x.values()))
        known = {model.name: (model, output) for model, output in zip(models, outputs, strict=True)}

        def predict(name: Any, split: str) -> np.ndarray:
            model, output = known[name]
            if x[split] is x[first]:
                return model.as_predictions(output)
            return model.predictions_on(x[split])

        def split_of(split: str) -> Split:
            # Where x holds no arrays, one model's predictions give the split its length.
            inputs = narrowed.arrays(x[split]) or (predict(models[0].name, split),)
            return Split(inputs, labels.targets(models[0], y[split], f"{split} y"))

        splits = {split: split_of(split) for split in x}
        models = [with_users_rule(model, len(splits["test"])) for model in models]
        for model, output in zip(models, outputs, strict=True):
            note_overridden_rule(model, x[first], output)
        candidates = CandidateModels.of(models, predict, x, narrowed)
        return Settled(
            candidates,
            candidates.task,
            splits,
            labels.class_names(models[0], label_names),
            prefers=prefers(models),
            inputs_of=narrowed.arrays,
            unread=narrowed.unread,
            names_its_classes=declared is not None and label_names is None,
        )

    def _narrowed(self, xs: Sequence[Any]) -> Narrowed:
        """Find the columns of the splits `xs` that none of the models reads."""

        def used_by(model: FittedModel, frame: pd.DataFrame) -> Any:
            return used_of(model.wrapped, model.as_taken(frame))

        if all(model.input_feeds and model.reads_all for model in self.models):
            return Narrowed(xs[0])
        return Narrowed.of([partial(used_by, model) for model in self.models], xs)
