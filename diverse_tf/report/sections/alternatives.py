"""Show the better models that a review has looked for."""

from typing import Any

from diverse_tf.data.tables import records
from diverse_tf.improving.goals import GOALS
from diverse_tf.report.improvement_page import record_values
from diverse_tf.report.plots.of_alternatives import CHARTED, against_accuracy
from diverse_tf.report.plots.svg import image_url
from diverse_tf.report.sections.section import Section
from diverse_tf.report.words.recommendation import (
    limit_name,
    recommended_name,
    what_to_try,
    why_recommended,
)
from diverse_tf.runs.recommendation import alternatives_table, limits_of, recommendation
from diverse_tf.runs.run import Run


class AlternativesSection(Section):
    """Gives the recommendation and all the models that were tried, and then each goal's finding."""

    anchor = "better"
    title = "Better models"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not run.summary["review"]:
            return None
        goals = ("improve", *GOALS)
        table = alternatives_table(run)
        bounds = {column: limit.limit for limit, column in limits_of(run).items()}
        charts = [against_accuracy(table, name, bounds.get(name)) for name in CHARTED if len(table)]
        recommended = recommendation(run)
        return {
            "recommended": recommended and recommended_name(recommended),
            "advice_on_models": why_recommended(run, recommended)
            if recommended
            else what_to_try(run),
            "tried": [_shown(line) for line in records(table)],
            "trade_offs": [(chart.x.label, image_url(chart)) for chart in charts if chart],
            "better": {goal: record_values(record) for goal, record in run.records.items()},
            "skipped_goals": {step: why for step, why in run.skipped.items() if step in goals},
        }


def _shown(line: dict[str, Any]) -> dict[str, Any]:
    """Return a line of the table of alternatives, with the limits that it fails in words."""
    failed = [limit_name(figure) for figure in line["fails"].split(", ") if figure]
    return line | {"fails": ", ".join(failed)}
