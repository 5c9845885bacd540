"""Load the models, tables and Python files that flags name."""

import re
import runpy
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import diverse_tf as dv
from diverse_tf.cli.quiet import keep_operations_whole, quieten_tensorflow, start_keras
from diverse_tf.cli.values import listed
from diverse_tf.errors import DiverseError, brief, check_choice, checked_path, warn

if TYPE_CHECKING:
    from diverse_tf.data.readers.reading import Reading
    from diverse_tf.workflows.results.audit import Audit

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_ESTIMATOR_SUFFIXES = (".skops", ".lgb", ".json", ".ubj", ".cbm")
_SMALL_FILE_BYTES = 2**20
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".sav", ".dill", ".pt", ".pth", ".ckpt", ".bin")


def names_a_model(name: str | Path) -> bool:
    """Return whether a path names a model and not data.

    A .txt file is told by its first word, since LightGBM's files often end in .txt, as tables do.
    """
    path = Path(str(name).strip())
    if path.suffix.lower() == ".txt" and path.is_file():
        with path.open("rb") as file:
            return file.read(64).split()[:1] == [b"tree"]
    return (
        path.suffix.lower() in (*_KERAS_SUFFIXES, *_ESTIMATOR_SUFFIXES, *_PICKLE_SUFFIXES)
        or ".py:" in path.name
    )


def short_name(model: Path) -> str:
    """Return the NAME of FILE.py:NAME, or else the stem of the model's file."""
    return model.name.rpartition(":")[2] if ".py:" in model.name else model.stem


def loaded(
    model: Path, compiled: bool | None = False, is_a_review: bool = False, **options: Any
) -> dict[str, Any]:
    """Load the model, data and Python files that a command names, and return the verb's arguments.

    `options` are the command's flags. `compiled` says whether a Keras model is loaded with its
    optimizer and loss, which retraining needs; None means only if that works.
    """
    reading = taken_reading(options)
    paths = {name: options.pop(name) for name in ("train", "val", "test")}
    splits = _splits(options.pop("data"), paths, options["split"], reading)
    roles = resolved_roles(options, splits.get("test", splits["train"]))
    if is_a_review and _is_a_small_network_of_a_table(model, splits["train"], options):
        keep_operations_whole()
    load_training(options)
    if options.get("refit") is not None:
        # The user's function does the training, so the model's optimizer is not needed.
        compiled = False
    if options.get("alternatives") is not None:
        reference = options["alternatives"]
        named = named_in(reference, "--alternatives")
        is_several = isinstance(named, dict)
        options["alternatives"] = named if is_several else {short_name(Path(reference)): named}
    if (previous := options.get("previous")) and names_a_model(previous):
        [options["previous"]] = taken_models([checked_path(previous.strip())], dict(options))
    elif previous and _is_a_path_and_no_column(previous, splits.get("test", splits["train"])):
        raise DiverseError(f"--previous takes a model or a column, and {previous} is neither.")
    [model] = taken_models([model], options, compiled)
    return {"model": model, **splits, **options, **roles}


def _is_a_small_network_of_a_table(model: Path, train: Any, options: dict[str, Any]) -> bool:
    has_users_code = any(options.get(name) for name in ("refit", "preprocess", "alternatives"))
    if has_users_code or model.suffix.lower() not in _KERAS_SUFFIXES or not hasattr(train, "cells"):
        return False
    return checked_path(model).is_file() and checked_path(model).stat().st_size < _SMALL_FILE_BYTES


def _is_a_path_and_no_column(name: str, table: Any) -> bool:
    columns = getattr(getattr(table, "cells", None), "columns", ())
    return name not in columns and checked_path(name).exists()


def load_training(options: dict[str, Any]) -> None:
    """Load what --refit and --start-from name, in place."""
    if options.get("refit") is not None:
        options["refit"] = named_in(options["refit"], "--refit")
    if options.get("start_from") is not None:
        # Pass a copy, since `taken_models` removes options that the main model needs too.
        [options["start_from"]] = taken_models([options["start_from"]], dict(options))


def resolved_roles(options: dict[str, Any], test: Any) -> dict[str, Any]:
    """Resolve --preprocess and --group, the flags that need a file to be understood."""
    return {
        "preprocess": named_in(options["preprocess"]),
        "groups": _group_names(options["groups"], test),
    }


def taken_reading(options: dict[str, Any]) -> "Reading":
    """Remove the `reading_options` from `options`, and return them as a `Reading`."""
    from diverse_tf.data.readers.reading import Reading

    return Reading(**{field.name: options.pop(field.name) for field in fields(Reading)})


def taken_models(
    paths: Sequence[Path], options: dict[str, Any], compiled: bool | None = False
) -> list[Any]:
    """Load the models, with the `loading_options`, which are removed from `options`.

    With `compiled=None`, a Keras model is loaded with its optimizer and loss only if that works.
    """
    from diverse_tf.models.files import Loading

    objects = defined_in(options.pop("custom_objects"))
    is_safe = not options.pop("unsafe")

    def load(path: Path) -> Any:
        if ".py:" in path.name or path.suffix == ".py":
            return named_in(str(path), "MODEL")
        if (suffix := path.suffix.lower()) in _PICKLE_SUFFIXES:
            raise DiverseError(
                f"{path} is a pickle, which could run any code and is never opened. If you trust "
                "it, load it in a Python file and pass FILE.py:NAME; or save an estimator with "
                "skops."
            )
        if suffix == ".safetensors":
            raise DiverseError(
                f"{path} holds weights, but no code. Load them into your module in a Python file, "
                "and pass FILE.py:NAME."
            )
        if suffix in (*_ESTIMATOR_SUFFIXES, ".txt"):
            from diverse_tf.models.estimators.files import read_model

            return read_model(path, Loading(objects, is_safe), is_the_users=True)
        return _keras_model(path, compiled, custom_objects=objects, safe_mode=is_safe)

    return [*map(load, paths)]


def _keras_model(path: Path, compiled: bool | None, **loading: Any) -> Any:
    """Load a Keras model, with its optimizer and loss if `compiled`.

    With `compiled=None`, try with them first. If that fails, warn and load it without.
    """
    start_keras()
    from diverse_tf.models.keras.files.loading import load_model

    try:
        return load_model(path, compiled=compiled is not False, **loading)
    except DiverseError as error:
        if compiled is not None:
            raise
        model = load_model(path, compiled=False, **loading)
        warn(f"The model is loaded without its optimizer and loss. {error}")
        return model


def _splits(
    data: Path | None, paths: dict[str, Path | None], split: str | None, reading: "Reading"
) -> dict[str, Any]:
    """Read the data from DATA, or from the `paths` of --train, --val and --test, but not both.

    `split` is the column that assigns the rows of one table to splits. A single table or a folder
    of images is returned whole as "train", for the verb to divide.
    """
    from diverse_tf.data.readers.npz import read_dataset
    from diverse_tf.data.readers.table_files import TABLE_SUFFIXES, read_table

    if data is None and paths["train"] and (paths["test"] or not paths["val"]):
        return read_splits(paths, reading)
    if data is None or any(paths.values()):
        raise DiverseError("Give either DATA, or --train and --test, with --val if you have it.")
    if split is not None or data.suffix.lower() in TABLE_SUFFIXES:
        return {"train": read_table(data, reading)}
    return {"train": data} if holds_images(data) else read_dataset(data)


def read_splits(paths: dict[str, Path | None], reading: "Reading") -> dict[str, Any]:
    """Read the table of each split that has a path.

    A folder of images stays a path. It is read later, at the size that the model takes.
    """
    from diverse_tf.data.readers.table_files import read_table

    split_paths = {name: path for name, path in paths.items() if path}
    return {
        name: path if path.is_dir() else read_table(path, reading)
        for name, path in split_paths.items()
    }


def holds_images(path: Path) -> bool:
    """Return whether the path is a folder of images, which is any folder without .npy files."""
    return path.is_dir() and not any(path.glob("*.npy"))


def _group_names(texts: Sequence[str], table: Any) -> list[str] | None:
    """Return the group columns. `--group race,sex` is two, unless a column has that very name."""
    from diverse_tf.data.tables import Table

    if not texts:
        return None
    if not isinstance(table, Table):
        raise DiverseError("--group names a column, so the data must be a table.")
    names = [name for text in texts for name in ([text] if table.get(text) else listed(text))]
    # `find` never returns None: it refuses a name that is no column.
    return [name for name in names if table.find(name) is not None]


def defined_in(files: Sequence[Path]) -> dict[str, Any]:
    """Run the Python files, and return the classes and functions that they hold, by name."""
    namespace = {name: value for file in files for name, value in _run_file(file).items()}
    return {name: value for name, value in namespace.items() if callable(value)}


def named_in(reference: str | None, flag: str = "--preprocess") -> Any:
    """Run the file of FILE.py:NAME, and return the object of that name. None gives None."""
    if reference is None:
        return None
    file, _, name = reference.strip().rpartition(":")
    if not file.endswith(".py") or not name.strip().isidentifier():
        raise DiverseError(
            f"{flag} takes FILE.py:NAME, not {reference!r}. A pickle is never opened; if you "
            "trust one, load it in that file."
        )
    namespace = _run_file(checked_path(file))
    choices = [key for key in namespace if key[:2] != "__"]
    return namespace[check_choice(f"name in {file}", name.strip(), choices)]


def _run_file(file: Path) -> dict[str, Any]:
    """Run a user's Python file and return its globals. Its folder stays on `sys.path`.

    If the file mentions Keras or TensorFlow, Keras is imported first, without its notices.
    """
    quieten_tensorflow()
    if file.is_file() and re.search(rb"keras|tensorflow", file.read_bytes()):
        start_keras()
    sys.path.append(str(file.resolve().parent))  # for the file's own imports
    try:
        return runpy.run_path(str(file), run_name=file.stem)
    except Exception as error:
        raise DiverseError(f"Cannot run {file}: {brief(error)}.") from error


def audit_in(run: Path, **options: Any) -> "Audit":
    """Load the audit in a run's folder. Refuse a sweep or a better model."""
    result = dv.load(run, **options)
    if not isinstance(result, dv.Audit):
        raise DiverseError(f"{run} holds a sweep or a better model, and this command needs a run.")
    return result
