"""The `diverse` command. Each command imports what it needs, so that `--help` is instant."""

import runpy
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from diverse_tf import __version__
from diverse_tf.errors import DiverseError, brief, check_number
from diverse_tf.quiet import start_keras

if TYPE_CHECKING:
    from diverse_tf.result import Audit

PATH = click.Path(path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {message}", err=True
            )
            try:
                return super().invoke(ctx)
            except DiverseError as error:
                click.echo(f"Error: {error}", err=True)
                ctx.exit(2)


def _model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    unsafe = click.option(
        "--unsafe", is_flag=True, help="Run Python code stored in the model file (Lambda layers)."
    )
    custom = click.option(
        "--custom-objects",
        type=PATH,
        multiple=True,
        metavar="FILE.py",
        help="Run this file for the custom layers and functions that it defines.",
    )
    return custom(unsafe(command))


_progress_option = click.option(
    "--progress/--no-progress", default=None, help="Draw progress bars.  [default: on a terminal]"
)


@click.group(
    cls=_Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__)
def main() -> None:
    """Find the decisions of a Keras classifier that equally good models make differently."""


@main.command()
@click.option("--out", type=PATH, default="diverse-demo", metavar="DIR", help="The run folder.")
@_progress_option
def demo(out: Path, progress: bool | None) -> None:
    """Train a small network on digits, audit it and save a picture."""
    click.echo("Training a small network on scikit-learn's digits, then auditing it.\n", err=True)
    start_keras()
    from diverse_tf.demo import PICTURE, run_demo

    _report(run_demo(out.expanduser(), progress), out)
    click.echo(f"The most contested digits are drawn in {out / PICTURE}.")


@main.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The run folder.")
@click.option("--epsilon", default=0.01, help="How far a member's validation loss may rise.")
@click.option("--method", default="diverse", help="The search.")
@click.option("--latent-dim", default=8, help="The size of z.")
@click.option("--candidates", type=int, help="Models to try.  [default: about 80 * latent-dim]")
@click.option("--sigma0", default="auto", metavar="NUMBER|auto", help="The first step size.")
@click.option("--z0", default="zeros", help="The start: zeros, ones, or seed_0 to seed_7.")
@click.option("--lambda", "--lam", "lam", default=0.5, help="Weight of TVD in the fitness.")
@click.option("--seed", default=0, help="Draws the projections and the candidates.")
@click.option("--sites", metavar="A,B", help="Kinds (dense, conv, res) or names.  [default: all]")
@click.option("--output", metavar="NAME|INDEX", help="The class output, if there are several.")
@click.option("--output-kind", default="auto", help="auto, logits or probabilities.")
@click.option("--compile", default="auto", help="auto, xla or graph.")
@click.option("--divide-by", type=float, help="Divide x by this first, such as 255 for pixels.")
@_model_options
@_progress_option
def audit(
    model: Path,
    data: Path,
    out: Path,
    sigma0: str,
    sites: str | None,
    output: str | None,
    divide_by: float | None,
    custom_objects: Sequence[Path],
    unsafe: bool,
    **options: Any,
) -> None:
    """Audit MODEL (.keras or .h5) on DATA (.npz).

    DATA has Keras's key names (x_train, y_train, x_val, y_val, x_test, y_test) or MedMNIST's
    (train_images, train_labels, ...). Repeat an interrupted command to resume it.
    """
    from diverse_tf.files.npz import read_dataset

    splits = read_dataset(data)
    if divide_by is not None:
        divisor = check_number("--divide-by", divide_by, 1e-12)
        splits = {name: (_divided(x, divisor), y) for name, (x, y) in splits.items()}

    start_keras()
    from diverse_tf import pipeline
    from diverse_tf.film.model_files import load_model

    result = pipeline.audit(
        load_model(model, safe_mode=not unsafe, custom_objects=_defined_in(custom_objects)),
        splits["train"],
        splits.get("val"),
        splits["test"],
        sigma0=_number_or_name(sigma0, float),
        sites=None
        if sites is None
        else [name.strip() for name in sites.split(",") if name.strip()],
        output=_number_or_name(output, int),
        out=out,
        **options,
    )
    _report(result, out)


@main.command()
@click.argument("run", type=PATH)
@click.option("--members", type=int, help="Use only this many members.  [default: all]")
@_model_options
@_progress_option
def sensitivity(
    run: Path,
    members: int | None,
    custom_objects: Sequence[Path],
    unsafe: bool,
    progress: bool | None,
) -> None:
    """Show which FiLM sites cause the disagreement in RUN."""
    from diverse_tf.files.runs import write_table
    from diverse_tf.report.figures import save_figure, sensitivity_bars

    table = _load(run, custom_objects, unsafe).sensitivity(members=members, progress=progress)
    click.echo(table.to_string(index=False, float_format="{:.5f}".format))
    write_table(run / "sensitivity.csv", table)
    save_figure(sensitivity_bars(table), run / "sensitivity.png")
    strongest = table["site"][table["delta_tvd"].idxmax()]
    click.echo(f"\nSwitching off {strongest} brings the members closest to your model.")
    click.echo(f"Saved sensitivity.csv and sensitivity.png in {run}.")


@main.command()
@click.argument("run", type=PATH)
@click.option("--member", type=int, required=True, metavar="K", help="As numbered in samples.csv.")
@click.option("--out", type=PATH, metavar="FILE", help="[default: RUN/member_K.keras]")
@click.option("--overwrite", is_flag=True, help="Replace the file that --out names.")
@_model_options
def export(
    run: Path,
    member: int,
    out: Path | None,
    overwrite: bool,
    custom_objects: Sequence[Path],
    unsafe: bool,
) -> None:
    """Save one member of RUN as a plain Keras model."""
    from diverse_tf.files.atomic import writing

    if out is not None and out.suffix != ".keras":
        raise DiverseError(f"--out must name a .keras file, not {out}.")
    if out is not None and out.exists() and not overwrite:
        raise DiverseError(f"{out} exists. Choose another name, or pass --overwrite.")
    out = out or run / f"member_{member}.keras"
    model = _load(run, custom_objects, unsafe).export(member)
    with writing(out) as path:
        model.save(path)
    click.echo(f"Saved member {member} as {out}. keras.saving.load_model opens it.")


def _report(result: "Audit", out: Path) -> None:
    click.echo(f"{result}\n\nSaved in {out}; samples.csv there has a line for each test row.")


def _load(run: Path, custom_objects: Sequence[Path], unsafe: bool) -> "Audit":
    from diverse_tf.result import load

    start_keras()
    return load(run, custom_objects=_defined_in(custom_objects), safe_mode=not unsafe)


def _defined_in(files: Sequence[Path]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for file in files:
        sys.path.append(str(file.resolve().parent))  # for the file's own imports
        try:
            found |= runpy.run_path(str(file), run_name=file.stem)
        except Exception as error:
            raise DiverseError(f"Cannot run {file}: {brief(error)}.") from error
    return {name: value for name, value in found.items() if callable(value)}


def _divided(x: Any, divisor: float) -> Any:
    if isinstance(x, dict) or x.dtype.kind not in "biuf":
        raise DiverseError("--divide-by needs data with a single input of numbers.")
    scaled = x.astype("float32")
    scaled /= divisor
    return scaled


def _number_or_name(text: str | None, number: Callable[[str], Any]) -> Any:
    try:
        return text if text is None else number(text)
    except ValueError:
        return text
