"""Splits that are folders of images, with a folder for each class."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.roles import SPLIT_WORDS, Roles
from diverse_tf.data.tables import key_of
from diverse_tf.errors import DiverseError, caveat, checked_path, listing

ID = "file"

# Given a folder and a size, if the user has named one: the images, and their paths within it.
ReadImages = Callable[[Path, Any], tuple[np.ndarray, list[str]]]


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def checked_folder(given: Any, name: str) -> Path:
    if not (folder := checked_path(given)).is_dir():
        raise DiverseError(
            f"{name} is the path {str(folder)[:80]!r}, which is no folder of images. In Python, a "
            "table or an array is passed as such."
        )
    return folder


def subfolders(folder: Path) -> list[str]:
    """As Keras finds and orders them."""
    try:
        return sorted(p.name for p in folder.iterdir() if p.is_dir() and p.name[0] != ".")
    except OSError as error:
        raise DiverseError(f"Cannot read {folder}: {error.strerror}.") from error


def no_images(folder: Path, size: Any) -> Any:
    raise DiverseError(
        f"{folder} is a folder, and only a Keras model can take one of images. For PyTorch, pass "
        "an ImageFolder with your transforms."
    )


def with_images(
    given: Mapping[str, Any], roles: Roles, read: ReadImages
) -> tuple[dict[str, Any], Roles]:
    """The splits with (x, y) in place of each folder, and roles with its classes and file names."""
    given, classes = _divided(given), None
    if roles.image_size is not None and not any(map(is_path, given.values())):
        raise DiverseError("image_size is for folders of images, and no split is one.")
    for name, path in given.items():
        if is_path(path):
            classes = classes or subfolders(folder := checked_folder(path, name))
            given[name], files = _labelled(checked_folder(path, name), name, roles, read)
            if name == "test" and roles.ids is None:
                roles = roles.but(ids=pd.Series(files, files, name=ID))
    if classes and roles.classes is None:
        _note_numbers(folder, classes)
        roles = roles.but(classes=classes)
    return given, roles


def _divided(given: Mapping[str, Any]) -> dict[str, Any]:
    """One folder may hold those of the splits."""
    present = [data for data in given.values() if data is not None]
    if len(present) > 1 or not present or not is_path(present[0]):
        return dict(given)
    root, found = checked_folder(present[0], "The data"), dict[str, Path]()
    for name in subfolders(root):
        split = SPLIT_WORDS.get(key_of(name))
        if split and (other := found.setdefault(split, root / name)).name != name:
            raise DiverseError(f"{root} has both {other.name!r} and {name!r}. Keep one of them.")
    if "train" in given and not {"train", "test"} <= found.keys():
        raise DiverseError(
            f"{root} holds the folders {listing(subfolders(root))}. It needs 'train' and 'test', "
            "and may have 'val'. Or name a folder for each split."
        )
    return {name: found.get(name) for name in given} if "test" in found else dict(given)


def _labelled(folder: Path, name: str, roles: Roles, read: ReadImages) -> tuple[Any, list[str]]:
    """The labels are indexed by file, so that groups which are too find their rows."""
    x, files = read(folder, roles.image_size)
    labels = pd.Series([file.rpartition("/")[0].partition("/")[0] for file in files], files)
    if not (loose := labels == "").any():
        return (x, labels), files
    if name == "test" and loose.all():
        return (x, None), files
    raise DiverseError(
        f"In {folder}, {listing(labels.index[loose], 3)} must go into the folder of a class."
    )


def _note_numbers(folder: Path, classes: list[str]) -> None:
    if all(map(str.isdecimal, classes)) and classes != sorted(classes, key=int):
        caveat(
            "folder_order",
            f"The classes in {folder} count in alphabetical order, as Keras's loader has them: "
            f"{listing(classes, 4)}. If the model numbers them otherwise, list them with "
            "--classes (classes=).",
        )
