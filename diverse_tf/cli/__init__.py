"""Define the `diverse` command. Each command imports what it needs, so `--help` is instant."""

import io
import sys
import warnings
from typing import Any

import click

from diverse_tf import __version__
from diverse_tf.cli import check, compare, demo, explain, rank, stored, verbs
from diverse_tf.cli.config import config_option
from diverse_tf.cli.output import WARNED
from diverse_tf.cli.quiet import collect_less_garbage
from diverse_tf.errors import DiverseError, noting
from diverse_tf.workflows import clock


class _Commands(click.Group):
    """Runs a command with its warnings printed plainly, and exits with 2 on a `DiverseError`."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe has no ε
        collect_less_garbage()
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and remember its warnings so that the result need not repeat them."""

        def show(message: Any, *_: Any, **__: Any) -> None:
            ctx.meta.setdefault(WARNED, set()).add(str(message))
            click.echo(f"Warning: {message}", err=True)

        # A caveat that arises while a file is read belongs to the result too.
        with warnings.catch_warnings(), noting(), clock.command():
            warnings.showwarning = show
            try:
                return super().invoke(ctx)
            except DiverseError as error:
                click.echo(f"Error: {error}", err=True)
                ctx.exit(2)


@click.group(
    cls=_Commands,
    commands=[
        verbs.review,
        verbs.audit,
        verbs.forecast,
        verbs.improve,
        compare.compare,
        verbs.sweep,
        stored.sensitivity,
        stored.export,
        explain.explain,
        stored.flip,
        check.check,
        stored.score,
        stored.report,
        rank.rank,
        demo.demo,
    ],
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Find the decisions of a model that equally good models make differently."""


for _command in main.commands.values():
    _command.params.append(config_option())
