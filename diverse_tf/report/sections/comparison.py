"""Show which way the decisions change, in a comparison of two models."""

from functools import partial
from typing import Any

from diverse_tf.data.tables import records
from diverse_tf.report.sections.groups import MOST_GROUPS, shown_groups
from diverse_tf.report.sections.section import Section
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run

_TRANSITIONS = 10


class ChangesSection(Section):
    """Counts the changed decisions, overall and by group."""

    anchor = "changes"
    title = "Which way"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        """Return the largest groups' changes, and the counts of rows by old and new decision.

        Only a comparison of two versions has this section.
        """
        if not (facts := run.summary["changes"]):
            return None
        table = shown_groups(run.changes, with_rows)
        if table.empty:
            return None
        largest = table.sort_values("rows", ascending=False).groupby("grouping").head(MOST_GROUPS)
        name = partial(decision_name, run)
        transitions = [
            (name(change["from_class"]), name(change["to_class"]), change["rows"])
            for change in facts["transitions"][:_TRANSITIONS]
        ]
        return {"changes": records(largest.sort_index()), "transitions": transitions}
