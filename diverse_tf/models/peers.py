"""This module adapts another fitted model, of any library, to be read as the user's own is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.tables import as_texts, key_of
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model import Model, has_users_rule
from diverse_tf.models.registry import light_adapter_for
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
        predictions = self.fitted.predictions_on(x)
        if self.positions is None:
            return predictions
        probs = np.zeros((len(predictions), self.model.task.width))
        probs[:, self.positions] = predictions
        return probs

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


AdaptedModel = Model | AlignedModel


def adapt_like(
    plain: Any, model: Model, annotations: Annotations, inputs: Sequence[np.ndarray]
) -> AdaptedModel:
    """Adapt `plain`, such as a refit, to take the inputs and give the predictions of `model`.

    A model of the same library gets the same adapter. Any other is only called, and its classes are
    matched to those of the user's `model`. `inputs` are sample rows, as `model` takes them.
    """
    if model.takes(plain) and not isinstance(model, FittedModel):
        return model.twin(plain, inputs)
    if isinstance(model.task, MultiLabel):
        raise DiverseError("With several labels per row, it must be of your model's own library.")
    fitted = light_adapter_for(plain)(plain, name="refit")
    output = fitted.output(_x_for(fitted, model, annotations, inputs))
    classes = None
    positions = None
    if isinstance(model.task, Classification):
        names = annotations.classes or [*map(str, range(model.task.width))]
        # Without `classes_`, an output of text names its classes, and any other numbers them.
        default_classes = names if output.dtype.kind in "OSU" else range(len(names))
        classes = pd.Index(getattr(plain, "classes_", default_classes))
        positions = _class_positions(classes, names)
    fitted = fitted.reading_output(output, classes, model.task)
    return AlignedModel(fitted, model, annotations, positions)


def _class_positions(classes: pd.Index, names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each of another model's `classes`, or refuse.

    They are matched by name, or else as positions, or else as false and true.
    """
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
