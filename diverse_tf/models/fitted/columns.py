"""Find which columns of a table each fitted model reads. Two versions of one may differ."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns
from diverse_tf.data.schema import Learnt, learnt_in_turn
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.estimators.core import as_categories
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.wrappers import Inner, inside, is_a, params_of
from diverse_tf.models.fitted.outputs import checked_output
from diverse_tf.models.registry import light_adapter_for


def feeds_of(
    model: Any, names: Sequence[str], table: Table, roles: ColumnRoles, may_take_text: bool
) -> list[Feed]:
    """Choose the columns of `table` that a model reads, and return them as a list of one feed.

    `names` are the columns that it was fitted to, if it keeps those. Refuse a table that lacks one,
    unless the user's `roles` list the features. A feed that `is_text` passes its cells as they are,
    and not as numbers. `may_take_text` says whether to do so for columns that are chosen by
    `roles`.
    """
    matched = _named_columns(names, table)
    if matched and all(matched.values()):
        return [Feed([*matched.values()], is_text=True)]
    if matched and roles.features is None:
        missing = [name for name, column in matched.items() if not column]
        raise DiverseError(
            f"A model was fitted to {listing(missing)}, which {table.source} lacks; it has "
            f"{listing(table.cells, 30)}. Rename the columns, or list them in the model's order "
            "with features=."
        )
    if _reads_documents(model):
        return choose_columns([Slot("", 1, is_text=True)], table, roles)
    # No column has a role, such as that of the target, so the model gets them all.
    if roles.features is None and not roles.taken and not roles.groups:
        return [Feed(list(table.cells.columns), is_text=True)]
    slot = Slot("", getattr(model, "n_features_in_", None), is_text=may_take_text)
    return choose_columns([slot], table, roles)


def as_fitted(model: Any, frame: pd.DataFrame) -> Any:
    """Return the model's columns in the form that it was fitted to, such as categories."""
    [first, *_] = inside(model)
    if (core := core_of(first.model)) and not first.steps:
        with suppress(Exception):  # if it is not fitted, its `predict` will say so
            return core.taking(frame)
    if getattr(first.model, "categorical_features", None) is not None and not first.steps:
        return _with_its_categories(first.model, frame)
    return frame.iloc[:, 0] if _reads_documents(model) else frame


def _with_its_categories(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Restore the categorical dtypes, which HistGradientBoosting goes by when it is refitted."""
    is_categorical = getattr(model, "is_categorical_", None)
    if is_categorical is None or str(model.categorical_features) != "from_dtype":
        return frame
    return as_categories(frame, np.flatnonzero(is_categorical).tolist())


def learnt_categories(model: Any, columns: Sequence[str]) -> list[Learnt]:
    """Return what the model has learnt of the categories of the `columns` that it reads.

    It looks at the steps of a pipeline, at the pipelines in an ensemble, and at a booster that
    reads the table directly. A booster knows its columns by position, so those are given their
    names.
    """
    [inner, *_] = inside(model)
    learnt = [*learnt_in_turn([*inner.steps, inner.model], columns)]
    if not inner.steps:
        for estimator in getattr(inner.model, "estimators_", ()):
            if is_a(estimator, "Pipeline"):
                learnt += learnt_categories(estimator, columns)
    if not inner.steps and named_by(model) and (core := core_of(inner.model)):
        learnt += [
            categories._replace(column=columns[categories.column]) for categories in core.categories
        ]
    return learnt


def used_of(model: Any, x: Any) -> Any:
    """Return `x` as the model's last step reads it or, where that cannot be seen, its output.

    A caller finds the columns that the model does not read by this: they do not change the result.
    """
    model = getattr(model, "best_estimator_", model)
    if steps := getattr(model, "steps", None):
        return used_of(model[-1], model[:-1].transform(x) if len(steps) > 1 else x)
    return _read_by_last_step(model, x)


def open_to(model: Any, x: Any) -> Any:
    """Do as `used_of`, for a model that will be refitted and may then choose other columns."""
    return [_open_to(inner, x) for inner in inside(model)]


def _open_to(inner: Inner, x: Any) -> Any:
    """Return what a refit of one unwrapped model could read of `x`.

    That is `x` after the model's steps, but only up to one that selects features, since a refit may
    select others. All that such a step is given counts, except what a column transformer drops.
    """
    for step in inner.steps:
        if any(hasattr(part, "get_support") for part in _parts_of(step)):
            names = [
                column
                for _, transformer, columns in getattr(step, "transformers_", ())
                if transformer != "drop"
                for column in np.ravel(columns)
            ]
            return x[names] if names and all(isinstance(name, str) for name in names) else x
        x = step.transform(x)
    # An ensemble of pipelines can read what any of them can.
    if any(is_a(part, "Pipeline") for part in _parts_of(inner.model)):
        return [open_to(part, x) for part in getattr(inner.model, "estimators_", ())] or x
    return x if hasattr(inner.model, "get_params") else _read_by_last_step(inner.model, x)


def _parts_of(model: Any) -> list[Any]:
    return [model, *params_of(model).values()]


def _read_by_last_step(model: Any, x: Any) -> Any:
    """Return `x` if the model reads all of it, and otherwise the model's output on it."""
    adapted = light_adapter_for(model)(model, reads_margins=False)
    return x if adapted.reads_all else checked_output("", adapted.call, x)


def is_single_estimator(model: Any) -> bool:
    """Return whether this is an estimator or a booster with no other estimator inside."""
    has_no_parts = hasattr(model, "get_params") and not any(
        "__" in param for param in model.get_params()
    )
    return has_no_parts or bool(_declared(model))


def named_by(model: Any) -> list[str]:
    """Return the columns that the model was fitted to, if it keeps their names."""
    return [*map(str, getattr(model, "feature_names_in_", ()))] or _declared(model)


def _declared(model: Any) -> list[str]:
    """Return the names that a model of a boosting library keeps, unless it made them up."""
    for attribute in ("feature_name_", "feature_name", "feature_names_", "feature_names"):
        names = getattr(model, attribute, None)
        if names := [*map(str, (names() if callable(names) else names) or ())]:
            return [] if _are_made_up(names) else names
    return []


def _are_made_up(names: Sequence[str]) -> bool:
    return any(
        [*names] == [f"{prefix}{index}" for index in range(len(names))]
        for prefix in ("Column_", "f", "")
    )


def _named_columns(names: Sequence[str], table: Table) -> dict[str, str]:
    """Map each column that the model names to the table's, or to "" if the table lacks it.

    The mapping is empty if the names are a library's stand-ins, such as "f0", which the table
    lacks.
    """
    underscored = {
        name.replace(" ", "_"): name for name in table.cells.columns
    }  # as LightGBM has them
    matched = {name: table.get(name) or underscored.get(name, "") for name in names}
    return {} if _are_made_up(names) and not all(matched.values()) else matched


def _reads_documents(model: Any) -> bool:
    """Return whether the model begins with a text vectoriser.

    Given a table, a vectoriser would take the header for its rows.
    """
    inner = model.steps[0][1] if hasattr(model, "steps") else getattr(model, "estimator", None)
    return hasattr(model, "build_analyzer") or (inner is not None and _reads_documents(inner))
