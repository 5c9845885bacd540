"""Read splits that are folders of images, with a subfolder for each class."""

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

# Takes a folder and the user's image size, if any. Returns the images and their paths within it.
ReadImages = Callable[[Path, Any], tuple[np.ndarray, list[str]]]


def is_path(data: Any) -> bool:
    """Return whether `data` is a string or a path object."""
    return isinstance(data, str | os.PathLike)


def checked_folder(path: Any, name: str) -> Path:
    """Return `path` as a `Path`, or refuse it if it is not a folder."""
    folder = checked_path(path)
    if not folder.is_dir():
        raise DiverseError(
            f"{name} is the path {str(folder)[:80]!r}, which is no folder of images. In Python, a "
            "table or an array is passed as such."
        )
    return folder


def subfolders(folder: Path) -> list[str]:
    """Return the names of the subfolders, as Keras finds and orders them."""
    try:
        return sorted(
            entry.name for entry in folder.iterdir() if entry.is_dir() and entry.name[0] != "."
        )
    except OSError as error:
        raise DiverseError(f"Cannot read {folder}: {error.strerror}.") from error


def no_images(folder: Path, size: Any) -> Any:
    """Refuse a folder of images. This is the `ReadImages` of a model that cannot take one."""
    raise DiverseError(
        f"{folder} is a folder, and only a Keras model can take one of images. For PyTorch, pass "
        "an ImageFolder with your transforms."
    )


def with_images(
    splits: Mapping[str, Any], roles: Roles, read: ReadImages
) -> tuple[dict[str, Any], Roles]:
    """Replace each split that is a folder with its images and labels, as `read` loads them.

    Also return `roles`, the user's description of the data, with defaults filled in: the first
    folder's subfolders are the classes, and the test files' names are the ids of the test rows.
    """
    splits = _find_split_folders(splits)
    classes = None
    if roles.image_size is not None and not any(map(is_path, splits.values())):
        raise DiverseError("image_size is for folders of images, and no split is one.")
    for name, path in splits.items():
        if is_path(path):
            if not classes:
                folder = checked_folder(path, name)
                classes = subfolders(folder)
            splits[name], files = _read_labelled(checked_folder(path, name), name, roles, read)
            if name == "test" and roles.ids is None:
                roles = roles.but(ids=pd.Series(files, files, name=ID))
    if classes and roles.classes is None:
        _note_numbered_classes(folder, classes)
        roles = roles.but(classes=classes)
    return splits, roles


def _find_split_folders(splits: Mapping[str, Any]) -> dict[str, Any]:
    """Return the splits, with a single folder replaced by the folders of splits that it holds.

    This lets a user pass just the parent of train/, val/ and test/. It is refused if a training
    split is wanted and it lacks train/ or test/.
    """
    present = [data for data in splits.values() if data is not None]
    if len(present) > 1 or not present or not is_path(present[0]):
        return dict(splits)
    root = checked_folder(present[0], "The data")
    folders = dict[str, Path]()
    for name in subfolders(root):
        split = SPLIT_WORDS.get(key_of(name))
        if split and (other := folders.setdefault(split, root / name)).name != name:
            raise DiverseError(f"{root} has both {other.name!r} and {name!r}. Keep one of them.")
    if "train" in splits and not {"train", "test"} <= folders.keys():
        raise DiverseError(
            f"{root} holds the folders {listing(subfolders(root))}. It needs 'train' and 'test', "
            "and may have 'val'. Or name a folder for each split."
        )
    return {name: folders.get(name) for name in splits} if "test" in folders else dict(splits)


def _read_labelled(
    folder: Path, name: str, roles: Roles, read: ReadImages
) -> tuple[Any, list[str]]:
    """Return (x, labels) for a folder of images, and the names of its files.

    The labels are indexed by file, so that groups indexed by file can be matched to their rows.
    """
    x, files = read(folder, roles.image_size)
    # The label is the first folder in a file's path, or "" for a file that is in none.
    labels = pd.Series([file.rpartition("/")[0].partition("/")[0] for file in files], files)
    unlabelled = labels == ""
    if not unlabelled.any():
        return (x, labels), files
    if name == "test" and unlabelled.all():
        return (x, None), files
    raise DiverseError(
        f"In {folder}, {listing(labels.index[unlabelled], 3)} must go into the folder of a class."
    )


def _note_numbered_classes(folder: Path, classes: list[str]) -> None:
    """Record a caveat if numbered class folders sort otherwise as text, as "10" before "2"."""
    if all(map(str.isdecimal, classes)) and classes != sorted(classes, key=int):
        caveat(
            "folder_order",
            f"The classes in {folder} count in alphabetical order, as Keras's loader has them: "
            f"{listing(classes, 4)}. If the model numbers them otherwise, list them with "
            "--classes (classes=).",
        )
