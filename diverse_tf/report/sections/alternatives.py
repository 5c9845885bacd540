"""Show the better models that a review has looked for."""

from typing import Any

from diverse_tf.data.tables import records
from diverse_tf.improving.goals import GOALS, STABILITY
from diverse_tf.report.plots.of_alternatives import CHARTED, against_accuracy
from diverse_tf.report.plots.svg import image_url
from diverse_tf.report.sections.section import Section
from diverse_tf.report.words.group_effects import side_effects
from diverse_tf.report.words.recommendation import (
    recommended_name,
    what_to_try,
    why_recommended,
)
from diverse_tf.report.words.record_figures import figure_name
from diverse_tf.runs.recommendation import alternatives_table, limits_of, recommendation
from diverse_tf.runs.run import Run


class AlternativesSection(Section):
    """Gives the recommendation, and all the models that were tried."""

    anchor = "better"
    title = "Other models"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not run.summary["review"]:
            return None
        goals = ("improve", *GOALS)
        table = alternatives_table(run)
        bounds = {column: limit.limit for limit, column in limits_of(run).items()}
        charts = [against_accuracy(table, name, bounds.get(name)) for name in CHARTED if len(table)]
        recommended = recommendation(run)
        is_chosen = recommended and recommended.candidate == recommended.record.chosen
        return {
            "recommended": recommended and recommended_name(recommended),
            "advice_on_models": why_recommended(run, recommended)
            if recommended
            else what_to_try(run),
            "tried": [_shown(line) for line in records(table)],
            "trade_offs": [(chart.x.label, image_url(chart)) for chart in charts if chart],
            "side_effects": side_effects(recommended.record) if recommended and is_chosen else [],
            "goals": {
                goal: "a steadier model" if goal == STABILITY else f"a lower {figure_name(goal)}"
                for goal in run.records
            },
            "skipped_goals": {step: why for step, why in run.skipped.items() if step in goals},
        }


def _shown(line: dict[str, Any]) -> dict[str, Any]:
    """Return a line of the table of alternatives, with the limits that it fails as a count."""
    return line | {"fails": len([figure for figure in line["fails"].split(", ") if figure])}
