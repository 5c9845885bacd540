"""Judge a review by the default limits, which apply when its user has stated none.

Each limit is met, failed or undecided.
"""

import math
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.analysis.groups import LEAST_SHARE
from diverse_tf.data.favourable import decision_spellings
from diverse_tf.errors import listing
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.runs import readings
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Limit
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.readings import Readings
from diverse_tf.runs.run import FORECAST, Run, other_members
from diverse_tf.sets.rules import IS_RETRAINING
from diverse_tf.tasks import MultiLabel

CHURN = Limit("expected_churn", "max", 0.05)
WITHDRAWN = Limit("withdrawn", "max", 0.15)
GROUP_CHURN = Limit("worst_group.expected_churn", "max", 0.1)
DISCREPANCY = Limit("discrepancy", "max", 0.1)
RATIO = Limit("ratio.selection_rate", "min", 0.8)

_MAX_GROWTH = 60  # of the rows or the models, beyond which asking for more is no real advice
_MAX_MODELS = 1000
# An interval this much narrower than the distance clears the limit 4 times in 5.
_POWER_FACTOR = 1.43
# If the rows' or the models' margin is under this share of the distance to the limit, it is enough
# to shrink the other one.
_MINOR_SHARE = 0.7


class Judgement(NamedTuple):
    """A judgement holds a limit and what the review shows about it.

    Attributes:
        detail: sentences on whom the value is about.
        to_decide: for an undecided limit, what would decide it.
        is_private: whether the `detail` tells of a group that a shared page may not name.
    """

    limit: Limit
    status: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    detail: str = ""
    to_decide: str = ""
    is_private: bool = False


class _ModelCount(NamedTuple):
    """The number of models behind an interval is set by a command-line option."""

    option: str
    number: int


def default_judgements(run: Run) -> list[Judgement]:
    """Judge each default limit that applies to this kind of model.

    A limit that was not measured is undecided, and never left out.
    """
    if not run.rashomon_set.task.decides:
        return []
    return [*_judge_retraining(run), _judge_discrepancy(run), *_judge_ratio(run)]


def _judge_retraining(run: Run) -> list[Judgement]:
    """Judge the limits that need a forecast of retraining. Without one, all are undecided.

    They are on the share of decisions that a retraining changes, overall and in any groups, and on
    the share of a rarer decision that it takes back.
    """
    limits = [CHURN, WITHDRAWN]
    # Where the top k rows are selected, the share of those that is taken back comes first.
    if run.rashomon_set.task.top_share is not None:
        limits.reverse()
    if run.annotations.groups:
        limits.append(GROUP_CHURN)
    if remedy := _why_no_forecast(run):
        return [Judgement(limit, UNDECIDED, to_decide=remedy) for limit in limits]
    forecast = run.retrained
    assert forecast
    models = _more_models(run, "retrainings", len(forecast.rashomon_set))
    measures = {
        CHURN: readings.churn,
        WITHDRAWN: readings.withdrawn,
        GROUP_CHURN: readings.churn_of_groups,
    }
    return [_judged(run, limit, measures[limit](forecast), models) for limit in limits]


def _more_models(run: Run, option: str, number: int) -> _ModelCount | None:
    """Return the option that would add models, or None with one table, whose folds have a cap."""
    return None if run.summary.get("folds") else _ModelCount(option, number)


def _why_no_forecast(run: Run) -> str | None:
    """Return what would give a forecast of the model's own retraining, if the run has none."""
    if run.retrained is None:
        return f"A forecast of retraining would decide it, but was skipped. {run.skipped[FORECAST]}"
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
            "The retrainings were shortened, so their churn may be far off. Full ones would decide "
            f"it: pass --retrainings {runs} (retrainings={runs})."
        )
    return None


def _judge_discrepancy(run: Run) -> Judgement:
    """Judge the limit on the discrepancy: the most decisions that any one member changes.

    It is undecided if the set has no member besides the model.
    """
    if not other_members(run.summary):
        remedy = f"It needs another equally good model. {run.summary['message']}"
        return Judgement(DISCREPANCY, UNDECIDED, to_decide=remedy)
    # This is the option that would add members, for the advice on an undecided limit.
    is_retraining = run.rashomon_set.candidates.get(IS_RETRAINING, np.array(False))
    option = "retrainings" if is_retraining.all() else "candidates"
    models = _more_models(run, option, run.summary["candidates"])
    return _judged(run, DISCREPANCY, readings.discrepancy(run), models)


def _judge_ratio(run: Run) -> Iterator[Judgement]:
    """Yield at most one judgement on the ratio between the groups' rates of a decision.

    That is the favourable decision, if the user has named one. Otherwise each is judged, and the
    lowest ratio is reported if their statuses agree. If they do not, the limit is undecided, and
    the user is asked which decision people want. With many classes and no favourable one, nothing
    is yielded unless some decision fails or all are met.
    """
    rashomon_set = run.rashomon_set
    favourable = run.annotations.favourable
    if not run.annotations.groups:
        return
    if isinstance(rashomon_set.task, MultiLabel):
        yield from _judge_ratio_by_label(run)
        return
    reference_decisions = rashomon_set.reference_decisions
    decisions = np.unique(reference_decisions) if favourable is None else [favourable]
    gets_decision = {
        repr(decision_name(run, decision)): reference_decisions == decision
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
            decisions = {repr(name): has_label, f"no {name!r}": ~has_label}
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


def _ratios(run: Run, decisions: Mapping[str, np.ndarray], labels: int = 1) -> list[Judgement]:
    """Judge the ratio for each of these named decisions. The lowest comes first.

    `decisions` says, by name, which test rows get each. `labels` is the number of labels of a
    multi-label task, for which the intervals are corrected.
    """
    measured = (
        readings.ratios(run, gets_decision, name, labels)
        for name, gets_decision in decisions.items()
    )
    return sorted((_judged(run, RATIO, ratios, None) for ratios in measured), key=_by_value)


def _by_value(judgement: Judgement) -> float:
    return math.inf if judgement.value is None else judgement.value


def _judged(
    run: Run, limit: Limit, measured: Readings | None, models: _ModelCount | None
) -> Judgement:
    """Judge one limit by the intervals in `measured`.

    It fails if any line is beyond the limit with its whole interval. It is met if every line that
    must meet it does so with its whole interval.

    A line is a group, a pair of groups or a decision. `measured` is None if there was nothing to
    measure. `models` is the option that sets how many models are behind the intervals, if any are,
    for the advice on an undecided limit.
    """
    if measured is None:
        return Judgement(limit, UNDECIDED, to_decide=_NOTHING_TO_MEASURE[limit])
    table = _as_excess(measured.table, limit)
    failing = table[table["least"] > 0]
    counted = table[table["must_meet"]]
    if not len(failing) and not len(counted):
        return Judgement(limit, UNDECIDED, to_decide=_NO_LARGE_GROUP)
    if len(failing):
        status = FAILED
    elif (counted["most"] <= 0).all():
        status = MET
    else:
        status = UNDECIDED
    # A small group is named only where it alone fails the limit.
    reported = failing if len(failing) and not failing["must_meet"].any() else counted
    worst = reported.loc[reported["excess"].idxmax()]
    ends = reported[["low", "high"]]
    low, high = ends.max() if limit.side == "max" else ends.min()
    return Judgement(
        limit,
        status,
        float(worst["value"]),
        (float(low), min(float(high), 1.0)),
        measured.describe(worst),
        _what_would_decide(run, limit, counted, models) if status == UNDECIDED else "",
        bool(worst["is_private"]),
    )


_WHO_IS_HARMED = (
    "To see who is worse off, name the one that people want: --favourable (favourable=)."
)
_NO_LARGE_GROUP = (
    f"No group has {LEAST_SHARE:.0%} of the test rows. Merge groups, or for a number pass "
    "--bins (bins=)."
)
_NOTHING_TO_MEASURE = {
    WITHDRAWN: "It needs test rows that get another decision than the commonest.",
    RATIO: "It needs test rows of two groups, some of which get the decision.",
}


def _as_excess(table: pd.DataFrame, limit: Limit) -> pd.DataFrame:
    """Add how far each value is beyond the limit, and the `least` and `most` that this may be."""
    sign = 1 if limit.side == "max" else -1
    ends = sign * (table[["low", "high"]] - limit.limit)
    excess = sign * (table["value"] - limit.limit)
    return table.assign(excess=excess, least=ends.min(axis=1), most=ends.max(axis=1))


def _what_would_decide(
    run: Run, limit: Limit, table: pd.DataFrame, models: _ModelCount | None
) -> str:
    """Say how many rows or models would move the interval clear of the limit, if the value stays.

    `table` has the lines that must meet the limit, from `_as_excess`. An interval's margin has a
    part from the test rows and a part, "of_models", from the models. They add as squares, and each
    shrinks with the root of their number.
    """
    is_beyond = table["excess"] > 0
    # Each line's margin on the side of the limit, and the margin that it has to shrink to.
    margins = (table["excess"] - table["least"]).where(is_beyond, table["most"] - table["excess"])
    needed_margins = table["excess"].abs().clip(lower=1e-9) / _POWER_FACTOR
    growths = (margins / needed_margins) ** 2
    # One line that fails would decide it, but all have to meet it.
    deciding_line = growths[is_beyond].idxmin() if is_beyond.any() else growths.idxmax()
    needed_margin = needed_margins[deciding_line]
    margin = margins[deciding_line]
    model_margin = table["of_models"][deciding_line]
    row_margin = math.sqrt(max(margin**2 - model_margin**2, 0))
    if model_margin < _MINOR_SHARE * needed_margin:
        row_factor = row_margin**2 / (needed_margin**2 - model_margin**2)
        model_factor = 1.0
    elif models and row_margin < _MINOR_SHARE * needed_margin:
        row_factor = 1.0
        model_factor = model_margin**2 / (needed_margin**2 - row_margin**2)
    else:
        row_factor = model_factor = growths[deciding_line]
    if not max(row_factor, model_factor) < _MAX_GROWTH:
        return (
            "The interval lies on both sides of the limit, and it would take over "
            f"{_MAX_GROWTH} times the data to decide it. To judge by the value alone, state your "
            f"own limits (max=, min=). They replace all the defaults, which are: {_as_flags(run)}."
        )
    needs = []
    if row_factor > 1:
        needs.append(f"about {_rounded_up(row_factor * run.summary['rows']['test']):,} test rows")
    if model_factor > 1 and models:
        count = min(_rounded_up(model_factor * models.number), _MAX_MODELS)
        needs.append(f"--{models.option} {count} ({models.option}={count})")
    return (
        "The interval lies on both sides of the limit. If the value holds, "
        f"{' and '.join(needs)} would probably decide it."
    )


def _as_flags(run: Run) -> str:
    """Return the default limits as a user would state them."""
    limits = [CHURN, WITHDRAWN, DISCREPANCY]
    if run.annotations.groups:
        limits += [GROUP_CHURN] if run.positive is None else [GROUP_CHURN, RATIO]
    return " ".join(f"--{limit.side} {limit.figure}={limit.limit:g}" for limit in limits)


def _rounded_up(count: float) -> int:
    """Round up to two significant digits."""
    step = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(count / step) * step
