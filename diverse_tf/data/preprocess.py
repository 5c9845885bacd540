"""Run `preprocess=`, the user's own step from a table to the model's input. It is never stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from diverse_tf.data.columns import ColumnRoles, Feed, free_columns
from diverse_tf.data.schema import Schema, learnt_by, read_by, schema_of_a_file
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table, as_table, key_of, without_tensors
from diverse_tf.data.unread import Narrowed, Used, dropping, keeps
from diverse_tf.errors import DiverseError, brief

_TRIAL_ROWS = 32
_MISSING = ("nan", "None", "<NA>")


class PreprocessError(DiverseError):
    """Reports that the user's function has raised an exception."""


@dataclass(frozen=True, eq=False)
class Preprocess:
    """Reads a table through the user's step, as a model's own reader would.

    `feeds` are its columns, one in each. `Annotations` describes `unread` and `schema`.
    """

    step: Any
    feeds: list[Feed] | None = None
    unread: Sequence[int] = ()
    schema: Schema = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.step, type) or not callable(self._function):
            raise DiverseError(
                "preprocess must be a fitted transformer or a function of a DataFrame, not "
                f"{str(self.step)[:60]!r}."
            )

    @property
    def _function(self) -> Callable[[pd.DataFrame], Any]:
        is_transformer = hasattr(self.step, "transform") and not hasattr(self.step, "shape")
        return self.step.transform if is_transformer else self.step

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        """Return a copy that has chosen its columns from this table.

        A transformer that knows its columns gets those. It never gets the labels or the ids.

        For a text file, the copy also has a `schema`: the types in which the step needs them.
        """
        columns = free_columns(table, roles)
        declared = [*getattr(self.step, "feature_names_in_", ())]
        if declared and roles.features is None:
            columns = [name for name in map(table.get, declared) if name in columns]
        if not columns:
            raise DiverseError(f"{table.source} has no column for preprocess to read.")
        schema = {}
        if not table.is_typed:
            learnt = learnt_by(self.step, columns)
            schema = schema_of_a_file(
                table, columns, learnt, lambda sample: self.apply(sample.typed(columns))
            )
        typed = read_by(schema, table).typed(columns)
        feeds = [Feed([name], typed[name].dtype.kind not in "biuf") for name in columns]
        return replace(self, feeds=feeds, schema=schema)

    def narrowed(self, use: Used, tables: Sequence[Table], outputs: Sequence[Any]) -> Self:
        """Return a copy without the columns that the step does not read.

        Those that it must be given all the same stay, and are marked as `unread`. `outputs` are
        what it has made of the tables, and `use` gives what the model reads of such an output.
        """
        frames = [self.frame(table) for table in tables]
        output_by_id = {id(frame): output for frame, output in zip(frames, outputs, strict=True)}

        def used(frame: pd.DataFrame) -> Any:
            return use(output_by_id[id(frame)] if id(frame) in output_by_id else self.apply(frame))

        if not (unread := list(Narrowed.of([used], frames).unread)):
            return self
        # Each of these tests whether a change to the frames leaves the model's input the same.
        keeps_output = keeps([used], frames)
        keeps_sample_output = keeps([used], [frames[0][:_TRIAL_ROWS]])
        # The step may fail without a column whose values it ignores. Try dropping all such columns
        # at once, and else those that can each be dropped alone.
        droppable = unread if keeps_output(dropping(unread)) else []
        if not droppable and len(unread) > 1:
            droppable = [
                position for position in unread if keeps_sample_output(dropping([position]))
            ]
            droppable = droppable if keeps_output(dropping(droppable)) else []
        remaining = [
            position for position in range(len(self.feeds or ())) if position not in droppable
        ]
        feeds = [feed for position, feed in enumerate(self.feeds or ()) if position in remaining]
        # Positions now count among the remaining columns.
        unread = [remaining.index(position) for position in unread if position in remaining]
        schema = {
            name: column_type
            for name, column_type in self.schema.items()
            if any(name in feed.columns for feed in feeds)
        }
        return replace(self, feeds=feeds, unread=unread, schema=schema)

    def frame(self, table: Table) -> pd.DataFrame:
        """Return the DataFrame that the user's step is given for this table.

        It has the step's columns, with the types and headers that the step knows. A file's cell
        that is no number is refused, if its column should hold numbers.
        """
        feeds = self.feeds or []
        table = read_by(self.schema, table)
        names = [table.find(feed.columns[0]) for feed in feeds]
        texts = [name for name, feed in zip(names, feeds, strict=True) if feed.is_text]
        typed = table.typed(names, texts)
        for name in () if table.is_typed else names:
            if (
                name not in (*texts, *(table.headers or ()))
                and typed[name].dtype.kind not in "biuf"
            ):
                table.where(typed[name].notna().to_numpy()).numbers([name])  # it names the cell
        headers = {name: feed.columns[0] for name, feed in zip(names, feeds, strict=True)}
        user_headers = {
            name: header
            for name, header in (table.headers or {}).items()
            if headers.get(name) == name
        }
        declared = {table.get(name): name for name in getattr(self.step, "feature_names_in_", ())}
        # The later wins: the feed's name, a DataFrame's own header, the name learnt in `fit`.
        return typed.rename(columns=headers | user_headers | declared)

    def read(self, table: Table, quiet: bool) -> Any:
        """Return the step's output on the table, and refuse one with another number of rows.

        Unless `quiet`, also check that a row's output does not depend on the other rows.
        """
        try:
            frame = self.frame(table)
            x = self.apply(frame, table.source)
        except PreprocessError as error:
            table.raise_for_bad_cell(f"{error.__cause__}")
            raise
        if wrong_counts := {array.shape[0] for array in arrays_in(x) if array.ndim} - {len(frame)}:
            raise DiverseError(
                f"preprocess made {min(wrong_counts):,} rows of the {len(frame):,} in "
                f"{table.source}. It must keep every row, in order."
            )
        if not quiet:
            self._check_row_by_row(frame, x, table.source)
        return x

    def apply(self, frame: pd.DataFrame, source: str = "the shuffled rows") -> Any:
        """Run the step on a copy of `frame`. Refuse an output that is None or in another order."""
        try:
            x = self._function(frame.copy())
        except Exception as error:
            cause = f"{type(error).__name__}: {brief(error)}"
            raise PreprocessError(f"preprocess fails on {source} ({cause}).") from error
        if x is None:
            raise DiverseError("preprocess returned None. It must return the model's input.")
        if isinstance(x, pd.DataFrame | pd.Series) and _is_reordered(x.index, frame.index):
            raise DiverseError("preprocess changes the order of the rows. It must keep it.")
        return without_tensors(x)

    def decoded(self, column: np.ndarray) -> np.ndarray:
        """Return a stored column with its text and missing values restored.

        A run up to format 3 keeps text as bytes, and a missing value as a word.
        """
        if column.dtype.kind != "S":
            return column
        texts = np.char.decode(column).astype(object)
        return np.where(np.isin(texts, _MISSING), np.array(np.nan, object), texts)

    def frame_of(self, columns: Sequence[np.ndarray]) -> pd.DataFrame:
        """Return a DataFrame for the step, from one array for each column that it reads.

        The step must be given its `unread` columns too, but ignores their values, so they are
        filled with "" or 0.
        """
        remaining = iter(columns)
        by_header = {}
        declared = {key_of(name): name for name in getattr(self.step, "feature_names_in_", ())}
        for position, feed in enumerate(self.feeds or ()):
            [name] = feed.columns
            blank = "" if feed.is_text else 0
            values: Any = blank if position in self.unread else next(remaining)
            if position not in self.unread and name in self.schema:
                values = self.schema[name].restored(values)
            by_header[declared.get(key_of(name), name)] = values
        return pd.DataFrame(by_header)

    def check_against(self, kept: Split | None, new: Any, divide_by: float | None) -> None:
        """Refuse a step that is not the `preprocess` that the audit was made with.

        A run does not store the step, so the user passes it again to score `new` rows, which must
        be a table. `kept` are rows that the run stored, with both their columns and the model's
        inputs. The step must make those inputs again, as they were before `divide_by`. Only rows
        without gaps are compared, and none if a column holds dates or categories.
        """
        table = as_table(new, "x")
        if not isinstance(table, Table):
            raise DiverseError("This audit had a preprocess, so the new rows must be a table.")
        if kept is None:
            return
        first_row = self.frame(table)[:1]
        template = dropping(self.unread)(first_row)
        columns = map(self.decoded, kept.columns)
        frame = pd.DataFrame(dict(zip(template.columns, columns, strict=True)))
        is_complete = frame.notna().all(axis=1).to_numpy()
        has_plain_types = all(
            dtype.kind in "biufO" and dtype != "category" for dtype in template.dtypes
        )
        if is_complete.any() and has_plain_types:
            rows = frame[is_complete].reset_index(drop=True)
            # The run stored no unread columns, so they are filled in from the first new row.
            for position in self.unread:
                rows.insert(
                    position,
                    first_row.columns[position],
                    first_row.iloc[0, position],
                    allow_duplicates=True,
                )
            inputs = arrays_in(self.apply(rows, "the audit's rows"))
            expected = [
                array[is_complete] * divide_by if divide_by else array[is_complete]
                for array in kept.inputs
            ]
            if differ(inputs, expected):
                raise DiverseError(
                    "This is not the audit's preprocess: it makes other inputs of the same rows."
                )

    def _check_row_by_row(self, frame: pd.DataFrame, x: Any, source: str) -> None:
        """Refuse a step whose output for the first rows alone differs from theirs in `x`.

        `x` is its output for the whole `frame`.
        """
        count = min(_TRIAL_ROWS, len(frame) // 2) or 1
        if differ(arrays_in(self.apply(frame[:count], source)), arrays_in(x, count)):
            raise DiverseError(
                "preprocess makes something else of a row when it gets other rows with it, as "
                "when it fits a scaler on each call. Pass it as it was fitted for training."
            )


def arrays_in(x: Any, rows: int | None = None) -> list[Any]:
    """Return a flat list of the arrays in a model's input `x`, each cut to its first `rows`.

    `x` may be one array, or a dict, list or tuple of them. Any other list counts as one array.
    """
    if isinstance(x, Mapping):
        return [array for key in sorted(x) for array in arrays_in(x[key], rows)]
    if isinstance(x, list | tuple) and all(np.ndim(part) and hasattr(part, "shape") for part in x):
        return [array for part in x for array in arrays_in(part, rows)]
    if sparse.issparse(x):
        return [x if rows is None else x.tocsr()[:rows].toarray()]
    array = np.asarray(x, object if isinstance(x, list) else None)
    return [array[:rows] if array.ndim else array]


def differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Return whether two lists of arrays differ in their numbers.

    Arrays of different shapes, as when padded to the longest row, are not compared.
    """
    dense = [
        [a.toarray() if sparse.issparse(a) else a for a in arrays] for arrays in (first, second)
    ]
    return any(
        not np.allclose(a, b, 1e-4, 1e-5, equal_nan=True)
        for a, b in zip(*dense, strict=False)
        if a.shape == b.shape and {a.dtype.kind, b.dtype.kind} <= set("biuf")
    )


def _is_reordered(output_index: pd.Index, input_index: pd.Index) -> bool:
    """Return whether the output's index shows that the step has changed the order of the rows.

    An index that counts from 0 may have been made anew, and so shows nothing.
    """
    is_new = output_index.equals(pd.RangeIndex(len(output_index)))
    return (
        not is_new
        and len(output_index) == len(input_index)
        and not output_index.equals(input_index)
    )
