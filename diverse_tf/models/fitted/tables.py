"""Read a table as a DataFrame of the columns that any of some fitted models reads."""

from collections.abc import Sequence
from itertools import chain

import pandas as pd

from diverse_tf.data.columns import Feed
from diverse_tf.data.schema import Schema, read_by, schema_of_a_file
from diverse_tf.data.tables import Table
from diverse_tf.models.fitted.called import CalledModel


def column_feeds(models: Sequence[CalledModel]) -> list[Feed] | None:
    """Return a feed for each column that any model reads, or None if none were chosen."""
    feeds = [feed for model in models for feed in model.input_feeds or ()]
    numeric = {column for feed in feeds if not feed.is_text for column in feed.columns}
    columns = dict.fromkeys(column for feed in feeds for column in feed.columns)
    return [Feed([column], column not in numeric) for column in columns] or None


def read_columns(models: Sequence[CalledModel], table: Table, schema: Schema) -> pd.DataFrame:
    """Return the models' columns of `table`, or all its columns if none were chosen.

    A file's columns get the types of `schema`. If that is empty, they are found anew.
    """
    if (feeds := column_feeds(models)) is None:
        if table.is_typed:
            return table.frame(table.cells.columns)
        return table.typed(list(table.cells))
    names = [feed.columns[0] for feed in feeds]
    if table.is_typed:
        return table.frame(names)
    # A file has no `headers` until a schema has typed its columns.
    if table.headers is None:
        table = read_by(schema or schema_for(models, table), table)
    # These get the type that their cells suggest. The others are read as their feed declares.
    inferred = _columns_of_inferred_type(models)
    cells = table.typed([*map(table.find, inferred)]).set_axis(inferred, axis=1)
    for name, feed in zip(names, feeds, strict=True):
        if name not in inferred:
            cells[name] = feed.read(table)[:, 0]
    return cells[names]


def schema_for(models: Sequence[CalledModel], table: Table) -> Schema:
    """Return the types under which the models take a file's columns. A DataFrame needs none.

    A file holds only text, so the types follow from the categories that the models have learnt. The
    models may be run on the table, to try a reading.
    """
    if table.is_typed:
        return {}

    def try_reading(typed_table: Table) -> None:
        x = read_columns(models, typed_table, {})
        for model in models:
            model.output(x)

    learnt = (
        model.learnt_categories(model.input_feeds[0].columns)
        for model in models
        if model.input_feeds and not model.declares_text_inputs
    )
    return schema_of_a_file(table, _columns_of_inferred_type(models), chain(*learnt), try_reading)


def _columns_of_inferred_type(models: Sequence[CalledModel]) -> list[str]:
    """Return the columns of the models that do not say which of their inputs are text."""
    by_model = (
        model.input_feeds[0].columns
        for model in models
        if model.input_feeds and not model.declares_text_inputs
    )
    return [*dict.fromkeys(chain(*by_model))]
