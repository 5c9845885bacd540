"""Show the better models that a review has looked for."""

from typing import Any

from diverse_tf.improving.goals import GOALS
from diverse_tf.report.improvement_page import record_values
from diverse_tf.report.sections.section import Section
from diverse_tf.runs.run import Run


class AlternativesSection(Section):
    """Gives each goal's finding, or why it was skipped."""

    anchor = "better"
    title = "Better models"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not run.summary["review"]:
            return None
        goals = ("improve", *GOALS)
        return {
            "better": {goal: record_values(record) for goal, record in run.records.items()},
            "skipped_goals": {step: why for step, why in run.skipped.items() if step in goals},
        }
