"""Measurements of speed and memory. Each times its baseline in the same run."""

from collections.abc import Callable
from typing import Any

import click

from diverse_tf.errors import DiverseError


class _Benchmark(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DiverseError as error:
            raise click.ClickException(str(error)) from error


def command(description: str | None) -> Callable[[Callable[..., None]], click.Command]:
    """A command that reports a missing data file in a line, without a traceback."""
    return click.command(cls=_Benchmark, help=description)
