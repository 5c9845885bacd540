"""Choose what stands for the validation rows where the user has none, and run a verb on that."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.models.retrainer import UnusableRefitsError
from diverse_tf.runs.folder import PROVENANCE, read_provenance
from diverse_tf.runs.run import FORECAST
from diverse_tf.steps.context import Context
from diverse_tf.steps.later_rows import HasUnseenRowsError, NoCrossValidationError
from diverse_tf.workflows import one_table, plans, review
from diverse_tf.workflows.runner import Plan
from diverse_tf.workflows.update import with_update

PlanOf = Callable[[Context, Mapping[str, Any]], Plan]
# Plans a verb, runs it and returns its result.
RunPlan = Callable[[PlanOf, Context, Mapping[str, Any]], Any]


class Verb(NamedTuple):
    """Holds a verb's plan for validation rows, and its plan for cross-validation in their place.

    `needs_refits` tells whether it would fail without refits on validation rows too.
    """

    with_val: PlanOf
    cross_validated: PlanOf
    needs_refits: bool = True


REVIEW = Verb(
    with_update(review.review_plan), with_update(one_table.review_plan), needs_refits=False
)
FORECASTING = Verb(plans.forecast_plan, one_table.forecast_plan)
IMPROVING = Verb(plans.improve_plan, one_table.improve_plan)


def run_verb(verb: Verb, run: RunPlan, context: Context, options: Mapping[str, Any]) -> Any:
    """Run the verb on the user's validation rows, or else on the best that can stand for them.

    That is the rows which a network's `validation_split` kept out of its training, or else
    cross-validation. The last resort is a tenth of train, with a caveat that says why.
    """
    data = context.user_data
    if data.is_one_table:
        return run(verb.cross_validated, context, options)
    if not data.lacks_val:
        return run(verb.with_val, context, options)

    def cross_validated(context: Context, options: Mapping[str, Any]) -> Plan:
        plan = verb.cross_validated(context, options)
        _check_folder(options)
        return plan

    try:
        return run(cross_validated, context, options)
    except HasUnseenRowsError as cause:
        count = len(data.splits["train"])
        # Keras rounds the number of rows that it trains on down.
        context = context.with_unseen_rows(np.arange(int(count * (1 - cause.share)), count))
        options = {**options, "validation_split": cause.share}
    except NoCrossValidationError as cause:
        context = context.with_drawn_val(str(cause))
    except UnusableRefitsError as cause:
        if verb.needs_refits or options["refit"] is not None:
            raise
        context = context.with_drawn_val(str(cause))
    return run(verb.with_val, context, options)


def _check_folder(options: Mapping[str, Any]) -> None:
    """Keep to the last resort if the folder holds a run that took it, so that the call resumes."""
    if (folder := plans.folder_of(options)) is None:
        return
    for path in (folder, folder / FORECAST):
        if (path / PROVENANCE).is_file() and "folds" not in read_provenance(path)[0]["settings"]:
            raise NoCrossValidationError(f"The run in {folder} was begun without it.")
