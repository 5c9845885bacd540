"""Options that several commands share, and what they load."""

import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from diverse_tf.errors import DiverseError, brief, check_number
from diverse_tf.quiet import start_keras

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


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
)
model_and_data = together(
    click.argument("model", type=PATH),
    click.argument("data", type=PATH),
    click.option("--candidates", type=int, help="Models to try.  [default: by the method]"),
    click.option(
        "--sites", metavar="A,B", help="Kinds (dense, conv, res) or names.  [default: all]"
    ),
    click.option("--output", metavar="NAME|INDEX", help="The class output, if there are several."),
    click.option("--output-kind", default="auto", help="auto, logits or probabilities."),
    click.option("--compile", default="auto", help="auto, xla or graph."),
    click.option("--divide-by", type=float, help="Divide x by this first, such as 255 for pixels."),
    loading_options,
    progress_option,
)


def loaded(
    model: Path,
    data: Path,
    sites: str | None,
    output: str | None,
    divide_by: float | None,
    custom_objects: Sequence[Path],
    unsafe: bool,
    **others: Any,
) -> dict[str, Any]:
    """The arguments of `audit` or `sweep`, from the options of `model_and_data` and any others."""
    from diverse_tf.files.npz import read_dataset

    splits = read_dataset(data)
    if divide_by is not None:
        divisor = check_number("--divide-by", divide_by, 1e-12)
        splits = {name: (_divided(x, divisor), y) for name, (x, y) in splits.items()}

    start_keras()
    from diverse_tf.film.model_files import load_model

    return {
        "model": load_model(model, safe_mode=not unsafe, custom_objects=defined_in(custom_objects)),
        **splits,
        "sites": None if sites is None else listed(sites),
        "output": number_or_name(output, int),
        **others,
    }


def defined_in(files: Sequence[Path]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for file in files:
        sys.path.append(str(file.resolve().parent))  # for the file's own imports
        try:
            found |= runpy.run_path(str(file), run_name=file.stem)
        except Exception as error:
            raise DiverseError(f"Cannot run {file}: {brief(error)}.") from error
    return {name: value for name, value in found.items() if callable(value)}


def listed(text: str, number: Callable[[str], Any] = str) -> list[Any]:
    return [number_or_name(item.strip(), number) for item in text.split(",") if item.strip()]


def number_or_name(text: str | None, number: Callable[[str], Any]) -> Any:
    try:
        return text if text is None else number(text)
    except ValueError:
        return text


def _divided(x: Any, divisor: float) -> Any:
    if isinstance(x, dict) or x.dtype.kind not in "biuf":
        raise DiverseError("--divide-by needs data with a single input of numbers.")
    scaled = x.astype("float32")
    scaled /= divisor
    return scaled
