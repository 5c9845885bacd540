"""Adapt a Keras model that only has to predict, as in a comparison. It is not traced."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.columns import ColumnRoles, Feed, choose_columns, shaped, slots_of
from diverse_tf.data.row_views import dense
from diverse_tf.data.splits import arrays_of, like
from diverse_tf.data.tables import Table
from diverse_tf.errors import caveat
from diverse_tf.models.fitted.model import FittedModel

_BATCH_ROWS = 1024


@dataclass(frozen=True, eq=False)
class LightKerasModel(FittedModel):
    """Runs a Keras model through its own `predict`, so it takes any model, even of Keras 2."""

    declares_text_inputs = True
    takes_images = True

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        return hasattr(candidate, "predict_on_batch")

    def choose_feeds(self, table: Table, roles: ColumnRoles) -> list[Feed]:
        if not (specs := self._input_specs):
            return super().choose_feeds(table, roles)
        return choose_columns(slots_of(getattr(self.wrapped, "input", specs), specs), table, roles)

    def as_taken(self, x: Any) -> Any:
        """Turn a DataFrame into the model's input: one array, or a dict of them by input name.

        Anything else, or a DataFrame for which no columns were chosen, is returned as it is.
        """
        if not isinstance(x, pd.DataFrame) or self.input_feeds is None:
            return x
        if not (specs := self._input_specs):
            return super().as_taken(x)
        table = Table.of(x, "x")
        arrays = shaped([feed.read(table) for feed in self.input_feeds], specs)
        structure = getattr(self.wrapped, "input", 0)
        if len(arrays) == 1 and not isinstance(structure, dict):
            return arrays[0]
        slots = slots_of(structure, specs)
        return {slot.name: array for slot, array in zip(slots, arrays, strict=True)}

    def call(self, x: Any) -> Any:
        """Run the model, even on what `predict` refuses: text, or sparse rows for a dense input."""
        if hasattr(self.wrapped, "predict_proba"):
            return super().call(x)
        arrays = arrays_of(x)
        if sparse.issparse(x):
            arrays = (dense(x),)
        # No input holds objects or text, so `predict` takes them.
        elif not any(array.dtype.kind in "OSU" for array in arrays):
            return self.wrapped.predict(x, batch_size=_BATCH_ROWS, verbose=0)
        starts = range(0, len(arrays[0]), _BATCH_ROWS)
        batches = (
            like(x, [array[start : start + _BATCH_ROWS] for array in arrays]) for start in starts
        )
        return np.concatenate([self.wrapped.predict_on_batch(batch) for batch in batches])

    def _protected(self, x: Any) -> Any:
        return x

    @property
    def reads_all(self) -> bool:
        return True

    @property
    def compiled_loss(self) -> Any:
        return getattr(self.wrapped, "loss", None)

    def weight_bytes(self) -> Iterator[bytes]:
        return (np.ascontiguousarray(weight).tobytes() for weight in self.wrapped.get_weights())

    def image_form(self, size: Any) -> Any:
        from diverse_tf.models.keras.images import ImageForm, input_shapes

        return ImageForm.of(input_shapes(self.wrapped), size)

    def note_caveats(self) -> None:
        note_untrained(self.wrapped, f"Model {self.name!r}")

    @property
    def _input_specs(self) -> list[Any]:
        """The inputs that the model declares. A subclassed model declares none."""
        return getattr(self.wrapped, "inputs", [])


def note_untrained(model: Any, name: str = "The model") -> None:
    """Note a caveat if a network's last bias is all zeros, as it is before training.

    Random weights may well rank the rows, so the checks of its fit can miss this.
    """
    weights = getattr(model, "weights", None)
    last_weight = weights[-1] if isinstance(weights, list) and weights else None
    if (
        last_weight is not None
        and getattr(last_weight, "name", None) == "bias"
        and not last_weight.numpy().any()
    ):
        caveat(
            "untrained",
            f"{name} seems untrained: the bias of its last layer is exactly 0. Check that its "
            "weights were loaded.",
        )
