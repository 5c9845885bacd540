"""Make candidates that retraining changes less."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.training import usual_size
from diverse_tf.steps.context import Context
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import Work
from diverse_tf.steps.strategies.strategy import Building, PlanForecast, Strategy, with_full_refits


def stability_strategy(
    context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
) -> Strategy:
    """Return the strategy that averages the forecast's refits."""
    forecast = with_full_refits(plan_forecast(), distils=options["distil"])
    return Averaging(context, options, forecast.retrainer, forecast)


@dataclass(frozen=True, eq=False)
class Averaging(Building):
    """For stability, averages the refits, or distils their average."""

    def alternatives(self, work: Work) -> Alternatives:
        """Return ensembles of the refits or, with `distil`, one student of such an ensemble.

        Stability is the churn between two builds of a candidate. Where retraining changes the rows,
        that takes *twins*: two more builds, each trained now on its own draw of the rows.
        """
        builder = self._builder(work)
        has_twins = builder.training.changes_rows
        distils = self.options["distil"]
        size = self.options["size"] or usual_size(len(builder.refits), has_twins)
        # The count is only for the progress bar. Each twin takes `size` refits and one plain fit.
        trainings = 2 * size + 2 if has_twins else 0
        if distils:
            # These are the student on offer, and one for each twin or else a second to compare.
            trainings += 3 if has_twins else 2
        shown = work.progress if trainings else False
        with progress_bar("Making two builds", trainings, shown) as advance:
            build = builder.distilled if distils else builder.averaged
            return build(size, advance)
