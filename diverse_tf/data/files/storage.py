"""JSON and NumPy files, written whole and read with an error that names the file."""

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
    try:
        yield path
    except (*UNREADABLE, KeyError, TypeError) as error:
        raise FileError(f"{path} is missing or damaged ({brief(error)}). {advice}") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with writing(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_arrays(path: Path, *advice: str) -> dict[str, np.ndarray]:
    with reading(path, *advice), path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    present = {name: array for name, array in arrays.items() if array is not None}
    # NumPy would pickle these, and before 2.2 cannot be told not to.
    assert not any(np.dtype(getattr(array, "dtype", int)).hasobject for array in present.values())
    with writing(path) as partial:
        np.savez(partial, **present)


def table_arrays(table: pd.DataFrame, prefix: str) -> dict[str, np.ndarray]:
    return {
        f"{prefix}{name}": column.to_numpy(str if column.dtype.kind == "O" else None)
        for name, column in table.items()
    }


def table_from(arrays: Mapping[str, np.ndarray], prefix: str) -> pd.DataFrame:
    return pd.DataFrame(
        {k.removeprefix(prefix): c for k, c in arrays.items() if k.startswith(prefix)}
    )
