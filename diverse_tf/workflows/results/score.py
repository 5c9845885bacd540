"""Apply a set's members to new rows, a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.analysis.score_ranges import score_ranges
from diverse_tf.data.annotations import Annotations, Texts
from diverse_tf.data.checks.totals import check_for_totals
from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.files.spill import check_size
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.preprocess import Preprocess
from diverse_tf.data.readers.datasets import rows_of
from diverse_tf.data.readers.folders import ID, checked_folder, is_path
from diverse_tf.data.readers.table_files import TableFile, table_parts
from diverse_tf.data.schema import read_by
from diverse_tf.data.tables import Table, as_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.models.model_set import THE_MODEL, ModelSet, reader_of
from diverse_tf.retraining.as_members import searched_members, with_whole_ranges
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.runs.run import Run
from diverse_tf.sets.rashomon_set import RashomonSet

# A batch of rows: the predictions, the ids, and the `ModelSet.own_decisions`.
_Batch = tuple[np.ndarray, Texts, list[np.ndarray | None]]


class OnNewRows(NamedTuple):
    """This holds a set's predictions on a batch of new rows, and the rows' ids.

    `left_out` has the predictions of a review's retrainings that are not members.
    """

    rashomon_set: RashomonSet
    ids: Texts
    left_out: np.ndarray


def scored(
    run: Run, members: ModelSet, parts: Iterable[Any], id_column: Any, preprocess: Any
) -> Iterator[pd.DataFrame]:
    """Yield the `samples` table of the rows in `parts`, a batch at a time."""
    first_row = 0
    rows = read_parts(run, members, parts, id_column, preprocess)
    for batch_set, ids, left_out in sets_on(run, members, rows):
        table = with_whole_ranges(batch_set.samples, batch_set.task, left_out)
        if run.retrained:
            table = table.join(score_ranges(batch_set, _retrained(run, batch_set, left_out)))
        table = with_forecast(table, batch_set, run.summary)
        table = table.drop(columns=table.filter(regex="^label").columns)
        table["row"] += first_row
        first_row += len(table)
        yield run.annotations.describing(table, ids, batch_set.task)


def _retrained(run: Run, batch_set: RashomonSet, left_out: np.ndarray) -> np.ndarray:
    """Return the predictions of all the run's retrainings, whether they are members or not."""
    if run.retrained is run:
        return batch_set.predictions
    return np.concatenate([batch_set.predictions[searched_members(batch_set) :], left_out])


def sets_on(run: Run, members: ModelSet, rows: Iterable[tuple[Any, Texts]]) -> Iterator[OnNewRows]:
    """Yield the run's set on each batch of new rows, or under top k on all of them together."""
    rashomon_set = run.rashomon_set
    batches: Iterable[_Batch] = _predicted(members, rows, run.annotations.divide_by)
    if rashomon_set.task.top_share is not None:
        batches = [_together(batches)]
    for predictions, ids, decisions in batches:
        of_members, left_out = np.split(predictions[1:], [len(rashomon_set)])
        fields = {"reference": predictions[0], "predictions": of_members}
        batch_set = replace(rashomon_set, **fields, labels=None, own_decisions=None, clusters=None)
        yield OnNewRows(batch_set.with_rules(decisions[: 1 + len(batch_set)]), ids, left_out)


def read_parts(
    run: Run, members: ModelSet, parts: Iterable[Any], id_column: Any, preprocess: Any
) -> Iterator[tuple[Any, Texts]]:
    """Yield `parts` in batches, each as the model's input x, with its ids."""
    reader = reader_of(members, run.annotations, preprocess)

    def in_batches(part: Any) -> Iterable[Any]:
        numeric = partial(_numeric, reader, run.annotations, id_column)
        return table_parts(*part, numeric) if isinstance(part, TableFile) else [part]

    for number, part in enumerate(chain.from_iterable(map(in_batches, parts))):
        if is_path(part) and not run.annotations.is_preprocessed:
            yield from _images(run, checked_folder(part, "x"), id_column)
            continue
        if isinstance(part, Table):
            check_for_totals(part, is_whole=not number)
            part = as_learnt(run.annotations, part, is_a_later_part=number > 0)
        if isinstance(reader, Preprocess) and not number:
            reader.check_against(run.rows.get("examples"), part, run.annotations.divide_by)
        yield new_rows(reader, run.annotations, part, id_column, quiet=number > 0)


def _images(run: Run, folder: Path, id_column: Any) -> Iterator[tuple[Any, Texts]]:
    """Yield a folder's images at the size of the audit's own, with their file names as ids."""
    from diverse_tf.models.keras.images import ImageForm

    if id_column is not None:
        raise DiverseError("An id column needs a table. Images go by their file names.")
    if (rows := run.rows.get("examples", run.rows.get("validation"))) is None:
        raise DiverseError("examples.npz is missing from the run's folder. Restore it.")
    for x, files in ImageForm.of([array.shape for array in rows.inputs]).parts(folder):
        yield x, {ID: files}


def _predicted(
    members: ModelSet, rows: Iterable[tuple[Any, Texts]], divide_by: float | None
) -> Iterator[_Batch]:
    """Yield the results of the reference and of all the models, a batch of rows at a time."""
    everyone = range(THE_MODEL, len(members))
    for x, ids in rows:
        end = 0
        for inputs in members.batches(x, divide_by):
            predictions = members.predict(inputs, everyone)
            batch = slice(end, end + predictions.shape[1])
            end = batch.stop
            batch_ids = {name: values[batch] for name, values in ids.items()}
            yield predictions, batch_ids, members.own_decisions(inputs, everyone)


def _together(batches: Iterable[_Batch]) -> _Batch:
    """Join the batches into one, since a row's rank depends on all the others."""
    parts: list[np.ndarray] = []
    ids: Texts = {}
    for predictions, batch_ids, _ in batches:
        parts.append(predictions)
        check_size(len(predictions), sum(part.shape[1] for part in parts), predictions[0, 0].size)
        for name, values in batch_ids.items():
            ids.setdefault(name, []).extend(values)
    return np.concatenate(parts, axis=1), ids, []


def as_learnt(notes: Annotations, rows: Any, is_a_later_part: bool = False) -> Any:
    """Return a file's table with the types of the run's columns, and any other rows as they are."""
    if not isinstance(rows, Table):
        return rows
    table = rows.as_written() if notes.keeps_spaces else rows
    return read_by(notes.schema, table, is_a_later_part)


def new_rows(
    reader: TableReader, notes: Annotations, data: Any, id_column: Any, quiet: bool
) -> tuple[Any, Texts]:
    """Return `data` as the model's input x, with the ids of its rows."""
    table = as_table(rows_of(data, "x"), "x")
    if not isinstance(table, Table):
        if id_column is not None:
            raise DiverseError("An id column needs a table.")
        return table, {}
    if table is not data:
        check_for_totals(table, is_whole=not quiet)
    table_reader, id_names = _for_table(reader, notes, id_column, table)
    if (
        table_reader is not reader
        and not quiet
        and any(len(feed.columns) > 1 for feed in table_reader.feeds or ())
    ):
        warn("The audit was given arrays, so these columns are taken in the order they come.")
    x = table_reader.read(as_learnt(notes, table), quiet)
    return x, {name: table.texts(name).tolist() for name in id_names}


def _for_table(
    reader: TableReader, notes: Annotations, id_column: Any, table: Table
) -> tuple[TableReader, list[Any]]:
    """Return a reader that has its feeds, and the names of any id columns of the table."""
    names = [name for name in notes.ids if table.get(name)] if id_column is None else [id_column]
    if reader.feeds is None:
        reader = reader.for_table(table, ColumnRoles(taken=[*map(table.find, names)]))
    return reader, names


def _numeric(reader: TableReader, notes: Annotations, id_column: Any, table: Table) -> set[str]:
    """Return the columns whose text does not matter. A preprocess tells 1 from 1.0, so has none."""
    reader, ids = _for_table(reader, notes, id_column, table)
    feeds = [] if isinstance(reader, Preprocess) else reader.feeds or []
    texts, numbers = (
        {table.find(name) for feed in feeds if feed.is_text == is_text for name in feed.columns}
        for is_text in (True, False)
    )
    return numbers - texts - {*map(table.find, ids)}
