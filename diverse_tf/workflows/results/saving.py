"""Write a run's folder and its report."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError, UnsavableError, warn
from diverse_tf.improving.record import Record
from diverse_tf.models.members import Members
from diverse_tf.models.registry import adapter_named
from diverse_tf.report.brief import markdown
from diverse_tf.report.improvement_page import improvement_page
from diverse_tf.report.page import page
from diverse_tf.runs.folder import (
    BRIEF,
    RANKING_FIGURE,
    REPORT,
    RunClaim,
    write_run,
    write_sensitivity,
)
from diverse_tf.runs.record import PAGE, write_record
from diverse_tf.runs.record import TABLES as RECORD_TABLES
from diverse_tf.runs.run import TABLES, Run


def save(
    folder: Path,
    run: Run,
    members: Members,
    sensitivity: pd.DataFrame | None,
    steps: Mapping[str, Any],
) -> None:
    """Write a run and its steps to `folder`.

    A folder that holds this run already gains only the sensitivity, and any deleted files for
    people.
    """
    with RunClaim(folder, run.provenance).held() as finished:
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
    """Write the models, the files for people, and then the files that reloading needs."""
    members.save(folder)
    for name, write in _for_people(run, sensitivity).items():
        write(folder / name)
    write_run(folder, run, stop_the_clock)


def write_improvement(
    folder: Path, record: Record, model: Any, stop_the_clock: Callable[[], None] = lambda: None
) -> None:
    """Write an improvement's record and model, or only the record if the model is unsavable.

    The JSON comes first, since it marks the other files as this record's, and again at the end. The
    model appears last.
    """
    try:
        _write_improvement(folder, record, model, stop_the_clock)
    except UnsavableError as error:
        warn(f"{error} Only the record is saved, so keep the result's `model` yourself.")
        record.provenance["members"]["suffix"] = ""
        _write_improvement(folder, record, model, stop_the_clock)


def _write_improvement(
    folder: Path, record: Record, model: Any, stop_the_clock: Callable[[], None]
) -> None:
    has_file = model is not None and record.model_file
    with writing(folder / record.model_file) if has_file else nullcontext() as path:
        files = {}
        if path:
            adapter_named(record.provenance["members"]["kind"]).save(model, path)
            files[record.model_file] = hashlib.sha256(path.read_bytes()).hexdigest()
        record = replace(record, provenance=record.provenance | {"file_sha256": files})
        write_record(folder, record)
        for name, write in _for_people(record, None).items():
            write(folder / name)
        stop_the_clock()
        write_record(folder, record)


def restore_missing(folder: Path, run: Run | Record, sensitivity: pd.DataFrame | None) -> None:
    """Write again the files for people that were deleted. Those that are there may be edited."""
    files = {folder / name: write for name, write in _for_people(run, sensitivity).items()}
    for step, step_run in run.steps.items() if isinstance(run, Run) else ():
        files |= {
            folder / step / name: write for name, write in _for_people(step_run, None).items()
        }
    for path, write in files.items():
        if not path.exists():
            try:
                write(path)
            except DiverseError as error:  # an archive may be read-only
                warn(str(error))
                return


def _of_a_record(record: Record) -> dict[str, Callable[[Path], None]]:
    def html(path: Path) -> None:
        _write_text(path, improvement_page(record))

    tables = {
        f"{name}.csv": partial(write_table, table=getattr(record, name)) for name in RECORD_TABLES
    }
    return {**tables, PAGE: html}


def _for_people(
    run: Run | Record, sensitivity: pd.DataFrame | None
) -> dict[str, Callable[[Path], None]]:
    """Return a writer for each file that is meant for people, by file name."""
    if isinstance(run, Record):
        return _of_a_record(run)

    def table(path: Path) -> None:
        if len(lines := getattr(run, path.stem)):
            write_table(path, lines)

    def figure(path: Path) -> None:
        if run.ranking:
            # seaborn takes a second to import, which a run without a ranking is spared.
            from diverse_tf.report import figures, ranking_figures

            figures.save_figure(ranking_figures.audit_ranking(run.ranking), path)

    report = partial(write_report, run=run, sensitivity=sensitivity)
    return {f"{name}.csv": table for name in TABLES} | {
        RANKING_FIGURE: figure,
        REPORT: report,
        BRIEF: lambda path: _write_text(path, markdown(run)),
    }


def write_report(
    path: Path, run: Run, sensitivity: pd.DataFrame | None, with_rows: bool = True
) -> None:
    """Write the run's report as one HTML file."""
    _write_text(path, page(run, sensitivity, with_rows))


def _write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write_text(text, encoding="utf-8")
