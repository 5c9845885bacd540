"""Printing a command's result, for people or as JSON."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pandas as pd

    from diverse_tf.workflows.results.audit import Audit

WARNED = "diverse_tf.warned"
_AS_JSON = "diverse_tf.json"

json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update({_AS_JSON: value}),
    help="Print the result as JSON.",
)


def say(text: str) -> None:
    """For people. Under --json it goes to standard error, so that the output stays JSON."""
    click.echo(text, err=click.get_current_context().meta[_AS_JSON])


def emit(result: "Mapping[str, Any] | pd.DataFrame") -> None:
    """For programs, under --json. A table becomes a list of its lines."""
    if click.get_current_context().meta[_AS_JSON]:
        shown: Any = result
        if not isinstance(result, Mapping):
            from diverse_tf.data.tables import records

            shown = records(result)
        click.echo(json.dumps(shown, indent=2))


def show_audit(result: "Audit", out: Path | None) -> None:
    """A caveat that was a warning just now is not repeated."""
    from diverse_tf.report.brief import for_a_terminal
    from diverse_tf.report.words.findings import describe, doubts, wrapped

    emit(result.summary)
    warned = click.get_current_context().meta.get(WARNED, ())
    caveats = [own for own in result.summary["caveats"] if own["message"] not in warned]
    run = replace(result._run, summary=result.summary | {"caveats": caveats})
    if result.summary["review"]:
        said = f"{wrapped(doubts(run.summary))}\n\n{for_a_terminal(result._run)}".strip()
    else:
        said = describe(run)
    where = (
        f"Open {out / 'report.html'}."
        if out
        else "Pass --out DIR for a report, and a table of the rows."
    )
    say(f"{said}\n\n{where}")
