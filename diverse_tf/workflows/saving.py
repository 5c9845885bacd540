"""Writing a run's folder and its report."""

from pathlib import Path

import pandas as pd

from diverse_tf.data.atomic import writing
from diverse_tf.data.tables import write_table
from diverse_tf.report.page import page
from diverse_tf.runs.folder import RANKING_FIGURE, REPORT, write_run, write_sensitivity
from diverse_tf.runs.identity import claiming
from diverse_tf.runs.run import TABLES, Run
from diverse_tf.sets.members import Members


def save(folder: Path, run: Run, members: Members, sensitivity: pd.DataFrame | None) -> None:
    """A folder that holds this run already gains only the sensitivity."""
    with claiming(folder, run.provenance) as finished:
        if sensitivity is not None:
            write_sensitivity(folder, sensitivity)
        if not finished:
            finish(folder, run, members, sensitivity)
        elif sensitivity is not None:
            write_report(folder / REPORT, run, sensitivity)


def finish(folder: Path, run: Run, members: Members, sensitivity: pd.DataFrame | None) -> None:
    """The models, the files for people, and then those that reloading needs."""
    members.save(folder)
    for name in TABLES:
        if len(table := getattr(run, name)):
            write_table(folder / f"{name}.csv", table)
    if run.ranking:
        # seaborn takes a second to import, which a run without a ranking is spared.
        from diverse_tf.report import figures, ranking_figures

        figures.save_figure(ranking_figures.audit_ranking(run.ranking), folder / RANKING_FIGURE)
    write_report(folder / REPORT, run, sensitivity)
    write_run(folder, run)


def write_report(path: Path, run: Run, sensitivity: pd.DataFrame | None) -> None:
    text = page(run, sensitivity)
    with writing(path) as file:
        file.write_text(text, encoding="utf-8")
