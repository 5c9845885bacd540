"""Parquet files, with the types that they declare, as `pd.read_parquet` would give them."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from diverse_tf.data.readers.reading import check_cells, chunks, database
from diverse_tf.data.tables import Table, with_plain_gaps
from diverse_tf.errors import DiverseError


def parquet_parts(path: Path, part_cells: int, *, whole: bool) -> Iterator[Table]:
    row = 1
    for frame in _frames(path, part_cells, whole):
        numbers = pd.RangeIndex(row, row := row + len(frame))
        cells = pd.DataFrame({name: with_plain_gaps(own) for name, own in frame.items()}).set_axis(
            numbers
        )
        yield replace(Table.of(cells, str(path)), headers=None)
    if row == 1:
        raise DiverseError(f"{path} needs a header and a row or more below it.")


def _frames(path: Path, part_cells: int, whole: bool) -> Iterator[pd.DataFrame]:
    with database(path, "Parquet") as (connection, copy):
        rows = connection.read_parquet(str(shutil.copyfile(path, copy)))
        check_cells(path, len(rows) if whole else 0, len(rows.columns))
        count = len(rows) if whole else part_cells // len(rows.columns)
        columns = map(partial(_exactly, rows), rows.columns, rows.types)
        connection.execute(f"FROM read_parquet(?) SELECT {', '.join(columns)}", [str(copy)])
        yield from chunks(connection, count)


def _exactly(rows: duckdb.DuckDBPyRelation, name: str, kind: Any) -> str:
    """A decimal would come as a float, which rounds a long id. Warehouses store all whole numbers
    as such decimals."""
    quoted = '"{}"'.format(name.replace('"', '""'))
    digits = dict(kind.children) if kind.id == "decimal" else {}
    if digits.get("scale") != 0:
        return quoted
    [(largest,)] = rows.aggregate(f"max(abs({quoted}))").fetchall()
    return f"{quoted}::{'BIGINT' if (largest or 0) < 2**63 else 'VARCHAR'} AS {quoted}"
