"""This module tells the user's own code from that of Python and of installed libraries."""

import importlib.metadata
import inspect
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

_LIBRARY_FOLDERS = {Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]}
_SITE_FOLDERS = {"site-packages", "dist-packages"}


def is_user_code(value: Any) -> bool:
    """Tell whether the user wrote this function, class or module."""
    if inspect.ismodule(value) and vars(value).get("__name__") in sys.builtin_module_names:
        return False
    try:
        return is_user_file(inspect.getfile(value))
    except (TypeError, OSError):  # a class from a notebook or a file that was run has none
        # It counts as the user's if it has methods written in Python, which a built-in type lacks.
        return any(map(inspect.isfunction, [*getattr(value, "__dict__", {}).values()]))


@cache
def is_user_file(file: str) -> bool:
    """Tell whether code with this file name is the user's. A notebook's cell is."""
    if file.startswith("<"):
        return not file.startswith("<frozen")
    path = Path(file)
    if not _SITE_FOLDERS.isdisjoint(path.parts) or not _LIBRARY_FOLDERS.isdisjoint(path.parents):
        return False
    if not path.is_absolute() and path.suffix in (".pyx", ".pxd", ".pxi"):
        return False  # a compiled library gives the paths at which it was built
    return not any(part.name in _installed_in(part.parent) for part in (path, *path.parents))


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """Return the names of what was installed into the folder, as by `pip install --target`."""
    names: set[str] = set()
    for distribution in importlib.metadata.distributions(path=[str(folder)]):
        for line in (distribution.read_text("RECORD") or "").splitlines():
            names.add(line.partition(",")[0].partition("/")[0])
    return frozenset(names)
