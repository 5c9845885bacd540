"""Write JSON and NumPy files atomically, and read them with an error that names the file."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.readers.npz import UNREADABLE
from diverse_tf.errors import FileError, brief


@contextmanager
def reading(
    path: Path, advice: str = "Restore it, or audit again into a new folder."
) -> Iterator[Path]:
    """Yield `path`, and turn a failure to read it into a `FileError` that ends with `advice`."""
    try:
        yield path
    except (*UNREADABLE, KeyError, TypeError) as error:
        raise FileError(f"{path} is missing or damaged ({brief(error)}). {advice}") from error


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file."""
    with reading(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object atomically. NaN and infinity are not allowed."""
    with writing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_arrays(path: Path, *advice: str) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file, without unpickling anything.

    `advice`, if given, replaces the last sentence of the error for a missing or damaged file.
    """
    with reading(path, *advice), path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an .npz file atomically, leaving out the entries that are None."""
    present = {name: array for name, array in arrays.items() if array is not None}
    # NumPy would pickle object arrays, and before 2.2 cannot be told not to.
    assert not any(np.dtype(getattr(array, "dtype", int)).hasobject for array in present.values())
    with writing(path) as partial:
        np.savez(partial, **present)


def table_arrays(table: pd.DataFrame, prefix: str) -> dict[str, np.ndarray]:
    """Return a table's columns as arrays for `write_arrays`, with `prefix` before each name."""
    return {
        f"{prefix}{name}": column.to_numpy(str if column.dtype.kind == "O" else None)
        for name, column in table.items()
    }


def table_from(arrays: Mapping[str, np.ndarray], prefix: str) -> pd.DataFrame:
    """Rebuild the table that `table_arrays` stored under `prefix`."""
    return pd.DataFrame(
        {
            key.removeprefix(prefix): column
            for key, column in arrays.items()
            if key.startswith(prefix)
        }
    )
