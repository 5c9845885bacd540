"""Run a model of any library on rows in the user's own form, and read its output."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.row_views import defensive_copy
from diverse_tf.data.schema import Learnt
from diverse_tf.data.tables import Table
from diverse_tf.models.estimators.last_step import Encodings, at_last_step, decides_by_argmax
from diverse_tf.models.estimators.libraries import objective_of
from diverse_tf.models.estimators.objectives import Objective
from diverse_tf.models.fitted import columns, outputs
from diverse_tf.models.model import Model, has_users_rule
from diverse_tf.tasks import Task


class Outputs(NamedTuple):
    """Holds a model's raw `output`, and what its `predict` gave if that is another method."""

    output: np.ndarray
    decided: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class CalledModel(Model):
    """Is the half of `FittedModel` that takes `x`, the rows as the user has them.

    A comparison uses only this half. A subclass says how its library's models are called.

    Attributes:
        name: what messages call the model.
        reads_margins: whether a classifier without probabilities is scored by its
            `decision_function`. A verb that needs a loss does so, since bare decisions have none
            that means much.
        input_feeds: the columns of a table that go to each of the model's inputs, if they were
            chosen. `feeds` has the same columns, one by one.
        form: what its output is, as `outputs.form_of` names that. `reading_output` sets it.
        classes: the labels that the predictions' columns stand for, or None for regression.
    """

    name: Any = "model"
    reads_margins: bool = True
    input_feeds: list[Feed] | None = None
    form: str = ""
    classes: pd.Index | None = None

    declares_text_inputs: ClassVar[bool] = False  # if not, it gets the cells as pandas reads them
    takes_images: ClassVar[bool] = False

    # How the library's models are called.

    def choose_feeds(self, table: Table, roles: ColumnRoles) -> list[Feed]:
        """Return the columns of `table` that feed each of the model's inputs."""
        may_take_text = not self.declares_text_inputs
        return columns.feeds_of(self.wrapped, self.column_names, table, roles, may_take_text)

    @property
    def column_names(self) -> list[str]:
        """The columns that the model was fitted to, if it keeps their names."""
        return columns.named_by(self.wrapped)

    def learnt_categories(self, names: Sequence[str]) -> list[Learnt]:
        """Return what the model has learnt of the categories of the columns that it reads."""
        return columns.learnt_categories(self.wrapped, names)

    @property
    def objective(self) -> Objective | None:
        """What the model was trained for, if it records that."""
        return objective_of(self.wrapped)

    def as_taken(self, x: Any) -> Any:
        """Return a DataFrame as this model takes it. Any other x is the user's to shape."""
        if not isinstance(x, pd.DataFrame):
            return x
        names = self.input_feeds[0].columns if self.input_feeds else self.column_names
        if names and x.columns.tolist() == names:
            return columns.as_fitted(self.wrapped, x.copy(deep=False))
        table = Table.of(x, "x")
        feeds = self.input_feeds or self.choose_feeds(table, ColumnRoles())
        return columns.as_fitted(self.wrapped, table.frame(feeds[0].columns))

    def call(self, x: Any) -> Any:
        """Return the model's scores, or else its decisions, on rows that are `as_taken`."""
        rows = self._protected(x)
        if self._scores_by_margins:
            return outputs.probabilities_of(self.wrapped.decision_function(rows))
        if hasattr(self.wrapped, "predict_proba"):
            return self.wrapped.predict_proba(rows)
        return getattr(self.wrapped, "predict", self.wrapped)(rows)

    def _protected(self, x: Any) -> Any:
        """Return a copy of the rows, since the user's code may write to them."""
        return defensive_copy(x)

    @property
    def reads_all(self) -> bool:
        """Whether this is one model, with no step inside that could leave a column out."""
        return columns.is_single_estimator(self.wrapped)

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

    def outputs(self, x: Any, encodings: Encodings, with_decisions: bool) -> Outputs:
        """Return the model's `output` on `x` and, if asked, what its own `predict` decides.

        The rows pass through a pipeline's steps only once. `encodings` belong to these rows.
        """
        with _warned_of_names_already():
            return self._outputs(self.as_taken(x), encodings, with_decisions)

    def _outputs(self, x: Any, encodings: Encodings, with_decisions: bool) -> Outputs:
        with outputs.predicting(self.name):
            estimator, rows = at_last_step(self.wrapped, x, encodings)
        last = replace(self, wrapped=estimator)
        output = outputs.checked_output(self.name, lambda _: last.call(rows), x)
        if not (with_decisions and self._decides_too):
            return Outputs(output)
        if decides_by_argmax(estimator) and output.ndim == 2:
            return Outputs(output, estimator.classes_[output.argmax(axis=1)])
        rows = last._protected(rows)
        return Outputs(
            output, outputs.checked_output(self.name, lambda _: estimator.predict(rows), x)
        )

    def reading_output(self, output: np.ndarray, classes: pd.Index | None, task: Task) -> Self:
        """Return a copy that reads outputs like this one as predictions of `task`."""
        form = outputs.form_of(self.name, self.wrapped, self.objective, output, classes)
        return replace(self, form=form, classes=classes, task=task)

    def as_predictions(self, output: np.ndarray) -> np.ndarray:
        """Convert the model's raw output to probabilities, or to a regressor's values."""
        return outputs.converted(self.name, self.wrapped, output, self.form, self.classes)

    def predictions_on(self, x: Any) -> np.ndarray:
        """Return the model's predictions on `x`."""
        with _warned_of_names_already():
            return self.as_predictions(self.output(x))

    def decisions_on(self, x: Any) -> np.ndarray | None:
        """Return the class indices from the model's `predict`, or None if it gives no scores too.

        They need not follow from the scores: the model may have a threshold anywhere inside.
        """
        if self.classes is None or not self._decides_too:
            return None
        with _warned_of_names_already():
            rows = self._protected(self.as_taken(x))
            output = outputs.checked_output(self.name, self.wrapped.predict, rows)
        return self.as_decisions(output)

    def as_decisions(self, decided: np.ndarray | None) -> np.ndarray | None:
        """Convert what the model's `predict` gave to class indices, or to None if it is scores."""
        if decided is None or self.classes is None:
            return None
        return outputs.as_decisions(self.name, self.wrapped, decided, self.classes)

    def own_decisions_on(self, x: Any) -> np.ndarray | None:
        """Return the `decisions_on` these rows, or None if the user has overridden its rule."""
        return None if has_users_rule(self) else self.decisions_on(x)

    def decide_on(self, x: Any, predictions: np.ndarray) -> np.ndarray:
        """Return its own decisions on `x`, or else the task's from its `predictions` there."""
        decisions = self.own_decisions_on(x)
        return self.task.decide(predictions) if decisions is None else decisions

    @property
    def _decides_too(self) -> bool:
        """Whether the model has a `predict` besides the method that gives its scores."""
        gives_scores = self._scores_by_margins or hasattr(self.wrapped, "predict_proba")
        return gives_scores and hasattr(self.wrapped, "predict")

    @property
    def _scores_by_margins(self) -> bool:
        model = self.wrapped
        has_margins = hasattr(model, "decision_function") and hasattr(model, "classes_")
        return self.reads_margins and has_margins and not hasattr(model, "predict_proba")


@contextmanager
def _warned_of_names_already() -> Iterator[None]:
    """Silence a warning of scikit-learn's that the first call of the model has given."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield
