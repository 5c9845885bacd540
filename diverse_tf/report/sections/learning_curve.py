"""Show whether more training rows would lower the churn."""

from typing import Any

from diverse_tf.report.plots.registry import chart_of
from diverse_tf.report.plots.svg import image_url
from diverse_tf.report.sections.section import Section
from diverse_tf.report.words.learning_curve import more_data
from diverse_tf.runs.run import LEARNING_CURVE, Run


class LearningCurveSection(Section):
    """Gives the extrapolated churn in a sentence, and the learning curve behind it."""

    anchor = "more_data"
    title = "More training data"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not run.learning_curve:
            return None
        [sentence] = more_data(run)
        return {
            "sentence": sentence,
            "url": image_url(chart_of(run, LEARNING_CURVE)),
            "forecast_rows": run.learning_curve["measured"][-1]["rows"],
        }
