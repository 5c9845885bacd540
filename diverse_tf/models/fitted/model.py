"""Adapt one model of any library, by calling it and reading its output."""

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.prepare import Settled
from diverse_tf.data.row_views import defensive_copy
from diverse_tf.data.schema import Schema
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.data.tables import Table
from diverse_tf.data.unread import Narrowed
from diverse_tf.errors import caveat
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.wrappers import named_thresholds
from diverse_tf.models.files import ModelFiles, NoFiles
from diverse_tf.models.fitted import columns, labels, outputs, tables
from diverse_tf.models.fitted.alignment import note_overridden_rule, prefers, with_shared_task
from diverse_tf.models.fitted.layout import Layout, as_rows
from diverse_tf.models.model import (
    Described,
    Model,
    Predict,
    Stored,
    deciding_as_asked,
    has_users_rule,
)
from diverse_tf.models.registry import light_adapter_for
from diverse_tf.tasks import Regression, Task, task_from_json, task_to_json

_SAMPLE_ROWS = 4096
_THRESHOLD_MARGIN = 1e-7  # libraries decide 1 at their threshold, and a task only above its own


@dataclass(frozen=True, eq=False)
class FittedModel(Model):
    """Adapts a model that is only called: a function, or an object that has a `predict`.

    The methods of `Model` take `inputs`, and need `settle` first. Those that take `x`, rows in the
    user's own form, need only `reading_output`, and a comparison uses no others. A subclass says
    how its library's models are called.

    Attributes:
        name: what messages call the model.
        reads_margins: whether a classifier without probabilities is scored by its
            `decision_function`. A verb that needs a loss does so, since bare decisions have none
            that means much.
        input_feeds: the columns of a table that go to each of the model's inputs, if they were
            chosen. `feeds` has the same columns, one by one.
        schema: the types of those columns, if they were read from a file.
        form: what its output is, as `outputs.form_of` names that.
        classes: the labels that the predictions' columns stand for, or None for regression.
        layout: converts between its x and `inputs`.
        sample: the inputs of some rows of the first split.
    """

    name: Any = "model"
    reads_margins: bool = True
    input_feeds: list[Feed] | None = None
    schema: Schema = field(default_factory=dict)
    form: str = ""
    classes: pd.Index | None = None
    layout: Any = None
    sample: Sequence[np.ndarray] = ()
    _on_sample: dict[str, Any] = field(default_factory=dict)

    kind = "fitted"
    files: ClassVar[ModelFiles] = NoFiles()
    declares_text_inputs: ClassVar[bool] = False  # if not, it gets the cells as pandas reads them
    takes_images: ClassVar[bool] = False

    @classmethod
    def takes(cls, given: Any) -> bool:
        is_fitted = any(hasattr(given, name) for name in ("predict", "predict_proba"))
        return inspect.isroutine(given) or (is_fitted and not inspect.isclass(given))

    # How the library's models are called.

    def choose_feeds(self, table: Table, roles: ColumnRoles) -> list[Feed]:
        """Return the columns of `table` that feed each of the model's inputs."""
        return columns.feeds_of(self.given, table, roles, not self.declares_text_inputs)

    def as_taken(self, x: Any) -> Any:
        """Return a DataFrame as this model takes it. Any other x is the user's to shape."""
        if not isinstance(x, pd.DataFrame):
            return x
        table = Table.of(x, "x")
        feeds = self.input_feeds or self.choose_feeds(table, ColumnRoles())
        return columns.as_fitted(self.given, table.frame(feeds[0].columns))

    def call(self, x: Any) -> Any:
        """Return the model's scores, or else its decisions, on rows that are `as_taken`."""
        rows = self._protected(x)
        if self._scores_by_margins:
            return outputs.probabilities_of(self.given.decision_function(rows))
        if hasattr(self.given, "predict_proba"):
            return self.given.predict_proba(rows)
        return getattr(self.given, "predict", self.given)(rows)

    def _protected(self, x: Any) -> Any:
        """Return a copy of the rows, since the user's code may write to them."""
        return defensive_copy(x)

    @property
    def reads_all(self) -> bool:
        """Whether this is one model, with no step inside that could leave a column out."""
        return columns.is_single_estimator(self.given)

    @property
    def compiled_loss(self) -> Any:
        """The loss that a network was compiled with, or None."""
        return None

    def weight_bytes(self) -> Iterable[bytes] | None:
        """Return bytes that change if the model is trained further, or None if there are none."""
        return None

    def image_form(self, size: Any) -> Any:
        """Return how images are read for a model that `takes_images`."""
        raise NotImplementedError

    # Running it on rows in the user's own form.

    def with_columns(self, table: Table, roles: ColumnRoles) -> Self:
        """Return a copy that has chosen its `input_feeds` from `table`."""
        return replace(self, input_feeds=self.choose_feeds(table, roles))

    def output(self, x: Any) -> np.ndarray:
        """Return the model's raw output on `x`, (rows,) or (rows, columns)."""
        return outputs.checked_output(self.name, self.call, self.as_taken(x))

    def reading_output(self, output: np.ndarray, classes: pd.Index | None, task: Task) -> Self:
        """Return a copy that reads outputs like this one as predictions of `task`."""
        form = outputs.form_of(self.name, self.given, output, classes)
        return replace(self, form=form, classes=classes, task=task)

    def as_predictions(self, output: np.ndarray) -> np.ndarray:
        """Convert the model's raw output to probabilities, or to a regressor's values."""
        return outputs.converted(self.name, self.given, output, self.form, self.classes)

    def predictions_on(self, x: Any) -> np.ndarray:
        """Return the model's predictions on `x`."""
        with _warned_of_names_already():
            return self.as_predictions(self.output(x))

    def decisions_on(self, x: Any) -> np.ndarray | None:
        """Return the class indices from the model's `predict`, or None if it gives no scores too.

        They need not follow from the scores: the model may have a threshold anywhere inside.
        """
        gives_scores = self._scores_by_margins or hasattr(self.given, "predict_proba")
        if self.classes is None or not (gives_scores and hasattr(self.given, "predict")):
            return None
        with _warned_of_names_already():
            rows = self._protected(self.as_taken(x))
            output = outputs.checked_output(self.name, self.given.predict, rows)
        return outputs.as_decisions(self.name, self.given, output, self.classes)

    def own_decisions_on(self, x: Any) -> np.ndarray | None:
        """Return the `decisions_on` these rows, or None if the user has overridden its rule."""
        return None if has_users_rule(self) else self.decisions_on(x)

    def decide_on(self, x: Any, predictions: np.ndarray) -> np.ndarray:
        """Return its own decisions on `x`, or else the task's from its `predictions` there."""
        decisions = self.own_decisions_on(x)
        return self.task.decide(predictions) if decisions is None else decisions

    # The interface of `Model`.

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        model = self.with_columns(table, roles)
        schema = tables.schema_for([model], table)
        return replace(model, feeds=tables.column_feeds([model]), schema=schema)

    def read(self, table: Table, quiet: bool) -> Any:
        return tables.read_columns([self], table, self.schema)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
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
        model = deciding_as_asked(model, len(splits["test"]))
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
        return replace(self, given=plain, _on_sample={})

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
        record = super().provenance(variants, inputs, predict)
        plain_losses = "mse", self.asked.get("loss")
        if isinstance(self.task, Regression) and self.task.error not in plain_losses:
            record["settings"]["objective"] = self.task.error
        return record | {"network": record["network"] | self._described()}

    @classmethod
    def _reopened(cls, plain: Any, stored: Stored) -> Self:
        described = stored.provenance["network"]
        rule = {}
        if described["has_rule"]:
            rule = {key: stored.provenance["settings"][key] for key in ("threshold", "top_k")}
        rows = evenly_spaced(len(stored.inputs[0]), _SAMPLE_ROWS)
        # A light adapter has no kind of its own, so a run names this class for it.
        adapter: Any = light_adapter_for(plain) if cls is FittedModel else cls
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

    @property
    def _scores_by_margins(self) -> bool:
        model = self.given
        has_margins = hasattr(model, "decision_function") and hasattr(model, "classes_")
        return self.reads_margins and has_margins and not hasattr(model, "predict_proba")

    def _check_training(self, train: Split) -> None:
        """Refuse a model whose scores need more than its rows."""

    def _layout_for(self, xs: Sequence[Any]) -> Layout:
        """Return the layout of these splits, without the columns that no refit could read."""
        if self.input_feeds and self.reads_all:
            narrowed = Narrowed(xs[0])
        else:
            narrowed = Narrowed.of([lambda x: columns.open_to(self.given, self.as_taken(x))], xs)
        if core_of(self.given):  # so that a few rows have all of a column's categories
            narrowed = replace(narrowed, template=self.as_taken(narrowed.template))
        return Layout(narrowed, sparse.issparse(xs[0]))

    def _own_task(self) -> Task:
        """Return the task with the model's own threshold, if one explains its decisions."""
        task = self.task
        if not task.is_binary or (decisions := self.sample_decisions) is None:
            return task
        probs = self.sample_predictions[:, 1]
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


@contextmanager
def _warned_of_names_already() -> Iterator[None]:
    """Silence a warning of scikit-learn's that the first call of the model has given."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield
