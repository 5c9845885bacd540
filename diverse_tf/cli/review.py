"""`diverse review`, and the demo of it."""

import warnings
from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.options import (
    PATH,
    for_a_search,
    guards_option,
    model_and_data,
    progress_option,
    ranking_options,
    recipe_options,
    site_options,
)
from diverse_tf.cli.output import json_option, say, show_audit
from diverse_tf.cli.quiet import start_keras
from diverse_tf.cli.values import listed, number_or_name


@click.command()
@click.option("--out", type=PATH, metavar="DIR", help="The run folder.  [default: MODEL-review]")
@click.option("--name", help="What the page calls the model.  [default: its file's name]")
@click.option("--goals", metavar="A,B", help="For better models.  [default: by the task]")
@click.option("--candidates", type=int, help="Models to try.  [default: by the network's size]")
@click.option(
    "--epsilon", default="0.01", metavar="NUMBER|auto", help="How far the validation loss may rise."
)
@click.option("--seed", default=0, help="Draws the candidates and the retrainings.")
@recipe_options
@guards_option(default="strict")
@site_options
@ranking_options
@model_and_data
def review(out: Path | None, name: str | None, goals: str | None, **options: Any) -> None:
    """Start here: one page on which decisions of MODEL are arbitrary, and for whom.

    It also forecasts retraining, looks for fairer models, and ranks the features. A step that
    cannot run is skipped, with its reason. The data is given as for `diverse audit`, and --sites
    defaults to trainable. Repeat an interrupted command to resume it.
    """
    options["epsilon"] = number_or_name(options["epsilon"], float)
    file, chosen = options["model"], None if goals is None else listed(goals)
    out, arguments = out or Path(f"{file.stem}-review"), for_a_search(**options, compiled=None)
    from diverse_tf.workflows import review

    show_audit(review.review(**arguments, name=name or file.name, goals=chosen, out=out), out)


@click.command()
@click.option("--out", type=PATH, default="diverse-demo", metavar="DIR", help="The run folder.")
@click.option("--digits", is_flag=True, help="Audit a network on images of digits instead.")
@progress_option
@json_option
def demo(out: Path, digits: bool, progress: bool | None) -> None:
    """Train a small network on made-up loan applications, and review it."""
    start_keras()
    from diverse_tf.workflows import demo

    if not (digits or (out / demo.PICTURE).exists()):  # a folder of digits stays one
        click.echo("Training a small network on synthetic loans, then reviewing it.\n", err=True)
        show_audit(demo.review_loans(out, progress), out)
        return
    click.echo("Training a small network on scikit-learn's digits, then auditing it.\n", err=True)
    warnings.filterwarnings("ignore", ".*would fail the usual guards")  # the result says so too
    show_audit(demo.audit_digits(out, progress), out)
    say(f"The most contested digits are drawn in {out / demo.PICTURE}.")
