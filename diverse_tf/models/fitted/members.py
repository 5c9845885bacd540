"""`ComparedModels` is the `ModelSet` of a comparison, whose members are the user's own models."""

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
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.fitted.reader import ComparisonReader, adapt_each
from diverse_tf.models.model import Model
from diverse_tf.models.model_set import THE_MODEL, ModelSet
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.rows import RowLosses
from diverse_tf.tasks import Task

MODEL_FILE = "compared_{}"


@dataclass(frozen=True, eq=False)
class ComparedModels(ModelSet):
    """Runs adapted models that share a task. Its `inputs` are an x, of which each takes its own.

    Attributes:
        model: the reference, which is one of the `members` too.
        weights: a hash of the members as they were measured, if all are networks of one library.
        narrowed: makes an x of a split's inputs. A loaded run has none.
    """

    model: FittedModel
    members: Sequence[FittedModel]
    weights: str | None = None
    narrowed: Narrowed | None = None

    @classmethod
    def of(
        cls, reference: FittedModel, members: Sequence[FittedModel], narrowed: Narrowed | None
    ) -> Self:
        """Return the set of these members, with the hash of their present weights."""
        return cls(reference, members, _weights_sha256(members), narrowed)

    @classmethod
    def restored(cls, described: Mapping[str, Any], plains: Sequence[Any], task: Task) -> Self:
        """Rebuild a stored comparison's set. Refuse models whose weights have changed.

        `described` is what the method of that name wrote to run.json, and `plains` are the models
        as loaded from their files, in the same order.
        """
        classes = described["classes"] and pd.Index(described["classes"])
        rule = {"threshold": task.threshold, "top_k": task.top_share}
        members = {}
        for model in adapt_each(dict(zip(described["forms"], plains, strict=True)), rule):
            feeds = [Feed(**feed) for feed in described["feeds"].get(model.name, ())]
            form = described["forms"][model.name]
            members[model.name] = replace(
                model, task=task, input_feeds=feeds or None, form=form, classes=classes
            )
        models = cls.of(members[described["reference"]], [*members.values()], None)
        if described.get("weights") not in (None, models.weights):
            raise DiverseError("The run's model files are not those that were compared.")
        return models

    def described(self) -> dict[str, Any]:
        """Return, for run.json, what `restored` needs besides the models.

        Its "kind" is "none" if any member has no file format. `files` has each member's adapter and
        suffix, `forms` what its output is, such as logits, and `feeds` the columns that it reads.
        """
        if not (adapters := self._saving_adapters):
            return {"kind": "none"}
        pairs = zip(adapters, self.members, strict=True)
        files = [[adapter.kind, adapter.files.suffix_of(model.wrapped)] for adapter, model in pairs]
        classes = self.model.classes
        return {
            "kind": "keras" if all(suffix == ".keras" for _, suffix in files) else "models",
            "files": files,
            "reference": self.model.name,
            "weights": self.weights,
            "classes": None if classes is None else classes.tolist(),
            "forms": {model.name: model.form for model in self.members},
            "feeds": {
                model.name: [*map(asdict, model.input_feeds)]
                for model in self.members
                if model.input_feeds
            },
        }

    def save(self, folder: Path) -> None:
        """Write each member's file to `folder`, if they all have a file format.

        Warn, and do not fail, if a model cannot be saved. If the weights have changed since they
        were measured, warn and write none.
        """
        if _weights_sha256(self.members) != self.weights:
            warn("The models were trained further since, so the run is saved without them.")
            return
        for number, adapter in enumerate(self._saving_adapters):
            model = self.members[number]
            file = MODEL_FILE.format(number) + adapter.files.suffix_of(model.wrapped)
            try:
                with writing(folder / file) as path:
                    adapter.files.store(model.wrapped, path)
            except (TypeError, NotImplementedError, UnsavableError) as error:
                warn(f"Cannot save {model.name!r} ({brief(error)}). The run is saved without it.")

    def reader(self, annotations: Annotations) -> ComparisonReader:
        return ComparisonReader([self.model, *self.members])

    def __len__(self) -> int:
        return len(self.members)

    def batches(self, x: Any, divide_by: float | None) -> Iterator[Any]:
        yield x if divide_by is None else np.asarray(divided(np.asarray(x), divide_by))

    def predict(self, inputs: Any, members: Sequence[int]) -> np.ndarray:
        """Return the predictions of the `members` with these numbers, as (members, rows, ...).

        `inputs` are rows in the user's own form. The number `THE_MODEL` stands for the reference.
        """
        models = [*map(self._adapted, members)]
        # The reference has two numbers, and predicts once.
        by_model = {model: model.predictions_on(inputs) for model in dict.fromkeys(models)}
        if len({len(predictions) for predictions in by_model.values()}) > 1:
            raise DiverseError("The models give different numbers of rows for the new data.")
        return np.array([by_model[model] for model in models])

    def own_decisions(self, inputs: Any, members: Sequence[int]) -> list[np.ndarray | None]:
        return [self._adapted(member).own_decisions_on(inputs) for member in members]

    def export(self, member: int) -> Any:
        return self.members[member].wrapped

    def take(self, members: Sequence[int]) -> Self:
        return replace(self, members=[self.members[member] for member in members])

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        """Return a function that gives some members' loss on each row of a split, for a ranking.

        `like` and `passes` are part of the interface, and are not needed here.
        """

        def row_losses(rows: Split, members: np.ndarray) -> np.ndarray:
            assert self.narrowed, "only a new comparison ranks features"
            predictions = self.predict(self.narrowed.whole(rows.inputs), members.tolist())
            labels = np.asarray(rows.labels)
            return np.array([self.model.task.row_losses(labels, each) for each in predictions])

        return row_losses

    def _adapted(self, member: int) -> FittedModel:
        return self.model if member == THE_MODEL else self.members[member]

    @property
    def _saving_adapters(self) -> list[type[Model]]:
        """The adapter that writes each member's file, or an empty list unless all have a format."""
        try:
            adapters = [adapter_for(model.wrapped) for model in self.members]
        except DiverseError:  # it can only be called
            return []
        return adapters if all(adapter.files.suffix for adapter in adapters) else []


def _weights_sha256(models: Sequence[FittedModel]) -> str | None:
    """Return a hash of the models' weights, or None unless all are networks of one library."""
    if len({type(model) for model in models}) > 1:
        return None
    digest = hashlib.sha256()
    for model in models:
        if (chunks := model.weight_bytes()) is None:
            return None
        for chunk in chunks:
            digest.update(chunk)
    return digest.hexdigest()
