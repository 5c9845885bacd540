"""Show the exact Rashomon set of a linear model."""

import math
from typing import Any

from diverse_tf.report.sections.section import Section
from diverse_tf.report.words.exact import describe_bracket, describe_exact
from diverse_tf.runs.run import EXACT, Run

_COEFFICIENTS = 40


class ExactSection(Section):
    """Gives a review's upper end, what has no bound, and each coefficient's range."""

    anchor = "exact"
    title = "Every setting"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not run.summary.get(EXACT):
            return None
        # A term may name a category that only a few rows have.
        shown = run.coefficients.head(_COEFFICIENTS if with_rows else 0)
        return {
            "paragraphs": [*describe_bracket(run), *describe_exact(run)],
            "coefficients": shown.to_dict("records"),
            "infinity": math.inf,
            "coefficient_count": len(run.coefficients),
        }
