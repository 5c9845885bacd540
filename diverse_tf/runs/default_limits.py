"""Judge a review by the default limits, which apply when its user has stated none.

Each limit is met, failed or undecided.
"""

import math
import shlex
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from diverse_tf.data.favourable import decision_spellings
from diverse_tf.errors import listing
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.runs import readings
from diverse_tf.runs.judging import ModelCount, judged
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Judgement, Limit
from diverse_tf.runs.named_figures import LARGEST_CHANGE
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.per_run import once_per_run
from diverse_tf.runs.readings import Outcome, Readings
from diverse_tf.runs.run import FORECAST, Run, other_members
from diverse_tf.runs.update import UPDATE
from diverse_tf.sets.rules import IS_RETRAINING
from diverse_tf.tasks import MultiLabel

# Each limit, with the function that measures its figure.
Measures = dict[Limit, Callable[[Run], Readings | None]]

CHURN = Limit("expected_churn", "max", 0.05)
WITHDRAWN = Limit("withdrawn", "max", 0.15)
GROUP_CHURN = Limit("worst_group.expected_churn", "max", 0.1)
DISCREPANCY = Limit("discrepancy", "max", 0.1)
RATIO = Limit("ratio.selection_rate", "min", 0.8)
# An update may change more than retraining would, but only to be clearly more accurate.
UNJUSTIFIED = Limit("update.unjustified", "max", 0)


# A prediction may move by this share of the predictions' spread. If they are normal, a move of
# that size carries 5% of them across their median, which is the limit on `CHURN`. As with
# decisions, a group and the furthest equally good model are allowed twice as much.
SHARE_OF_SPREAD = 0.15
CHANGE, GROUP_CHANGE = "expected_change", "worst_group.expected_change"
# These limits are on the equally good models, and too narrow a set cannot meet them.
OF_THE_SET = (DISCREPANCY.figure, LARGEST_CHANGE)
NO_OTHER_MODEL = (
    "No other model was found that fits the data as well, so there was nothing to compare. The "
    "report's section Method says how to let more models count."
)


@once_per_run
def default_judgements(run: Run) -> list[Judgement]:
    """Judge each default limit that applies to this kind of model.

    A limit that was not measured is undecided, and never left out.
    """
    of_retraining, of_the_set = _limits_on_stability(run)
    return [
        *_judge_retraining(run, of_retraining),
        *_judge_the_set(run, of_the_set),
        *judge_ratio(run),
        *_judge_update(run),
    ]


def prediction_spread(run: Run) -> float:
    """Return how far the model's test predictions lie from their median, on average."""
    predictions = run.rashomon_set.reference
    return float(np.abs(predictions - np.median(predictions)).mean())


def _limits_on_stability(run: Run) -> tuple[Measures, Measures]:
    """Return the limits on what a retraining changes, and on what the equally good models do."""
    task = run.rashomon_set.task
    if task.decides:
        of_retraining: Measures = {CHURN: readings.churn, WITHDRAWN: readings.withdrawn}
        # Where the top k rows are selected, the share of those that is taken back comes first.
        if task.top_share is not None:
            of_retraining = dict(reversed(of_retraining.items()))
        of_groups = GROUP_CHURN
        of_the_set: Measures = {DISCREPANCY: readings.discrepancy}
    else:
        # Two significant digits make a limit that people can read and state again.
        bound = float(f"{SHARE_OF_SPREAD * prediction_spread(run):.2g}")
        of_retraining = {Limit(CHANGE, "max", bound): readings.churn}
        of_groups = Limit(GROUP_CHANGE, "max", 2 * bound)
        of_the_set = {Limit(LARGEST_CHANGE, "max", 2 * bound): readings.furthest_change}
    if run.annotations.groups:
        of_retraining[of_groups] = readings.churn_of_groups
    return of_retraining, of_the_set


def _judge_retraining(run: Run, measures: Measures) -> list[Judgement]:
    """Judge the limits that need a forecast of retraining. Without one, all are undecided."""
    if remedy := _why_no_forecast(run):
        return [Judgement(limit, UNDECIDED, to_decide=remedy) for limit in measures]
    forecast = run.retrained
    assert forecast
    models = _more_models(run, "retrainings", len(forecast.rashomon_set))
    return [_judged(run, limit, measure(forecast), models) for limit, measure in measures.items()]


def _more_models(run: Run, option: str, number: int) -> ModelCount | None:
    """Return the option that would add models, or None with one table, whose folds have a cap."""
    return None if run.summary.get("folds") else ModelCount(option, number)


def _why_no_forecast(run: Run) -> str | None:
    """Return what would give a forecast of the model's own retraining, if the run has none."""
    if run.retrained is None:
        return f"The model could not be retrained. {run.skipped[FORECAST]}"
    facts = run.retrained.summary["forecast"]
    if facts.get("unlike"):
        return (
            "The refit function did not reproduce your model, so its own retraining was not "
            "measured. Pass the training that made it, or review a model that this function made."
        )
    # This is the share of a full training that each retraining had.
    if facts["share"] < 1:
        runs = 2 * LEAST_FULL_RUNS
        return (
            "The retrainings were shortened, so their figures may be far off. Full ones would "
            f"decide it: pass --retrainings {runs} (retrainings={runs})."
        )
    return None


def _judge_the_set(run: Run, measures: Measures) -> list[Judgement]:
    """Judge the limit on the most that any one member changes.

    It is undecided if the set has no member besides the model.
    """
    if not other_members(run.summary):
        return [Judgement(limit, UNDECIDED, to_decide=NO_OTHER_MODEL) for limit in measures]
    # This is the option that would add members, for the advice on an undecided limit.
    is_retraining = run.rashomon_set.candidates.get(IS_RETRAINING, np.array(False))
    option = "retrainings" if is_retraining.all() else "candidates"
    models = _more_models(run, option, run.summary["candidates"])
    return [_judged(run, limit, measure(run), models) for limit, measure in measures.items()]


def _judge_update(run: Run) -> list[Judgement]:
    """Judge whether the change from a previous model is justified, if the review has one."""
    if (facts := run.summary[UPDATE]) is None:
        return []
    if (is_unjustified := facts["unjustified"]) is not None:
        return [Judgement(UNJUSTIFIED, FAILED if is_unjustified else MET, float(is_unjustified))]
    remedy = facts["why_unjudged"] or (
        "The update changes more than retraining explains. To tell whether it is for the better, "
        "pass cases with true outcomes that neither model has seen: --test (test=)."
    )
    return [Judgement(UNJUSTIFIED, UNDECIDED, to_decide=remedy)]


def judge_ratio(run: Run) -> Iterator[Judgement]:
    """Yield at most one judgement on the ratio between the groups' rates of a decision.

    That is the favourable decision, if the user has named one. Otherwise each is judged, and the
    lowest ratio is reported if their statuses agree. If they do not, the limit is undecided, and
    the user is asked which decision people want. With many classes and no favourable one, nothing
    is yielded unless some decision fails or all are met.
    """
    rashomon_set = run.rashomon_set
    favourable = run.annotations.favourable
    if not (run.annotations.groups and rashomon_set.task.decides):
        return
    if isinstance(rashomon_set.task, MultiLabel):
        yield from _judge_ratio_by_label(run)
        return
    reference_decisions = rashomon_set.reference_decisions
    decisions = np.unique(reference_decisions) if favourable is None else [favourable]
    gets_decision = {
        Outcome(repr(decision_name(run, decision)), int(decision)): reference_decisions == decision
        for decision in decisions
    }
    judgements = _ratios(run, gets_decision)
    statuses = {judgement.status for judgement in judgements}
    if run.positive is None and FAILED not in statuses and statuses != {MET}:
        return  # of many classes, none need be one that people want; the verdict says so
    if statuses == {FAILED} and len(judgements) > 1:
        detail = f"{judgements[0].detail} It fails for every decision. {_WHO_IS_HARMED}"
        yield judgements[0]._replace(detail=detail)
        return
    if len(statuses) == 1:
        yield judgements[0]
        return
    shown = [
        judgements[0],
        next(judgement for judgement in judgements if judgement.status != judgements[0].status),
    ]
    first, *others = names = decision_spellings(rashomon_set.task, run.annotations.classes)
    yield Judgement(
        RATIO,
        UNDECIDED,
        shown[0].value,
        shown[0].interval,
        " ".join(judgement.detail for judgement in shown),
        "The answer depends on which decision people want. Name it with --favourable "
        f"(favourable=): {shlex.quote(first)} or {shlex.quote(others[0])}."
        if len(names) == 2
        else "The answer depends on which decision people want. Name one of "
        f"{listing(names)} with --favourable (favourable=). If none is, state your own limits.",
        any(judgement.is_private for judgement in shown),
    )


def _judge_ratio_by_label(run: Run) -> Iterator[Judgement]:
    """Judge each label as a decision of its own, which people may want or may not.

    Both having a label and lacking it are judged, and at most one judgement is yielded. The limit
    fails if both fail for some label, is undecided if just one does, and is met if all are met.
    """
    decided = run.rashomon_set.reference_decisions.astype(bool)
    by_label = []
    for name, has_label in zip(run.by_label["name"], decided.T, strict=True):
        if has_label.any() and not has_label.all():
            decisions = {Outcome(repr(name)): has_label, Outcome(f"no {name!r}"): ~has_label}
            by_label.append(_ratios(run, decisions, decided.shape[1]))
    by_label.sort(key=lambda judgements: _by_value(judgements[0]))
    failures = [
        sum(judgement.status == FAILED for judgement in judgements) for judgements in by_label
    ]
    if 2 in failures:
        yield by_label[failures.index(2)][0]
    elif 1 in failures:
        failed = next(
            judgement for judgement in by_label[failures.index(1)] if judgement.status == FAILED
        )
        remedy = "The answer depends on whether people want that label. Review its model alone."
        yield failed._replace(status=UNDECIDED, to_decide=remedy)
    elif by_label and all(
        judgement.status == MET for judgements in by_label for judgement in judgements
    ):
        yield by_label[0][0]


def _ratios(run: Run, decisions: Mapping[Outcome, np.ndarray], labels: int = 1) -> list[Judgement]:
    """Judge the ratio for each of these named decisions. The lowest comes first.

    `decisions` says which test rows get each. `labels` is the number of labels of a
    multi-label task, for which the intervals are corrected.
    """
    measured = (
        readings.ratios(run, gets_decision, outcome, labels)
        for outcome, gets_decision in decisions.items()
    )
    return sorted((_judged(run, RATIO, ratios, None) for ratios in measured), key=_by_value)


def _by_value(judgement: Judgement) -> float:
    return math.inf if judgement.value is None else judgement.value


def _judged(
    run: Run, limit: Limit, measured: Readings | None, models: ModelCount | None
) -> Judgement:
    """Judge one limit by its intervals. `measured` is None if there was nothing to measure."""
    if measured is None:
        return Judgement(limit, UNDECIDED, to_decide=_NOTHING_TO_MEASURE[limit])
    return judged(limit, measured, run.summary["rows"]["test"], models)


_WHO_IS_HARMED = (
    "To see who is worse off, name the one that people want: --favourable (favourable=)."
)
_NOTHING_TO_MEASURE = {
    WITHDRAWN: "It needs test rows that get another decision than the commonest.",
    RATIO: "It needs test rows of two groups, some of which get the decision.",
}
