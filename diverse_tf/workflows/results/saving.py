"""Write a run's folder and its report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.improving.record import Record
from diverse_tf.report.brief import markdown
from diverse_tf.report.improvement_page import improvement_page
from diverse_tf.report.page import page
from diverse_tf.runs.folder import (
    ALTERNATIVES,
    BRIEF,
    RANKING_FIGURE,
    REPORT,
    RunClaim,
    write_sensitivity,
    write_summary,
)
from diverse_tf.runs.recommendation import alternatives_table
from diverse_tf.runs.record import PAGE, RecordClaim, write_record
from diverse_tf.runs.record import TABLES as RECORD_TABLES
from diverse_tf.runs.run import OWN_ROWS, TABLES, Run
from diverse_tf.runs.swaps import swapped_rows
from diverse_tf.runs.update import BY_GROUP_FILE, SWAPS_FILE, update_of
from diverse_tf.steps.alternatives import AlternativesStep, BetterModel
from diverse_tf.steps.measured import SetStep
from diverse_tf.steps.registry import finding_steps
from diverse_tf.workflows.conclusion import Result


def write_result(
    folder: Path, result: Result, sensitivity: pd.DataFrame | None = None, is_a_part: bool = False
) -> None:
    """Write a result into a folder that has been claimed, and then its files for people.

    A set of models that `is_a_part` of a larger result gets none, since that one shows its figures.
    """
    stored: Run | Record
    if isinstance(result, BetterModel):
        stored = result.record
        AlternativesStep.save(result, folder)
    else:
        stored = result.run
        for name, finding in stored.findings.items():
            finding_steps()[name].save(finding, folder)
        SetStep.save(result, folder)
        if is_a_part:
            return
    for name, write in _for_people(stored, sensitivity).items():
        write(folder / name)


def rewrite_summary(folder: Path, result: Result) -> None:
    """Write the summary again, once it has the time that all the writing took."""
    if isinstance(result, BetterModel):
        write_record(folder, result.record)
    else:
        write_summary(folder, result.run)


def save(
    folder: Path, result: Result, sensitivity: pd.DataFrame | None = None, is_a_part: bool = False
) -> None:
    """Claim a folder, and write a result and its steps to it.

    A folder that holds this result already gains only the sensitivity, and any deleted files for
    people.
    """
    if isinstance(result, BetterModel):
        with RecordClaim(folder, result.record.provenance).acquired() as is_finished:
            if is_finished:
                restore_missing(folder, result.record, None)
            else:
                write_result(folder, result)
        return
    run = result.run
    files = [file for name in run.findings for file in finding_steps()[name].files]
    with RunClaim(folder, run.provenance, other_files=files).acquired() as is_finished:
        if sensitivity is not None:
            write_sensitivity(folder, sensitivity)
        if not is_finished:
            for name, step in result.steps.items():
                save(folder / name, step, is_a_part=True)
            write_result(folder, result, sensitivity, is_a_part)
            return
        if sensitivity is not None:
            write_report(folder / REPORT, run, sensitivity)
        restore_missing(folder, run, sensitivity)


def restore_missing(folder: Path, run: Run | Record, sensitivity: pd.DataFrame | None) -> None:
    """Write again the files for people that were deleted. Those that are there may be edited."""
    files = {folder / name: write for name, write in _for_people(run, sensitivity).items()}
    for goal, record in run.records.items() if isinstance(run, Run) else ():
        files |= {folder / goal / name: write for name, write in _of_a_record(record).items()}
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
    if run.has_caveat(OWN_ROWS):  # its totals would mislead, and its rows are on the main page
        return {}

    def table(path: Path) -> None:
        if len(lines := getattr(run, path.stem)):
            write_table(path, lines)

    def alternatives(path: Path) -> None:
        if run.records:
            write_table(path, alternatives_table(run))

    def update_by_group(path: Path) -> None:
        if update := update_of(run):
            write_table(path, update.groups)

    def swaps(path: Path) -> None:
        if update_of(run):
            write_table(path, swapped_rows(run))

    def figure(path: Path) -> None:
        if run.ranking:
            # seaborn takes a second to import, which a run without a ranking is spared.
            from diverse_tf.report import figures, ranking_figures

            figures.save_figure(ranking_figures.audit_ranking(run.ranking), path)

    report = partial(write_report, run=run, sensitivity=sensitivity)
    return {f"{name}.csv": table for name in TABLES} | {
        ALTERNATIVES: alternatives,
        BY_GROUP_FILE: update_by_group,
        SWAPS_FILE: swaps,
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
