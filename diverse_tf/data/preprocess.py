"""`preprocess=`: the user's own step from a table to the model's input. It is never stored."""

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
    """The user's function has raised."""


@dataclass(frozen=True, eq=False)
class Preprocess:
    """Reads a table as a model's own reader would. `feeds` are its columns, one in each, and
    `Annotations` describes `unread` and `schema`."""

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
        """A transformer that knows its columns gets those. It never gets the labels or the ids."""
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
                table, columns, learnt, lambda t: self.apply(t.typed(columns))
            )
        typed = read_by(schema, table).typed(columns)
        feeds = [Feed([name], typed[name].dtype.kind not in "biuf") for name in columns]
        return replace(self, feeds=feeds, schema=schema)

    def narrowed(self, used: Used, tables: Sequence[Table]) -> Self:
        """Without the columns that it can do without, or else with those marked as `unread`."""
        frames = [self.frame(table) for table in tables]
        if not (unread := list(Narrowed.of([used], frames).unread)):
            return self
        is_kept, on_a_few = keeps([used], frames), keeps([used], [frames[0][:_TRIAL_ROWS]])
        spare = unread if is_kept(dropping(unread)) else []
        if not spare and len(unread) > 1:
            spare = [at for at in unread if on_a_few(dropping([at]))]
            spare = spare if is_kept(dropping(spare)) else []
        left = [at for at in range(len(self.feeds or ())) if at not in spare]
        feeds = [feed for at, feed in enumerate(self.feeds or ()) if at in left]
        unread = [left.index(at) for at in unread if at in left]
        schema = {k: own for k, own in self.schema.items() if any(k in f.columns for f in feeds)}
        return replace(self, feeds=feeds, unread=unread, schema=schema)

    def frame(self, table: Table) -> pd.DataFrame:
        """Its columns, typed and headed as the function knows them."""
        feeds, table = self.feeds or [], read_by(self.schema, table)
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
        own = {name: h for name, h in (table.headers or {}).items() if headers.get(name) == name}
        declared = {table.get(name): name for name in getattr(self.step, "feature_names_in_", ())}
        return typed.rename(columns=headers | own | declared)

    def read(self, table: Table, quiet: bool) -> Any:
        try:
            x = self.apply(frame := self.frame(table), table.source)
        except PreprocessError as error:
            table.name_the_cell(f"{error.__cause__}")
            raise
        if counts := {array.shape[0] for array in arrays_in(x) if array.ndim} - {len(frame)}:
            raise DiverseError(
                f"preprocess made {min(counts):,} rows of the {len(frame):,} in {table.source}. "
                "It must keep every row, in order."
            )
        if not quiet:
            self._check_row_by_row(frame, x, table.source)
        return x

    def apply(self, frame: pd.DataFrame, source: str = "the shuffled rows") -> Any:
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
        """A run up to format 3 keeps text as bytes, and a missing value as a word."""
        if column.dtype.kind != "S":
            return column
        texts = np.char.decode(column).astype(object)
        return np.where(np.isin(texts, _MISSING), np.array(np.nan, object), texts)

    def frame_of(self, columns: Sequence[np.ndarray]) -> pd.DataFrame:
        """Of those that it reads. Any value will do for the others."""
        waiting, named = iter(columns), {}
        declared = {key_of(name): name for name in getattr(self.step, "feature_names_in_", ())}
        for at, feed in enumerate(self.feeds or ()):
            [name], blank = feed.columns, "" if feed.is_text else 0
            values: Any = blank if at in self.unread else next(waiting)
            if at not in self.unread and name in self.schema:
                values = self.schema[name].restored(values)
            named[declared.get(key_of(name), name)] = values
        return pd.DataFrame(named)

    def check_against(self, kept: Split | None, new: Any, divide_by: float | None) -> None:
        """Before `new` rows are read: it must make of the audit's `kept` rows what it made then."""
        if not isinstance(table := as_table(new, "x"), Table):
            raise DiverseError("This audit had a preprocess, so the new rows must be a table.")
        if kept is None:
            return
        template = dropping(self.unread)(first := self.frame(table)[:1])
        columns = map(self.decoded, kept.columns)
        frame = pd.DataFrame(dict(zip(template.columns, columns, strict=True)))
        whole = frame.notna().all(axis=1).to_numpy()
        has_plain_types = all(t.kind in "biufO" and t != "category" for t in template.dtypes)
        if whole.any() and has_plain_types:
            rows = frame[whole].reset_index(drop=True)
            for at in self.unread:
                rows.insert(at, first.columns[at], first.iloc[0, at], allow_duplicates=True)
            made = arrays_in(self.apply(rows, "the audit's rows"))
            if differ(made, [a[whole] * divide_by if divide_by else a[whole] for a in kept.inputs]):
                raise DiverseError(
                    "This is not the audit's preprocess: it makes other inputs of the same rows."
                )

    def _check_row_by_row(self, frame: pd.DataFrame, x: Any, source: str) -> None:
        count = min(_TRIAL_ROWS, len(frame) // 2) or 1
        if differ(arrays_in(self.apply(frame[:count], source)), arrays_in(x, count)):
            raise DiverseError(
                "preprocess makes something else of a row when it gets other rows with it, as "
                "when it fits a scaler on each call. Pass it as it was fitted for training."
            )


def arrays_in(x: Any, rows: int | None = None) -> list[Any]:
    """Those of an x, cut to its first `rows`."""
    if isinstance(x, Mapping):
        return [array for key in sorted(x) for array in arrays_in(x[key], rows)]
    if isinstance(x, list | tuple) and all(np.ndim(part) and hasattr(part, "shape") for part in x):
        return [array for part in x for array in arrays_in(part, rows)]
    if sparse.issparse(x):
        return [x if rows is None else x.tocsr()[:rows].toarray()]
    array = np.asarray(x, object if isinstance(x, list) else None)
    return [array[:rows] if array.ndim else array]


def differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """In their numbers. Those of another shape, as when padded to the longest, are not compared."""
    dense = [[a.toarray() if sparse.issparse(a) else a for a in own] for own in (first, second)]
    return any(
        not np.allclose(a, b, 1e-4, 1e-5, equal_nan=True)
        for a, b in zip(*dense, strict=False)
        if a.shape == b.shape and {a.dtype.kind, b.dtype.kind} <= set("biuf")
    )


def _is_reordered(made: pd.Index, given: pd.Index) -> bool:
    is_new = made.equals(pd.RangeIndex(len(made)))
    return not is_new and len(made) == len(given) and not made.equals(given)
