"""Which columns of a table each fitted model reads. Two versions of a model may differ in them."""

from typing import Any

import pandas as pd

from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns, shaped, slots_of
from diverse_tf.data.tables import Table
from diverse_tf.sets.outputs import is_keras


def feeds_of(model: Any, table: Table, roles: ColumnRoles) -> list[Feed]:
    """A model that is not Keras's takes its cells as they are, so its feed counts as text."""
    if specs := _keras_inputs(model):
        return choose_columns(slots_of(getattr(model, "input", specs), specs), table, roles)
    declared = list(getattr(model, "feature_names_in_", ()))
    joined = {name.replace(" ", "_"): name for name in table.cells.columns}  # as LightGBM has them
    found = [table.get(name) or joined.get(name, "") for name in declared]
    if found and all(found):
        return [Feed(found, is_text=True)]
    if roles.features is None and not roles.taken and not roles.groups:
        return [Feed(list(table.cells.columns), is_text=True)]
    slot = Slot("", getattr(model, "n_features_in_", None), is_text=not is_keras(model))
    return choose_columns([slot], table, roles)


def as_taken(model: Any, x: Any, feeds: list[Feed] | None) -> Any:
    """A DataFrame as this model takes it. Any other x is the user's to shape."""
    if feeds is None or not isinstance(x, pd.DataFrame):
        return x
    table = Table.of(x, "x")
    if not (specs := _keras_inputs(model)):
        return table.frame(feeds[0].columns)
    arrays, nest = shaped([feed.read(table) for feed in feeds], specs), getattr(model, "input", 0)
    if len(arrays) == 1 and not isinstance(nest, dict):
        return arrays[0]
    return {slot.name: array for slot, array in zip(slots_of(nest, specs), arrays, strict=True)}


def _keras_inputs(model: Any) -> list[Any]:
    """None are declared by a subclassed model."""
    return getattr(model, "inputs", []) if is_keras(model) else []
