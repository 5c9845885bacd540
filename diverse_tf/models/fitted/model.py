"""Adapt one model of any library, by calling it and reading its output."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.prepare import Settled
from diverse_tf.data.schema import Schema
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.data.tables import Table
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import caveat
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.wrappers import named_thresholds
from diverse_tf.models.files import ModelFiles, NoFiles
from diverse_tf.models.fitted import columns, labels, tables
from diverse_tf.models.fitted.alignment import note_overridden_rule, prefers, with_shared_task
from diverse_tf.models.fitted.called import CalledModel
from diverse_tf.models.fitted.layout import Layout, as_rows
from diverse_tf.models.model import (
    Described,
    Predict,
    Stored,
    has_users_rule,
    with_users_rule,
)
from diverse_tf.models.registry import light_adapter_for
from diverse_tf.tasks import Regression, Task, task_from_json, task_to_json

_SAMPLE_ROWS = 4096
_THRESHOLD_MARGIN = 1e-7  # libraries decide 1 at their threshold, and a task only above its own


@dataclass(frozen=True, eq=False)
class FittedModel(CalledModel):
    """Adapts a model that is only called: a function, or an object that has a `predict`.

    The methods of `Model` take `inputs`, and need `settle` first.

    Attributes:
        schema: the types of the columns that it reads, if they were read from a file.
        layout: converts between its x and `inputs`.
        sample: the inputs of some rows of the first split.
    """

    schema: Schema = field(default_factory=dict)
    layout: Any = None
    sample: Sequence[np.ndarray] = ()
    _on_sample: dict[str, Any] = field(default_factory=dict)

    kind = "fitted"
    files: ClassVar[ModelFiles] = NoFiles()

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        is_fitted = any(hasattr(candidate, name) for name in ("predict", "predict_proba"))
        return inspect.isroutine(candidate) or (is_fitted and not inspect.isclass(candidate))

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        model = self.with_columns(table, roles)
        schema = tables.schema_for([model], table)
        return replace(model, feeds=tables.column_feeds([model]), schema=schema)

    def read(self, table: Table, quiet: bool) -> Any:
        return tables.read_columns([self], table, self.schema)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        """Learn from the data what the model predicts, and convert each split to inputs.

        `x` and `y` are keyed by split, and `classes` are the user's class names, if any. The model
        is run on the first split, which shows its task, its classes and any threshold of its own.
        The result holds a copy that knows those, and has its `layout` and `sample`. This may note
        caveats, and refuses labels or outputs that do not fit together.
        """
        x = {split: as_rows(rows) for split, rows in x.items()}
        first = next(iter(x))
        output = self.output(x[first])
        declared = labels.declared_classes([self])
        y, label_names = labels.as_the_models_name_them(y, classes, declared, [output])
        [model] = with_shared_task([self], [output], y[first])
        layout = model._layout_for(list(x.values()))
        targets = {split: labels.targets(model, y[split], f"{split} y") for split in x}
        splits = {
            split: Split(layout.inputs_of(x[split], f"{split} x"), targets[split]) for split in x
        }
        model = with_users_rule(model, len(splits["test"]))
        note_overridden_rule(model, x[first], output)
        class_names = labels.class_names(model, label_names)

        predictions = model.as_predictions(output)
        rows = evenly_spaced(len(splits[first]), _SAMPLE_ROWS)
        sample = splits[first].take(rows).inputs
        on_sample = {"predictions": predictions[rows]}
        model = replace(model, layout=layout, sample=sample, _on_sample=on_sample)
        is_better = prefers([model])
        model = replace(model, task=model._own_task())
        if "train" in splits:
            model._check_training(splits["train"])
        return Settled(
            model,
            model.task,
            splits,
            class_names,
            prefers=is_better,
            inputs_of=model.inputs_of,
            unread=layout.narrowed.unread,
            names_its_classes=declared is not None and label_names is None,
            predictions={first: predictions},
        )

    def infer_task(self, x: Any, name: str) -> Self:
        return self.settle({"test": x}, {"test": None}, None).model

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        takes_a_table = isinstance(self.layout.narrowed.template, pd.DataFrame)
        if isinstance(x, pd.DataFrame) and not takes_a_table:
            x = x.to_numpy()
        return self.layout.inputs_of(x, name)

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        return self.layout.x_of(inputs) if self.layout else super().x_of(inputs)

    def taken(self, inputs: Sequence[np.ndarray]) -> Any:
        """Return the inputs in the form that the model's own `predict` takes."""
        return self.as_taken(self.x_of(inputs))

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.predictions_on(self.x_of(inputs))

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        return None if has_users_rule(self) else self.decisions_on(self.x_of(inputs))

    @property
    def sample_predictions(self) -> np.ndarray:
        """The predictions on the `sample`, which are computed once."""
        if "predictions" not in self._on_sample:
            self._on_sample["predictions"] = self.predict(self.sample)
        return self._on_sample["predictions"]

    @property
    def sample_decisions(self) -> np.ndarray | None:
        """The `own_decisions` on the `sample`, which are computed once."""
        if "decisions" not in self._on_sample:
            self._on_sample["decisions"] = self.own_decisions(self.sample)
        return self._on_sample["decisions"]

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        return replace(self, wrapped=plain, _on_sample={})

    def note_caveats(self) -> None:
        if self._scores_by_margins:
            caveat(
                "only_margins",
                "The model gives no probabilities, so its decision_function is read as logits. Its "
                "decisions are its own, but its log loss, VPR and capacity are on no fixed scale.",
            )

    def storable(self) -> Any:
        return None

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        """Return the model's part of run.json, with what `_reopened` needs to wrap it again.

        A regression's loss is added to the settings if it comes from the model's own objective:
        that is, if it is neither the default nor the one that the user asked for.
        """
        record = super().provenance(variants, inputs, predict)
        plain_losses = "mse", self.options.get("loss")
        if isinstance(self.task, Regression) and self.task.error not in plain_losses:
            record["settings"]["objective"] = self.task.error
        return record | {"network": record["network"] | self._described()}

    @classmethod
    def _reopened(cls, plain: Any, stored: Stored) -> Self:
        """Wrap the loaded model `plain` as it was in a stored run, without inferring anything.

        It gets the recorded task, columns and layout, the user's threshold or top k if there was
        one, and a sample of the stored rows.
        """
        described = stored.provenance["network"]
        rule = {}
        if described["has_rule"]:
            rule = {key: stored.provenance["settings"][key] for key in ("threshold", "top_k")}
        rows = evenly_spaced(len(stored.inputs[0]), _SAMPLE_ROWS)
        # A light adapter has no kind of its own, so a run names this class for it.
        adapter = light_adapter_for(plain) if cls is FittedModel else cls
        return adapter(
            plain,
            rule,
            task=task_from_json(described["task"]),
            input_feeds=[Feed(**feed) for feed in described["feeds"]] or None,
            form=described["form"],
            classes=described["classes"] and pd.Index(described["classes"]),
            layout=Layout.from_json(described["layout"]),
            sample=[array[rows] for array in stored.inputs],
        )

    def _described(self) -> dict[str, Any]:
        """Return what a stored run needs besides the model, as JSON."""
        return {
            "task": task_to_json(self.task),
            "has_rule": has_users_rule(self),
            "form": self.form,
            "classes": None if self.classes is None else self.classes.tolist(),
            "feeds": [*map(asdict, self.input_feeds or ())],
            "layout": self.layout.to_json(),
        }

    def _check_training(self, train: Split) -> None:
        """Refuse a model whose scores need more than its rows."""

    def _layout_for(self, xs: Sequence[Any]) -> Layout:
        """Return the layout of these splits, without the columns that no refit could read.

        `xs` has each split's rows. A single estimator reads all the columns chosen for it. For any
        other model, columns are made constant to see which of them matter.
        """
        if self.input_feeds and self.reads_all:
            narrowed = Narrowed(xs[0])
        else:
            narrowed = Narrowed.of([lambda x: columns.open_to(self.wrapped, self.as_taken(x))], xs)
        if core_of(self.wrapped):  # so that a few rows have all of a column's categories
            narrowed = replace(narrowed, template=self.as_taken(narrowed.template))
        return Layout(narrowed, sparse.issparse(xs[0]))

    def _own_task(self) -> Task:
        """Return the task with the model's own threshold, if one explains its decisions.

        Such a threshold lies between the highest probability that the model decides as 0 on the
        sample, and the lowest that it decides as 1. One that the model records is preferred, then
        0.5, and then the middle of that gap.
        """
        task = self.task
        if not task.is_binary or (decisions := self.sample_decisions) is None:
            return task
        probs = self.sample_predictions[:, 1]
        low = probs[decisions == 0].max(initial=0)
        high = probs[decisions == 1].min(initial=1)
        # A recorded threshold may be on either class's probability, or on the logit.
        declared = [
            form
            for cutoff in named_thresholds(self.wrapped)
            for form in (cutoff, 1 - cutoff, expit(cutoff))
        ]
        threshold = next(
            (cutoff for cutoff in (*declared, 0.5) if low <= cutoff <= high), (low + high) / 2
        )
        if threshold == 0.5 or low >= high:
            return task
        margin = _THRESHOLD_MARGIN * (threshold == high)
        return task.deciding_at(float(np.clip(threshold - margin, 1e-6, 1 - 1e-6)))
