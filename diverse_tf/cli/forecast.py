"""`diverse forecast`."""

from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.options import PATH, loaded, model_and_data, ranking_options, recipe_options
from diverse_tf.cli.output import show_audit
from diverse_tf.cli.values import number_or_name


@click.command()
@click.option("--out", type=PATH, metavar="DIR", help="The run folder, with the report.")
@recipe_options
@click.option("--resample", is_flag=True, help="Also draw the training rows anew.")
@click.option(
    "--epsilon", default="0.01", metavar="NUMBER|auto", help="Marks the runs that fit as well."
)
@click.option("--seed", default=0, help="Draws the initial weights and the orders of the rows.")
@ranking_options
@model_and_data
def forecast(out: Path | None, **options: Any) -> None:
    """Forecast which decisions of MODEL the next retraining will change.

    MODEL must have been saved with its optimizer. The data is given as for `diverse audit`.
    Repeat an interrupted command to resume it.
    """
    options["epsilon"] = number_or_name(options["epsilon"], float)
    arguments = loaded(**options, compiled=True)
    from diverse_tf.workflows import forecast

    show_audit(forecast.forecast(**arguments, out=out), out)
