"""Options that several commands share, and what they load."""

import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from diverse_tf.cli.output import json_option
from diverse_tf.cli.quiet import start_keras
from diverse_tf.cli.values import bins_of, count_or_share, listed, mapping, number_or_name
from diverse_tf.errors import DiverseError, brief, check_choice, checked_path, warn

if TYPE_CHECKING:
    from diverse_tf.data.readers.reading import Reading

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _UsablePath(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert(checked_path(value), param, ctx)


PATH = _UsablePath(path_type=Path)
MODEL_SUFFIXES = (".keras", ".h5", ".hdf5")


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def guards_option(**settings: Any) -> Decorator:
    return click.option(
        "--guards",
        metavar="auto|strict|none|A=0.02,B",
        help="What else a member must keep: accuracy, auc, selection_rate, balanced_accuracy, "
        "expected_accuracy, recall or precision, with how far it may fall.",
        **settings,
    )


progress_option = click.option(
    "--progress/--no-progress", default=None, help="Draw progress bars.  [default: on a terminal]"
)
loading_options = together(
    click.option(
        "--custom-objects",
        type=PATH,
        multiple=True,
        metavar="FILE.py",
        help="Run this file for the custom layers and functions that it defines.",
    ),
    click.option(
        "--unsafe", is_flag=True, help="Run Python code stored in the model file (Lambda layers)."
    ),
)
reading_options = together(
    click.option("--decimal", default=".", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--skip-rows", type=click.IntRange(0), help="Lines above the header."),
    click.option("--encoding", default="utf-8", help="The encoding of the text."),
    click.option("--sheet", help="The sheet of a workbook.  [default: the first visible]"),
    click.option(
        "--header/--no-header",
        default=None,
        help="Without one, the columns are 0, 1, ...  [default: one that is not data]",
    ),
)
preprocess_option = click.option(
    "--preprocess",
    metavar="FILE.py:NAME",
    help="Run this file for its function or fitted transformer from the table to the input.",
)
data_options = together(
    click.option("--val", type=PATH, metavar="TABLE|DIR", help="Rows that decide membership."),
    click.option("--test", type=PATH, metavar="TABLE|DIR", help="Rows to measure on."),
    click.option("--split", metavar="COLUMN", help="The column of DATA with train, val or test."),
    click.option("--target", metavar="COLUMN", help="The labels; or A,B,C for several per row."),
    click.option("--id", "ids", metavar="COLUMN", help="What names a row."),
    click.option(
        "--group", "groups", multiple=True, metavar="COLUMN", help="Report by it. Repeat."
    ),
    click.option("--classes", metavar="A,B", help="In the model's order.  [default: sorted]"),
    preprocess_option,
    click.option("--image-size", metavar="SIDE|H,W", help="If the model takes any size of image."),
    click.option("--divide-by", type=float, help="Divide x by this first, such as 255 for pixels."),
    click.option("--bins", multiple=True, metavar="AGE=25,45", help="Cut a numeric group. Repeat."),
    click.option("--weights", metavar="COLUMN", help="How much each row counts in the loss."),
    click.option("--class-weight", metavar="NO=1,YES=8", help="The same by class."),
    click.option("--task", default="auto", help="auto, classification, regression or multilabel."),
    click.option("--threshold", type=float, help="Decide 1 above this probability or quantity."),
    click.option("--top-k", metavar="COUNT|SHARE", help="Or select the highest scores: 50 or 5%."),
    reading_options,
    loading_options,
    progress_option,
    json_option,
)
ranking_options = together(
    click.option(
        "--rank-features/--no-rank-features",
        default=None,
        help="[default: for a table, but not in a forecast]",
    ),
    click.option(
        "--patch-size", type=int, help="Rank an image's patches of this many pixels a side."
    ),
    click.option("--exhaustive-ranking", is_flag=True, help="Rank by every member on every row."),
)
model_and_data = together(
    click.argument("model", type=PATH),
    click.argument("data", type=PATH, required=False),
    click.option("--output-kind", default="auto", help="auto, logits, probabilities or sigmoids."),
    click.option("--loss", help="For a regression: mse or mae.  [default: the model's]"),
    click.option("--compile", default="auto", help="auto, xla or graph."),
    click.option(
        "--train", type=PATH, metavar="TABLE|DIR", help="In place of DATA: the training rows."
    ),
    click.option("--features", metavar="A,B", help="In the model's order.  [default: the rest]"),
    data_options,
)
recipe_options = together(
    click.option(
        "--retrainings", type=float, help="The budget, in full trainings.  [default: half a minute]"
    ),
    click.option("--epochs", type=int, help="As for fit; with --patience, the most."),
    click.option("--batch-size", type=int, help="As for fit."),
    click.option("--patience", type=int, help="That of early stopping on the validation loss."),
    click.option("--learning-rate", type=float, help="At the start.  [default: the optimizer's]"),
)
site_options = together(
    click.option(
        "--sites",
        metavar="A,B",
        help="all, trainable, kinds, or names of sites or layers.  [default: dense,conv,res]",
    ),
    click.option(
        "--output", metavar="NAME|INDEX", help="The audited output, if there are several."
    ),
)
search_options = together(
    guards_option(),
    click.option("--candidates", type=int, help="Models to try.  [default: by the method]"),
    site_options,
    click.option("--search-rows", type=int, help="Guide the search by a sample of train."),
    click.option("--precision", default="float32", help="The search's: float32 or bfloat16."),
    click.option("--covariance", default="full", help="CMA-ES's: full, dd or diagonal."),
)


def for_a_search(sites: str | None, output: str | None, **options: Any) -> dict[str, Any]:
    """`loaded`, with the `site_options`."""
    head = {
        "sites": None if sites is None else listed(sites),
        "output": number_or_name(output, int),
    }
    return loaded(**options) | head


def loaded(model: Path, compiled: bool | None = False, **options: Any) -> dict[str, Any]:
    """A verb's arguments, from the options of `model_and_data` and any others."""
    reading = taken_reading(options)
    paths = {name: options.pop(name) for name in ("train", "val", "test")}
    splits = _splits(options.pop("data"), paths, options["split"], reading)
    roles = listed_roles(options, splits.get("test", splits["train"]))
    [model] = taken_models([model], options, compiled)
    return {"model": model, **splits, **options, **roles}


def taken_reading(options: dict[str, Any]) -> "Reading":
    """It takes the `reading_options` out of `options`."""
    from diverse_tf.data.readers.reading import Reading

    return Reading(**{field.name: options.pop(field.name) for field in fields(Reading)})


def taken_models(
    paths: Sequence[Path], options: dict[str, Any], compiled: bool | None = False
) -> list[Any]:
    """It takes the `loading_options` out of `options`. `compiled=None` is where that works."""
    files, safe_mode = options.pop("custom_objects"), not options.pop("unsafe")
    start_keras()
    from diverse_tf.models.keras.files.loading import load_model

    loading: dict[str, Any] = {"safe_mode": safe_mode, "custom_objects": defined_in(files)}

    def load(path: Path) -> Any:
        try:
            return load_model(path, compiled=compiled is not False, **loading)
        except DiverseError as error:
            if compiled is not None:
                raise
            model = load_model(path, compiled=False, **loading)
            warn(f"The model is loaded without its optimizer and loss. {error}")
            return model

    return [*map(load, paths)]


def listed_roles(options: dict[str, Any], test: Any) -> dict[str, Any]:
    """The flags that are lists or mappings, as Python takes them."""
    lists = {name: options[name] for name in ("features", "classes")}
    roles: dict[str, Any] = {
        name: None if text is None else listed(text) for name, text in lists.items()
    }
    if (guards := options.get("guards")) not in (None, "auto", "strict"):
        roles["guards"] = None if guards == "none" else mapping(guards, "--guards", "auto")
    top_k, size = options["top_k"], listed(options["image_size"] or "", int)
    return roles | {
        "preprocess": named_in(options["preprocess"]),
        "image_size": size[0] if len(size) == 1 else size or None,
        "groups": _group_names(options["groups"], test),
        "bins": dict(map(bins_of, options["bins"])) or None,
        "class_weight": mapping(options["class_weight"], "--class-weight", None),
        "top_k": None if top_k is None else count_or_share(top_k),
    }


def _splits(
    data: Path | None, paths: dict[str, Path | None], split: str | None, reading: "Reading"
) -> dict[str, Any]:
    from diverse_tf.data.readers.npz import read_dataset
    from diverse_tf.data.readers.table_files import TABLE_SUFFIXES, read_table

    if data is None and paths["train"] and paths["test"]:
        return read_splits(paths, reading)
    if data is None or any(paths.values()):
        raise DiverseError("Give either DATA, or --train and --test, with --val if you have it.")
    if split is not None:
        return {"train": read_table(data, reading)}
    if data.suffix.lower() in TABLE_SUFFIXES:
        raise DiverseError(f"Name the column of {data} that says train, val or test with --split.")
    return {"train": data} if holds_images(data) else read_dataset(data)


def read_splits(paths: dict[str, Path | None], reading: "Reading") -> dict[str, Any]:
    """A folder of images is read later, at the size that the model takes."""
    from diverse_tf.data.readers.table_files import read_table

    given = {name: path for name, path in paths.items() if path}
    return {name: p if p.is_dir() else read_table(p, reading) for name, p in given.items()}


def holds_images(path: Path) -> bool:
    return path.is_dir() and not any(path.glob("*.npy"))


def _group_names(given: Sequence[str], table: Any) -> list[str] | None:
    """`--group race,sex` is two, unless a column has that very name."""
    from diverse_tf.data.tables import Table

    if not given:
        return None
    if not isinstance(table, Table):
        raise DiverseError("--group names a column, so the data must be a table.")
    names = [name for text in given for name in ([text] if table.get(text) else listed(text))]
    return [name for name in names if table.find(name) is not None]


def defined_in(files: Sequence[Path]) -> dict[str, Any]:
    found = {name: value for file in files for name, value in _run(file).items()}
    return {name: value for name, value in found.items() if callable(value)}


def named_in(given: str | None) -> Any:
    """What FILE.py:NAME stands for."""
    if given is None:
        return None
    file, _, name = given.strip().rpartition(":")
    if not file.endswith(".py") or not name.strip().isidentifier():
        raise DiverseError(
            f"--preprocess takes FILE.py:NAME, not {given!r}. A pickle is never opened; if you "
            "trust one, load it in that file."
        )
    defined = _run(checked_path(file))
    return defined[
        check_choice(f"name in {file}", name.strip(), [n for n in defined if n[:2] != "__"])
    ]


def _run(file: Path) -> dict[str, Any]:
    start_keras()  # the file may import it
    sys.path.append(str(file.resolve().parent))  # for the file's own imports
    try:
        return runpy.run_path(str(file), run_name=file.stem)
    except Exception as error:
        raise DiverseError(f"Cannot run {file}: {brief(error)}.") from error
