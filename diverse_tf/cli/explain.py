"""Define `diverse explain`, which gives the reasons for one decision or for a file of them."""

from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.inputs import audit_in, taken_reading
from diverse_tf.cli.options import (
    PATH,
    new_rows_options,
)
from diverse_tf.cli.output import emit, say
from diverse_tf.cli.stored import loaded_run, table_file_for
from diverse_tf.cli.values import limits_of
from diverse_tf.errors import DiverseError


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", type=PATH, required=False)
@click.option("--id", "given", metavar="ID", help="One row, by the run's --id column.")
@click.option("--row", type=int, help="Or by its number, from 0.")
@click.option(
    "--changeable",
    metavar="A,B:up,C:0..50",
    help="The columns that a change may move, each with any direction, bounds or categories (X|Y).",
)
@click.option("--flip/--no-flip", default=True, help="For a test row: run the models.")
@click.option("--out", "saved", type=PATH, metavar="FILE", help="[default: DATA-reasons.csv]")
@new_rows_options
def explain(
    run: Path,
    data: Path | None,
    given: str | None,
    row: int | None,
    changeable: str | None,
    flip: bool,
    saved: Path | None,
    overwrite: bool,
    progress: bool | None,
    **options: Any,
) -> None:
    """Explain a decision: how sure it is, its reasons, and a change that survives retraining.

    The row is one of DATA, or else a test row of RUN. DATA without --id or --row gives a table
    with a line for each of its rows.
    """
    from diverse_tf.data.readers.npz import read_rows
    from diverse_tf.data.readers.table_files import read_table
    from diverse_tf.data.tables import write_table

    reading = taken_reading(options)
    limits = None if changeable is None else limits_of(changeable)
    is_whole_file = data is not None and given is None and row is None
    if data and is_whole_file:
        saved = table_file_for(data, "reasons", saved, overwrite)
    elif saved:
        raise DiverseError("--out is for the table of a whole file. Leave out --id and --row.")
    is_array = data and data.suffix.lower() in (".npy", ".npz")
    rows = data and (read_rows(data) if is_array else read_table(data, reading))
    # Load the user's Python files only if the models have to run.
    result = loaded_run(run, **options) if flip or data or limits else audit_in(run)
    if saved:
        table = result.explain_all(rows, changeable=limits, progress=progress)
        write_table(saved, table)
        emit(table)
        say(f"Saved the reasons for {len(table):,} rows as {saved}.")
        return
    explanation = result.explain(given, row=row, case=rows, changeable=limits, flip=flip)
    emit(explanation.data)
    say(str(explanation))
