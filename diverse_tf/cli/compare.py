"""Define `diverse compare`, which compares the decisions of several models."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import diverse_tf as dv
from diverse_tf.cli.inputs import (
    holds_images,
    load_training,
    names_a_model,
    read_splits,
    resolved_roles,
    short_name,
    taken_models,
    taken_reading,
)
from diverse_tf.cli.options import PATH, file_options, flags
from diverse_tf.cli.output import show_audit
from diverse_tf.errors import DiverseError, listing
from diverse_tf.workflows.options import CompareOptions

if TYPE_CHECKING:
    from diverse_tf.data.readers.reading import Reading


@click.command()
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option(
    "--train", type=PATH, metavar="TABLE|DIR", help="Of two versions: the new one's training rows."
)
@file_options
@flags(CompareOptions, features={"flags": ("--features", "--columns")})
def compare(files: tuple[Path, ...], out: Path | None, **options: Any) -> None:
    """Compare the decisions of some models, or predictions that were made elsewhere.

    FILES are two or more models, with --test or with a data file, all as for `diverse audit`.
    Or they are one table with a column per model, of classes or of the probability of
    class 1; its --val is a table like it. Without validation rows, all count as equally good.

    Of two models, the second is the new version. With its training rows it is retrained, which
    tells whether ordinary retraining explains the change.
    """
    reading = taken_reading(options)
    model_paths = [file for file in files if names_a_model(file)]
    data_paths = [file for file in files if file not in model_paths]
    split_paths = {name: options.pop(name) for name in ("train", "val", "test")}
    if len(data_paths) > 1:
        raise DiverseError(
            f"{listing(map(str, data_paths))} are not named as models are. Give each as a file of "
            "its library or as FILE.py:NAME, or give one table with a column of predictions per "
            "model."
        )
    if len(set(model_paths)) < len(model_paths):
        raise DiverseError("The same model file is given twice.")
    if model_paths and bool(data_paths) == bool(split_paths["test"]):
        raise DiverseError("Give the models' rows either as --test, or as a data file.")
    splits = read_splits(split_paths, reading)
    load_training(options)
    if model_paths:
        if data_paths:
            splits |= _data_file(data_paths[0], reading, splits)
        roles = resolved_roles(options, splits["test"])
        # To be retrained, a Keras model needs its optimizer.
        may_retrain = len(model_paths) == 2 and ("train" in splits or options["split"])
        fitted = taken_models(model_paths, options, compiled=None if may_retrain else False)
        models = dict(zip(_names(model_paths), fitted, strict=True))
    else:
        # No model was named, so the one file is a table with a column of predictions per model.
        models = read_splits({"test": data_paths[0]}, reading)["test"]
        roles = resolved_roles(options, splits.get("test", models))
        # These serve only to load models. In the other branch, `taken_models` removes them.
        del options["custom_objects"], options["unsafe"]
    show_audit(dv.compare(models, **splits, **options | roles, out=out), out)


def _data_file(path: Path, reading: "Reading", other_splits: dict[str, Any]) -> dict[str, Any]:
    """Read a data file: a table or images as the test rows, or arrays with their own splits."""
    from diverse_tf.data.readers.npz import read_dataset
    from diverse_tf.data.readers.table_files import TABLE_SUFFIXES

    if path.suffix.lower() in TABLE_SUFFIXES or holds_images(path):
        return read_splits({"test": path}, reading)
    if other_splits:
        raise DiverseError(f"Put all the rows in {path}, and leave out --train and --val.")
    return read_dataset(path, with_train=False)


def _names(paths: list[Path]) -> list[str]:
    """Name the models: old.keras is "old", but v1/model.keras and v2/model.keras keep paths."""
    stems = [*map(short_name, paths)]
    return stems if len(set(stems)) == len(stems) else [*map(str, paths)]
