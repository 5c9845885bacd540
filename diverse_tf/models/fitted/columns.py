"""Which columns of a table each fitted model reads. Two versions of a model may differ in them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns, shaped, slots_of
from diverse_tf.data.schema import Learnt, learnt_in_turn
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.estimators.core import as_categories
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.wrappers import Inner, inside, is_a, params_of
from diverse_tf.models.fitted.outputs import bare, is_keras, is_torch, output_of, torch_adapter


def feeds_of(model: Any, table: Table, roles: ColumnRoles) -> list[Feed]:
    """A model that is not Keras's takes its cells as they are, so its feed counts as text."""
    if specs := _keras_inputs(model):
        return choose_columns(slots_of(getattr(model, "input", specs), specs), table, roles)
    if is_torch(model):
        return torch_adapter().feeds_for(model, table, roles)
    found = _named_columns(model, table)
    if found and all(found.values()):
        return [Feed([*found.values()], is_text=True)]
    if found and roles.features is None:
        missing = [name for name, column in found.items() if not column]
        raise DiverseError(
            f"A model was fitted to {listing(missing)}, which {table.source} lacks; it has "
            f"{listing(table.cells, 30)}. Rename the columns, or list them in the model's order "
            "with features=."
        )
    if _reads_documents(model):
        return choose_columns([Slot("", 1, is_text=True)], table, roles)
    if roles.features is None and not roles.taken and not roles.groups:
        return [Feed(list(table.cells.columns), is_text=True)]
    slot = Slot("", getattr(model, "n_features_in_", None), is_text=not is_keras(model))
    return choose_columns([slot], table, roles)


def as_taken(model: Any, x: Any, feeds: list[Feed] | None) -> Any:
    """A DataFrame as this model takes it. Any other x is the user's to shape."""
    if not isinstance(x, pd.DataFrame):
        return x
    table = Table.of(x, "x")
    if feeds is None and is_keras(model):
        return x
    feeds = feeds or feeds_of(model, table, ColumnRoles())
    if not (specs := _keras_inputs(model)):
        frame, [first, *_] = table.frame(feeds[0].columns), inside(bare(model))
        if (core := core_of(first.model)) and not first.steps:
            with suppress(Exception):  # if it is not fitted, its `predict` will say so
                return core.taking(frame)
        if getattr(first.model, "categorical_features", None) is not None and not first.steps:
            return _with_its_categories(first.model, frame)
        return frame.iloc[:, 0] if _reads_documents(model) else frame
    arrays, nest = shaped([feed.read(table) for feed in feeds], specs), getattr(model, "input", 0)
    if len(arrays) == 1 and not isinstance(nest, dict):
        return arrays[0]
    return {slot.name: array for slot, array in zip(slots_of(nest, specs), arrays, strict=True)}


def _with_its_categories(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """HistGradientBoosting goes by the dtypes to know its categories, when it is fitted again."""
    flags = getattr(model, "is_categorical_", None)
    if flags is None or str(model.categorical_features) != "from_dtype":
        return frame
    return as_categories(frame, np.flatnonzero(flags).tolist())


def learnt_categories(model: Any, columns: Sequence[str]) -> list[Learnt]:
    """Return what the model has learnt of the categories of the `columns` that it reads."""
    [inner, *_] = inside(bare(model))
    learnt = [*learnt_in_turn([*inner.steps, inner.model], columns)]
    for own in getattr(inner.model, "estimators_", ()) if not inner.steps else ():
        learnt += learnt_categories(own, columns) if is_a(own, "Pipeline") else []
    if not inner.steps and named_by(model) and (core := core_of(inner.model)):
        learnt += [own._replace(column=columns[own.column]) for own in core.categories]
    return learnt


def used_of(model: Any, x: Any) -> Any:
    """What is left of a model's x where its last step reads it; or, where that cannot be seen, the
    model's output. A column that does not change this is not read."""
    model = getattr(model, "best_estimator_", model)
    if steps := getattr(model, "steps", None):
        return used_of(model[-1], model[:-1].transform(x) if len(steps) > 1 else x)
    return x if reads_all(model) else output_of("", model, x)


def open_to(model: Any, x: Any) -> Any:
    """As `used_of`, for a model that will be fitted again, and may then choose other columns."""
    return [_open_to(inner, x) for inner in inside(bare(model))]


def _open_to(inner: Inner, x: Any) -> Any:
    for step in inner.steps:
        if any(hasattr(own, "get_support") for own in _parts_of(step)):
            names = [
                c
                for _, own, columns in getattr(step, "transformers_", ())
                if own != "drop"
                for c in np.ravel(columns)
            ]
            return x[names] if names and all(isinstance(name, str) for name in names) else x
        x = step.transform(x)
    if any(is_a(own, "Pipeline") for own in _parts_of(inner.model)):
        return [open_to(own, x) for own in getattr(inner.model, "estimators_", ())] or x
    return (
        x
        if hasattr(inner.model, "get_params") or reads_all(inner.model)
        else output_of("", inner.model, x)
    )


def _parts_of(model: Any) -> list[Any]:
    return [model, *params_of(model).values()]


def reads_all(model: Any) -> bool:
    """Whether it is one model, with no step inside that could leave a column out."""
    is_plain = hasattr(model, "get_params") and not any("__" in k for k in model.get_params())
    return is_plain or is_keras(model) or is_torch(model) or bool(_declared(model))


def named_by(model: Any) -> list[str]:
    """The columns that it was fitted to, if it keeps their names."""
    return [*map(str, getattr(model, "feature_names_in_", ()))] or _declared(model)


def _declared(model: Any) -> list[str]:
    """The names that a model of a boosting library keeps, unless it made them up."""
    for attribute in ("feature_name_", "feature_name", "feature_names_", "feature_names"):
        names = getattr(model, attribute, None)
        if names := [*map(str, (names() if callable(names) else names) or ())]:
            return [] if _are_made_up(names) else names
    return []


def _are_made_up(names: list[str]) -> bool:
    return any(names == [f"{k}{n}" for n in range(len(names))] for k in ("Column_", "f", ""))


def _named_columns(model: Any, table: Table) -> dict[str, str]:
    """For each column that the model names, the table's, or ""."""
    names = named_by(model)
    joined = {name.replace(" ", "_"): name for name in table.cells.columns}  # as LightGBM has them
    found = {name: table.get(name) or joined.get(name, "") for name in names}
    return {} if _are_made_up(names) and not all(found.values()) else found


def _reads_documents(model: Any) -> bool:
    """Whether it begins with a vectoriser of text, which takes a table's header for its rows."""
    inner = model.steps[0][1] if hasattr(model, "steps") else getattr(model, "estimator", None)
    return hasattr(model, "build_analyzer") or (inner is not None and _reads_documents(inner))


def _keras_inputs(model: Any) -> list[Any]:
    """None are declared by a subclassed model."""
    return getattr(model, "inputs", []) if is_keras(model) else []
