"""Define `diverse demo`, which trains a small network and reviews or audits it."""

import warnings
from pathlib import Path

import click

from diverse_tf.cli.options import PATH, progress_option
from diverse_tf.cli.output import json_option, say, show_audit
from diverse_tf.cli.quiet import start_keras


@click.command()
@click.option(
    "--out", "folder", type=PATH, default="diverse-demo", metavar="DIR", help="The run folder."
)
@click.option("--digits", is_flag=True, help="Audit a network on images of digits instead.")
@progress_option
@json_option
def demo(folder: Path, digits: bool, progress: bool | None) -> None:
    """Train a small network on made-up loan applications, and review it."""
    start_keras()
    from diverse_tf.workflows import demo

    if not digits:
        click.echo("Training a small network on synthetic loans, then reviewing it.\n", err=True)
        show_audit(demo.review_loans(folder, progress), folder)
        return
    click.echo("Training a small network on scikit-learn's digits, then auditing it.\n", err=True)
    warnings.filterwarnings("ignore", ".*would fail the usual guards")  # the result says so too
    show_audit(demo.audit_digits(folder, progress), folder)
    say(f"The most contested digits are drawn in {folder / demo.PICTURE}.")
