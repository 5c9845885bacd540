"""Writing a run's folder and its report."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.models.members import Members
from diverse_tf.report.improvement_page import improvement_page
from diverse_tf.report.page import page
from diverse_tf.runs.claim import claiming
from diverse_tf.runs.folder import RANKING_FIGURE, REPORT, write_run, write_sensitivity
from diverse_tf.runs.record import PAGE, Record
from diverse_tf.runs.record import TABLES as RECORD_TABLES
from diverse_tf.runs.run import TABLES, Run


def save(
    folder: Path,
    run: Run,
    members: Members,
    sensitivity: pd.DataFrame | None,
    steps: Mapping[str, Any],
) -> None:
    """A folder that holds this run already gains only the sensitivity."""
    with claiming(folder, run.provenance) as finished:
        if sensitivity is not None:
            write_sensitivity(folder, sensitivity)
        if not finished:
            for name, step in steps.items():
                step.save(folder / name)
            finish(folder, run, members, sensitivity)
            return
        if sensitivity is not None:
            write_report(folder / REPORT, run, sensitivity)
        restore_missing(folder, run, sensitivity)


def finish(
    folder: Path,
    run: Run,
    members: Members,
    sensitivity: pd.DataFrame | None,
    stop_the_clock: Callable[[], None] = lambda: None,
) -> None:
    """The models, the files for people, and then those that reloading needs."""
    members.save(folder)
    for name, write in _for_people(run, sensitivity).items():
        write(folder / name)
    write_run(folder, run, stop_the_clock)


def restore_missing(folder: Path, run: Run, sensitivity: pd.DataFrame | None) -> None:
    """Write again the files for people that were deleted. Those that are there may be edited."""
    files = {folder / name: write for name, write in _for_people(run, sensitivity).items()}
    for step, own in run.steps.items():
        writers = _for_people(own, None) if isinstance(own, Run) else record_for_people(own)
        files |= {folder / step / name: write for name, write in writers.items()}
    for path, write in files.items():
        if not path.exists():
            try:
                write(path)
            except DiverseError as error:  # an archive may be read-only
                warn(str(error))
                return


def record_for_people(record: Record) -> dict[str, Callable[[Path], None]]:
    def html(path: Path) -> None:
        _write_text(path, improvement_page(record))

    tables = {f"{k}.csv": partial(write_table, table=getattr(record, k)) for k in RECORD_TABLES}
    return {**tables, PAGE: html}


def _for_people(run: Run, sensitivity: pd.DataFrame | None) -> dict[str, Callable[[Path], None]]:
    def table(path: Path) -> None:
        if len(lines := getattr(run, path.stem)):
            write_table(path, lines)

    def figure(path: Path) -> None:
        if run.ranking:
            # seaborn takes a second to import, which a run without a ranking is spared.
            from diverse_tf.report import figures, ranking_figures

            figures.save_figure(ranking_figures.audit_ranking(run.ranking), path)

    report = partial(write_report, run=run, sensitivity=sensitivity)
    return {f"{name}.csv": table for name in TABLES} | {RANKING_FIGURE: figure, REPORT: report}


def write_report(
    path: Path, run: Run, sensitivity: pd.DataFrame | None, with_rows: bool = True
) -> None:
    _write_text(path, page(run, sensitivity, with_rows))


def _write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write_text(text, encoding="utf-8")
