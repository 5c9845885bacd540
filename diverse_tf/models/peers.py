"""Another fitted model, of any library, read as the user's own model is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.tables import as_texts, key_of
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.fitted.columns import as_taken, named_by
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.fitted.outputs import form_of, output_of, scoring
from diverse_tf.models.fitted.pool import Pool
from diverse_tf.models.model import Model
from diverse_tf.tasks import Classification, MultiLabel

_NAME = "refit"


@dataclass(frozen=True, eq=False)
class Foreign:
    """One that the user's `model` has another adapter than, or none but `FittedModel`.

    Attributes:
        places: for each of its classes, the position among the model's.
    """

    given: Any
    model: Model
    notes: Annotations
    pool: Pool
    places: np.ndarray | None

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        own = self.pool.predict(_NAME, _x_for(self.given, self.model, self.notes, inputs))
        if self.places is None:
            return own
        probs = np.zeros((len(own), self.model.task.width))
        probs[:, self.places] = own
        return probs

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        if self.places is None or self.model.has_a_rule_of_the_users:
            return None
        own = self.pool.own_decisions(_NAME, _x_for(self.given, self.model, self.notes, inputs))
        return None if own is None else self.places[own]

    def storable(self) -> Any:
        return self.given


Peer = Model | Foreign


def peer_of(plain: Any, model: Model, notes: Annotations, inputs: Sequence[np.ndarray]) -> Peer:
    """`inputs` are some rows, as `model` takes them."""
    if model.takes(plain) and not isinstance(model, FittedModel):
        return model.twin(plain, inputs)
    if isinstance(model.task, MultiLabel):
        raise DiverseError("With several labels per row, it must be of your model's own library.")
    x, scored = _x_for(plain, model, notes, inputs), scoring(plain)
    sample, classes, places = output_of(_NAME, scored, as_taken(plain, x, None)), None, None
    if isinstance(model.task, Classification):
        names = notes.classes or [*map(str, range(model.task.width))]
        usual = names if sample.dtype.kind in "OSU" else range(len(names))
        classes = pd.Index(getattr(plain, "classes_", usual))
        places = _places(classes, names)
    pool = Pool({_NAME: scored}, {_NAME: form_of(_NAME, scored, sample, classes)}, classes)
    return Foreign(plain, model, notes, pool, places)


def _places(classes: pd.Index, names: Sequence[str]) -> np.ndarray:
    """By their names, or else as positions."""
    own = as_texts(pd.Series(classes)).map(key_of)
    for known in ([*map(key_of, names)], [*map(str, range(len(names)))], ["false", "true"]):
        if (places := pd.Index(known).get_indexer(own)).min() >= 0:
            return places
    raise DiverseError(f"It has the classes {listing(classes)}, and your model {listing(names)}.")


def _x_for(plain: Any, model: Model, notes: Annotations, inputs: Sequence[np.ndarray]) -> Any:
    """One that was fitted to a table gets the columns that the model reads of it."""
    x = model.x_of(inputs)
    if (
        isinstance(x, pd.DataFrame)
        or not (notes.feeds and named_by(plain))
        or notes.is_preprocessed
    ):
        return x
    frames = (
        pd.DataFrame(np.reshape(array, (len(array), -1)), columns=feed.columns)
        for feed, array in zip(notes.feeds, inputs, strict=True)
    )
    return pd.concat(frames, axis=1).map(lambda c: c.decode() if isinstance(c, bytes) else c)
