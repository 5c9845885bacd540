"""Print a command's result, for people or as JSON."""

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
    """Print text for people. Under --json it goes to standard error, so the output stays JSON."""
    click.echo(text, err=click.get_current_context().meta[_AS_JSON])


def emit(result: "Mapping[str, Any] | pd.DataFrame") -> None:
    """Print the result as JSON, but only under --json. A table becomes a list of its rows."""
    if click.get_current_context().meta[_AS_JSON]:
        payload: Any = result
        if not isinstance(result, Mapping):
            from diverse_tf.data.tables import records

            payload = records(result)
        click.echo(json.dumps(payload, indent=2))


def show_audit(result: "Audit", out: Path | None) -> None:
    """Print an audit and where its report is, without the caveats that were just warnings.

    `out` is the run's folder, or None if it was not saved. Under --json, the summary is printed
    too.
    """
    from diverse_tf.report.brief import for_a_terminal
    from diverse_tf.report.words.findings import caveat_lines, describe, wrapped

    emit(result.summary)
    warned = click.get_current_context().meta.get(WARNED, ())
    caveats = [caveat for caveat in result.summary["caveats"] if caveat["message"] not in warned]
    run = replace(result._run, summary=result.summary | {"caveats": caveats})
    if result.summary["review"]:
        findings = f"{wrapped(caveat_lines(run.summary))}\n\n{for_a_terminal(result._run)}".strip()
    else:
        findings = describe(run)
    next_step = (
        f"Open {out / 'report.html'}."
        if out
        else "Pass --out DIR for a report, and a table of the rows."
    )
    say(f"{findings}\n\n{next_step}")
