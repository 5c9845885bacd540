"""`diverse improve`."""

from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.options import (
    MODEL_SUFFIXES,
    PATH,
    for_a_search,
    guards_option,
    model_and_data,
    site_options,
    taken_models,
)
from diverse_tf.cli.output import emit, say
from diverse_tf.cli.values import number_or_name
from diverse_tf.errors import checked_path


@click.command()
@click.option(
    "--goal",
    required=True,
    help="selection_gap, tpr_gap, fpr_gap, equalized_odds, worst_group_error or churn.",
)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="For the model and record.")
@click.option(
    "--previous", metavar="MODEL|COLUMN", help="For churn: a Keras model, or its predictions."
)
@click.option("--strengths", default=12, help="How many to try.")
@click.option(
    "--epsilon", default="0.01", metavar="NUMBER|auto", help="How far the validation loss may rise."
)
@click.option("--seed", default=0, help="Draws the rows of each step.")
@guards_option(default="auto")
@site_options
@model_and_data
def improve(out: Path, previous: Any, **options: Any) -> None:
    """Look for a model that is as good as MODEL, and better in one respect.

    The data is given as for `diverse audit`. Finding none is a result too, and exits with 0.
    """
    options["epsilon"] = number_or_name(options["epsilon"], float)
    if previous and previous.strip().lower().endswith(MODEL_SUFFIXES):
        [previous] = taken_models([checked_path(previous.strip())], dict(options))
    arguments = for_a_search(**options)
    from diverse_tf.data.files.storage import read_json
    from diverse_tf.runs.record import MODEL, PAGE, RECORD
    from diverse_tf.workflows import improve

    better = improve.improve(**arguments, previous=previous, out=out)
    emit(read_json(out / RECORD))
    model = f" The new model is {out / MODEL}." * better.found
    say(f"{better}\n\nOpen {out / PAGE} for every figure and strength.{model}")
