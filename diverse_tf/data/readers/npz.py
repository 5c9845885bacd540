"""Read data sets from an `.npz` file or a folder of `.npy` files.

The keys are named as in Keras or in MedMNIST.
"""

import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from diverse_tf.errors import DiverseError, brief, caveat, listing

# All that NumPy and zipfile raise for a damaged file.
UNREADABLE = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)

_SPLIT = "(?P<split>train|validation|valid|val|test)"
_PART = "(?P<part>x|y|images|labels|weights|sample_weight)"
_PARTS = {"images": "x", "labels": "y", "sample_weight": "weights"}
_INPUT = "(?:_(?P<input>.+))?"
_KEY_FORMS = (f"{_PART}_{_SPLIT}{_INPUT}", f"{_SPLIT}_{_PART}{_INPUT}")


def read_dataset(path: Path, *, with_train: bool = True) -> dict[str, tuple[Any, ...]]:
    """Return (x, y), with any weights, for each split.

    The splits are "test", "train" if it is wanted and "val" if the file has it. x is a dict for
    keys such as `x_train_age`, which name a model's inputs.
    """
    if path.is_dir():
        files = {file.stem: file for file in sorted(path.glob("*.npy"))}
        keys = _classify(path, list(files), with_train)
        arrays = {role: read_rows(files[key]) for role, key in keys.items()}
    else:
        with _opened(path) as archive:
            keys = _classify(path, archive.files, with_train)
            arrays = {role: _read(path, archive, key) for role, key in keys.items()}
    splits: dict[str, tuple[Any, ...]] = {}
    for split in dict.fromkeys(split for split, _, _ in keys):
        x = {
            name: array
            for (array_split, part, name), array in arrays.items()
            if (array_split, part) == (split, "x")
        }
        # A plain key such as `x_train` has the input name None, and gives an array and no dict.
        splits[split] = x.get(None, x), arrays.get((split, "y", None))
        if (split, "weights", None) in arrays:
            splits[split] += (arrays[split, "weights", None],)
    return splits


def read_rows(path: Path) -> Any:
    """Return the x of a file, without labels.

    An .npy file is memory-mapped. An archive gives its test rows, or else its `x` or `x_NAME`
    arrays, or else its only array.
    """
    if path.suffix.lower() == ".npy":
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except UNREADABLE as error:
            raise DiverseError(f"{path} cannot be read as an array ({brief(error)}).") from error
    with _opened(path) as archive:
        keys = archive.files
        forms = ["(?:x_test|test_x|test_images)", "(?:x|images)"]
        if len(keys) == 1:
            forms.append(".+")
        for form in forms:
            matches = (re.fullmatch(form + _INPUT, key, flags=re.IGNORECASE) for key in keys)
            key_by_input = {match["input"]: match.string for match in matches if match}
            if key_by_input:
                if None in key_by_input:
                    return _read(path, archive, key_by_input[None])
                return {name: _read(path, archive, key) for name, key in key_by_input.items()}
    raise DiverseError(f"{path} holds {listing(keys)}. Save the new rows under the key 'x'.")


def _classify(
    path: Path, keys: list[str], with_train: bool
) -> dict[tuple[str, str, str | None], str]:
    """Return the key for each (split, part, input name), or refuse keys that lack a part.

    For example, "x_train_age" is ("train", "x", "age") and "test_labels" is ("test", "y", None).
    Keys that are not used are named in a caveat.
    """
    roles: dict[tuple[str, str, str | None], str] = {}
    for key in keys:
        matches = (re.fullmatch(form, key.strip(), flags=re.IGNORECASE) for form in _KEY_FORMS)
        if (match := next(filter(None, matches), None)) is None:
            continue
        split = "val" if match["split"].lower().startswith("val") else match["split"].lower()
        word = match["part"].lower()
        part = _PARTS.get(word, word)
        if part != "x" and match["input"]:
            continue
        if (other := roles.setdefault((split, part, match["input"]), key)) != key:
            raise DiverseError(f"{path} has both {other!r} and {key!r}. Keep one of them.")
    # Beside x_train itself, x_train_raw is a spare copy and not an input.
    roles = {
        (split, part, name): key
        for (split, part, name), key in roles.items()
        if name is None or (split, part, None) not in roles
    }
    present = {(split, part) for split, part, _ in roles}
    needed = [("train", "x"), ("train", "y")] if with_train else []
    needed.append(("test", "x"))
    if any(split == "val" for split, _ in present):
        needed += [("val", "x"), ("val", "y")]
    if missing := [f"{part}_{split}" for split, part in needed if (split, part) not in present]:
        raise DiverseError(
            f"{path} lacks {listing(missing)}; it holds {listing(keys)}. Use Keras's key names "
            "(x_train, y_train, x_val, ...) or MedMNIST's (train_images, train_labels, ...)."
        )
    if unused := [key for key in keys if key not in roles.values()]:
        caveat("unused_arrays", f"Not used from {path}: {listing(unused)}.")
    return {role: key for role, key in roles.items() if with_train or role[0] != "train"}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Yield the open .npz archive, which never unpickles. Refuse a missing or corrupt file."""
    if not path.is_file():
        raise DiverseError(f"There is no data file at {path}.")
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(
                NpzFile(stack.enter_context(path.open("rb")), allow_pickle=False)
            )
        except UNREADABLE as error:
            raise DiverseError(
                f"{path} is corrupt or not an .npz file ({brief(error)}). "
                "Write one with np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
            ) from error
        yield archive


def _read(path: Path, archive: Any, key: str) -> np.ndarray:
    """Return the array `key` of an open archive, or raise an error that says why it cannot."""
    try:
        array = archive[key]
    except MemoryError as error:
        raise DiverseError(
            f"{key!r} in {path} does not fit in memory. Unzip it into a folder."
        ) from error
    except UNREADABLE as error:
        if "allow_pickle" in str(error):
            raise DiverseError(
                f"{key!r} in {path} holds pickled Python objects, which are never loaded. "
                "Save it as numbers or text: array.astype('float32') or array.astype(str)."
            ) from error
        raise DiverseError(f"{key!r} in {path} is corrupt ({brief(error)}).") from error
    if not isinstance(array, np.ndarray):
        raise DiverseError(f"{key!r} in {path} is corrupt: it is not a NumPy array.")
    return array
