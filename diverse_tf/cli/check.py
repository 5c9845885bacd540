"""Define `diverse check`, which holds the figures of a stored run to limits."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import diverse_tf as dv
from diverse_tf.cli.options import PATH
from diverse_tf.cli.output import emit, json_option, say
from diverse_tf.cli.values import listed, mapping, number_or_share
from diverse_tf.errors import DiverseError


@contextmanager
def _exiting_with_2() -> Iterator[None]:
    """Exit with 2 on an unexpected error, since CI would read Python's 1 as a failed limit."""
    try:
        yield
    except (DiverseError, click.ClickException, click.exceptions.Exit):
        raise
    except Exception:
        traceback.print_exc()
        click.get_current_context().exit(2)


@click.command()
@click.argument("run", type=PATH)
@click.option("--max", "most", multiple=True, metavar="FIGURE=LIMIT", help="At most. Repeat.")
@click.option("--min", "least", multiple=True, metavar="FIGURE=LIMIT", help="At least. Repeat.")
@click.option("--baseline", type=PATH, metavar="RUN", help="Put the limits on the rise since it.")
@click.option(
    "--allow", multiple=True, metavar="CODE", help="Accept a caveat, or a setting that differs."
)
@click.option("--junit", type=PATH, metavar="FILE.xml", help="Also write the result as JUnit XML.")
@json_option
@_exiting_with_2()
def check(
    run: Path,
    most: Sequence[str],
    least: Sequence[str],
    baseline: Path | None,
    allow: Sequence[str],
    junit: Path | None,
) -> None:
    """Hold the figures of RUN to limits. Exits with 0 if all hold, 1 if not, and 2 on an error.

    Without a limit, a review is held to those on its page. One that is undecided does not hold.

    A FIGURE is a key of summary.json, such as ambiguity or reference_accuracy.test; a column of
    groups.csv, as in worst_group.ambiguity; a measure of gaps.csv, as in gap.selection_rate; or
    ratio.selection_rate. In the folder of a better model it is a figure of table.csv, such as
    selection_gap or accuracy.change, or that ratio.
    """
    from diverse_tf.data.tables import records

    if junit and junit.suffix.lower() != ".xml":
        raise DiverseError(f"--junit must name an .xml file, not {junit}.")
    result = dv.load(run)
    if not isinstance(result, dv.Audit | dv.Improvement):
        raise DiverseError(f"{run} holds a sweep, and this command needs a run or a better model.")
    if baseline and isinstance(result, dv.Improvement):
        raise DiverseError("A better model has yours as its baseline: limit accuracy.change, say.")
    baseline_option: dict[str, Any] = {"baseline": baseline} if baseline else {}
    checks = result.check(
        max=mapping(",".join(most), "--max", None, number_or_share),
        min=mapping(",".join(least), "--min", None, number_or_share),
        allow=listed(",".join(allow)),
        **baseline_option,
    )
    if junit:
        checks.junit(junit)
    emit({"passed": checks.passed, "checks": records(checks.table)})
    say(str(checks))
    click.get_current_context().exit(0 if checks.passed else 1)
