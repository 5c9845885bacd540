"""This module adapts another fitted model, of any library, to be read as the user's own is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.tables import as_texts, key_of
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.estimators.last_step import Encodings
from diverse_tf.models.fitted.called import Outputs
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model import Model, has_users_rule
from diverse_tf.models.registry import light_adapter_for
from diverse_tf.models.rows import Predicted
from diverse_tf.tasks import Classification, MultiLabel


@dataclass(frozen=True, eq=False)
class AlignedModel:
    """Gives a `fitted` model the inputs and the classes of the user's `model`.

    Attributes:
        positions: for each of its classes, the position among the user's model's. None for a
            quantity.
    """

    fitted: FittedModel
    model: Model
    annotations: Annotations
    positions: np.ndarray | None

    @property
    def wrapped(self) -> Any:
        """The plain model."""
        return self.fitted.wrapped

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return its predictions, with the classes in the order of the user's model."""
        x = _x_for(self.fitted, self.model, self.annotations, inputs)
        return self._aligned(self.fitted.predictions_on(x))

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return its decisions by its own rule, or None if it has none or the user set one."""
        if self.positions is None or has_users_rule(self.model):
            return None
        x = _x_for(self.fitted, self.model, self.annotations, inputs)
        decisions = self.fitted.decisions_on(x)
        return None if decisions is None else self.positions[decisions]

    def storable(self) -> Any:
        """Return the plain model that a run saves."""
        return self.wrapped

    def read(self, outputs: Outputs) -> Predicted:
        """Convert its raw outputs to what `predict` and `own_decisions` would return."""
        predictions = self._aligned(self.fitted.as_predictions(outputs.output))
        decisions = self.fitted.as_decisions(outputs.decided)
        if decisions is None or self.positions is None:
            return Predicted(predictions)
        return Predicted(predictions, self.positions[decisions])

    def _aligned(self, predictions: np.ndarray) -> np.ndarray:
        if self.positions is None:
            return predictions
        probs = np.zeros((len(predictions), self.model.task.width))
        probs[:, self.positions] = predictions
        return probs


AdaptedModel = Model | AlignedModel


def adapt_like(
    plain: Any, model: Model, annotations: Annotations, inputs: Sequence[np.ndarray]
) -> AdaptedModel:
    """Adapt `plain`, such as a refit, to take the inputs and give the predictions of `model`.

    A model of the same library gets the same adapter. Any other is only called, and its classes are
    matched to those of the user's `model`. `inputs` are sample rows, as `model` takes them.
    """
    if _is_a_twin(plain, model):
        return model.twin(plain, inputs)
    fitted = _called(plain, model)
    output = fitted.output(_x_for(fitted, model, annotations, inputs))
    return _aligned_by(output, fitted, model, annotations)


@dataclass(eq=False)
class SharedRows:
    """Runs many models on the same `inputs` of the user's `model`, and shares what they can.

    The rows are made into a table once, and encoded once by encoders that have learnt the same.
    """

    model: Model
    annotations: Annotations
    inputs: Sequence[np.ndarray]
    _table: pd.DataFrame | None = field(default=None, init=False)
    _encodings: dict[tuple[str, ...], Encodings] = field(default_factory=dict, init=False)

    def adapt_and_predict(
        self, plain: Any, with_decisions: bool = True
    ) -> tuple[AdaptedModel, Predicted]:
        """Return what `adapt_like` and then `predicted` do, but run the model only once."""
        if _is_a_twin(plain, self.model):
            twin = self.model.twin(plain, self.inputs)
            return twin, self.predicted(twin, with_decisions)
        fitted = _called(plain, self.model)
        outputs = self._outputs(fitted, with_decisions)
        aligned = _aligned_by(outputs.output, fitted, self.model, self.annotations)
        return aligned, aligned.read(outputs)

    def predicted(self, adapted: AdaptedModel, with_decisions: bool = True) -> Predicted:
        """Return an adapted model's predictions and, if asked, its own decisions."""
        if isinstance(adapted, AlignedModel):
            return adapted.read(self._outputs(adapted.fitted, with_decisions))
        predictions = adapted.predict(self.inputs)
        return Predicted(
            predictions, adapted.own_decisions(self.inputs) if with_decisions else None
        )

    def _outputs(self, fitted: FittedModel, with_decisions: bool) -> Outputs:
        model = self.model
        x = self._table
        if x is None:
            x = _x_for(fitted, model, self.annotations, self.inputs)
            # For a model that takes arrays, it depends on `fitted` whether x is a table.
            if isinstance(x, pd.DataFrame) and isinstance(model.x_of(self.inputs), pd.DataFrame):
                self._table = x
        encodings = self._encodings.setdefault(tuple(fitted.column_names), Encodings())
        may_decide = isinstance(model.task, Classification) and not has_users_rule(model)
        return fitted.outputs(x, encodings, with_decisions and may_decide)


def _is_a_twin(plain: Any, model: Model) -> bool:
    return not isinstance(model, FittedModel) and model.takes(plain)


def _called(plain: Any, model: Model) -> FittedModel:
    """Return an adapter that only calls `plain`, or refuse if that cannot serve `model`'s task."""
    if isinstance(model.task, MultiLabel):
        raise DiverseError("With several labels per row, it must be of your model's own library.")
    return light_adapter_for(plain)(plain, name="refit")


def _aligned_by(
    output: np.ndarray, fitted: FittedModel, model: Model, annotations: Annotations
) -> AlignedModel:
    """Align a `fitted` model with the user's `model`, given its raw `output` on some rows."""
    classes = None
    positions = None
    if isinstance(model.task, Classification):
        names = annotations.classes or [*map(str, range(model.task.width))]
        # Without `classes_`, an output of text names its classes, and any other numbers them.
        default_classes = names if output.dtype.kind in "OSU" else range(len(names))
        classes = pd.Index(getattr(fitted.wrapped, "classes_", default_classes))
        positions = _class_positions(classes, names)
    fitted = fitted.reading_output(output, classes, model.task)
    return AlignedModel(fitted, model, annotations, positions)


def _class_positions(classes: pd.Index, names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each of another model's `classes`, or refuse.

    They are matched by name, or else as positions, or else as false and true.
    """
    if [*map(str, classes.tolist())] == [*names]:
        return np.arange(len(names))
    class_keys = as_texts(pd.Series(classes)).map(key_of)
    for known_keys in ([*map(key_of, names)], [*map(str, range(len(names)))], ["false", "true"]):
        if (positions := pd.Index(known_keys).get_indexer(class_keys)).min() >= 0:
            return positions
    raise DiverseError(f"It has the classes {listing(classes)}, and your model {listing(names)}.")


def _x_for(
    fitted: FittedModel, model: Model, annotations: Annotations, inputs: Sequence[np.ndarray]
) -> Any:
    """Return the x that `fitted` takes for these inputs of the user's `model`.

    A model that was fitted to a table gets the columns that the user's model reads of it.
    """
    x = model.x_of(inputs)
    if (
        isinstance(x, pd.DataFrame)
        or not (annotations.feeds and fitted.column_names)
        or annotations.is_preprocessed
    ):
        return x
    frames = (
        pd.DataFrame(np.reshape(array, (len(array), -1)), columns=feed.columns)
        for feed, array in zip(annotations.feeds, inputs, strict=True)
    )
    return pd.concat(frames, axis=1).map(
        lambda cell: cell.decode() if isinstance(cell, bytes) else cell
    )
