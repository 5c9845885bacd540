"""Read Parquet files with the types that they declare, as `pd.read_parquet` would."""

import base64
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import nanoarrow
import pandas as pd

from diverse_tf.data.readers.reading import check_cells, chunks, database
from diverse_tf.data.tables import Table, with_plain_gaps
from diverse_tf.errors import DiverseError, brief

_UNITS = {"SECOND": "s", "MILLI": "ms", "MICRO": "us", "NANO": "ns"}


def parquet_parts(path: Path, part_cells: int, *, whole: bool) -> Iterator[Table]:
    """Yield the table in chunks of about `part_cells` cells, or in one if it is wanted `whole`."""
    next_row = 1
    for frame in _frames(path, part_cells, whole):
        row_numbers = pd.RangeIndex(next_row, next_row + len(frame))
        next_row += len(frame)
        columns = {name: with_plain_gaps(column) for name, column in frame.items()}
        cells = pd.DataFrame(columns).set_axis(row_numbers)
        yield replace(Table.of(cells, str(path)), headers=None)
    if next_row == 1:
        raise DiverseError(f"{path} needs a header and a row or more below it.")


def _frames(path: Path, part_cells: int, whole: bool) -> Iterator[pd.DataFrame]:
    """Yield the file's rows as DataFrames, with their time zones, durations and long ids intact.

    Each has about `part_cells` cells, unless the table is wanted `whole`.
    """
    with database(path, "Parquet") as (connection, copy):
        relation = connection.read_parquet(str(shutil.copyfile(path, copy)))
        check_cells(path, len(relation) if whole else 0, len(relation.columns))
        chunk_rows = len(relation) if whole else part_cells // len(relation.columns)
        columns = map(partial(_select_exactly, relation), relation.columns, relation.types)
        conversions = _conversions(connection, copy, relation)
        connection.execute(f"FROM read_parquet(?) SELECT {', '.join(columns)}", [str(copy)])
        for frame in chunks(connection, chunk_rows):
            yield frame.assign(
                **{name: convert(frame[name]) for name, convert in conversions.items()}
            )


def _conversions(
    connection: duckdb.DuckDBPyConnection, path: Path, relation: duckdb.DuckDBPyRelation
) -> dict[str, Callable[[pd.Series], pd.Series]]:
    """Return, by column, the functions that restore time zones and the units of durations.

    Parquet itself stores UTC and whole numbers. Arrow, pandas and polars add the rest in a schema
    of Arrow's, which DuckDB does not read.
    """
    kinds = {name: kind.id for name, kind in zip(relation.columns, relation.types, strict=True)}
    zones = {name: "UTC" for name, kind in kinds.items() if kind == "timestamp with time zone"}
    units = {}
    query = "FROM parquet_kv_metadata(?) SELECT value WHERE key = 'ARROW:schema'"
    for (encoded,) in connection.execute(query, [str(path)]).fetchall():
        try:
            fields = nanoarrow.ArrayStream.from_readable(base64.b64decode(encoded)).schema.fields
        except (RuntimeError, ValueError) as error:
            if zones:
                raise duckdb.Error(f"its time zones are unreadable: {brief(error)}") from error
            continue
        for field in fields:
            if field.name in zones and field.timezone:
                zones[field.name] = field.timezone
            elif field.type == nanoarrow.Type.DURATION and kinds.get(field.name) == "bigint":
                units[field.name] = _UNITS[field.unit.name]
    in_zones = {name: partial(_in_zone, zone=zone) for name, zone in zones.items()}
    in_units = {name: partial(pd.to_timedelta, unit=unit) for name, unit in units.items()}
    return {**in_zones, **in_units}


def _in_zone(times: pd.Series, zone: str) -> pd.Series:
    return times.dt.tz_convert(zone)


def _select_exactly(relation: duckdb.DuckDBPyRelation, name: str, kind: Any) -> str:
    """Return the SQL that selects a column without rounding its whole numbers.

    A decimal would come as a float, which rounds a long id. Warehouses store all whole numbers as
    such decimals.
    """
    quoted = '"{}"'.format(name.replace('"', '""'))
    digits = dict(kind.children) if kind.id == "decimal" else {}
    if digits.get("scale") != 0:
        return quoted
    [(largest,)] = relation.aggregate(f"max(abs({quoted}))").fetchall()
    return f"{quoted}::{'BIGINT' if (largest or 0) < 2**63 else 'VARCHAR'} AS {quoted}"
