"""Choose among the candidates for a goal across groups, and describe what is handed over.

Besides the best model that is as good as the user's, further ones have a *role*.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import LEAST_SHARE
from diverse_tf.improving.counted_groups import LARGE_SHARE
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import OVERALL, Rates
from diverse_tf.improving.group_limits import MARGIN, GroupLimit
from diverse_tf.improving.trade_off import CHOSEN, NO_GAIN, NOISE, READS_GROUP, SplitResults
from diverse_tf.models.rows import Predicted, decided
from diverse_tf.sets.admission import Admission
from diverse_tf.sets.guarded_figures import FIGURES, Outcome

MEETS_LIMIT, MEETS_FOR_LARGE = "meets_limit", "meets_limit_for_large_groups"
WITHOUT_GROUP = "without_group"
ROLES = (MEETS_LIMIT, MEETS_FOR_LARGE, WITHOUT_GROUP)
# The least share of the rows that a group needs, to count for each role.
SHARES = {MEETS_LIMIT: LEAST_SHARE, MEETS_FOR_LARGE: LARGE_SHARE}

# Columns of the table of candidates, where the user's model takes a group as an input.
GROUP_EFFECT = "group_effect"  # the largest of a group column, as a multiple of that in the user's
LEANS_MORE = "leans_more_on_group"
IS_PLAIN_REFIT = "is_only_without_group"

_STRENGTHS_PER_STEP = 4  # a fit costs more than a strength of steering


def bisection_steps(strengths: int) -> int:
    """Return how many refits look for the edge of the rule, given the option `strengths`."""
    return max(strengths // _STRENGTHS_PER_STEP, 2)


def val_decisions(admission: Admission) -> np.ndarray:
    """Return the decisions of the user's model on the validation rows."""
    val = admission.rows["val"]
    return decided(admission.data.task, Predicted(val.reference, val.decisions))


def across_groups(results: SplitResults, goal: Goal, split: str, grouping: int) -> SplitResults:
    """Return the results with the goal measured over one grouping, among the groups that count."""
    counted = [goal.counted(split, number).groups for number in range(len(results.groupings))]
    level = LEVEL / len(goal.measurable)  # Bonferroni's correction for the choice of a grouping
    return replace(results, cases=goal.counted(split, grouping), counted=counted, level=level)


def reads_group_more(table: pd.DataFrame) -> np.ndarray:
    """Return whether a group column has more effect on each candidate than on the user's model."""
    return table[LEANS_MORE].to_numpy(bool) if LEANS_MORE in table else np.zeros(len(table), bool)


def judged_across_groups(
    val: SplitResults,
    goal: Goal,
    table: pd.DataFrame,
    failed: Sequence[str | None],
    at_most: float | None,
) -> tuple[int, pd.DataFrame]:
    """Judge the candidates in each grouping that is aimed at, and return the clearest result.

    That is the grouping's number, and its `SplitResults.outcomes`. So the noise of small groups in
    one grouping hides no gain in another. `at_most` is held to the finest grouping.
    """
    aims = goal.aims(val.rashomon_set.reference_decisions)
    barred = [READS_GROUP if reads else None for reads in reads_group_more(table)]
    judged = {
        aim: across_groups(val, goal, "val", aim).outcomes(goal.name, failed, at_most, barred)
        for aim in (aims if at_most is None else goal.measurable[-1:])
    }

    def clarity(aim: int) -> tuple[bool, float]:
        outcomes = judged[aim]
        is_chosen = outcomes["outcome"] == CHOSEN
        best = outcomes[is_chosen if is_chosen.any() else outcomes["outcome"] == NOISE]
        return is_chosen.any(), max(best["val_gain"] / best["val_gain_needed"], default=0)

    best = max(judged, key=clarity)
    return best, judged[best]


def fair_facts(
    splits: Mapping[str, SplitResults],
    goal: Goal,
    table: pd.DataFrame,
    failed: Sequence[str | None],
    chosen: int | None,
    at_most: float | None,
) -> dict[str, Any]:
    """Return the summary's entries on the limit, the further models, and what scores reveal."""
    val, test = splits["val"], splits["test"]
    limit = goal.limit if at_most is None else None
    roles = dict(_cheapest_within(limit, val, goal, table)) if limit else {}
    if IS_PLAIN_REFIT in table:
        is_offered = table[IS_PLAIN_REFIT].to_numpy(bool) & ~reads_group_more(table)
        roles |= dict(zip([WITHOUT_GROUP], np.flatnonzero(is_offered).tolist(), strict=False))
    others = {
        role: {"candidate": candidate, "fails": failed[candidate]}
        | _figures(test, goal, candidate, SHARES.get(role, LEAST_SHARE))
        for role, candidate in roles.items()
    }
    facts: dict[str, Any] = {"others": others, "limit": None}
    if limit:
        decisions = val.rashomon_set.reference_decisions
        facts["limit"] = asdict(limit) | {"is_failed": bool(goal.unequal(decisions))}
    if chosen is not None:
        facts["reveals"] = _revealed(test, goal, chosen)
    return facts


def _cheapest_within(
    limit: GroupLimit, val: SplitResults, goal: Goal, table: pd.DataFrame
) -> Iterator[tuple[str, int]]:
    """Yield each role of meeting the limit with the most accurate candidate that does.

    One that has a margin to spare comes first. It must gain beyond chance where the user's model
    fails. The role for large groups is left out unless it is cheaper.
    """
    if not (unequal := goal.unequal(val.rashomon_set.reference_decisions)):
        return
    none_rejected = [None] * len(table)
    outcomes = (
        across_groups(val, goal, "val", grouping).outcomes(goal.name, none_rejected)["outcome"]
        for grouping in unequal
    )
    gains = np.any([~outcome.isin([NO_GAIN, NOISE]) for outcome in outcomes], axis=0)
    decisions = val.candidate_decisions
    errors = [np.mean(each != val.cases.truth) for each in decisions]
    least_error = np.inf
    for role, share in SHARES.items():
        compared = [*goal.compared(share).values()]
        if not compared or limit.is_met(compared, val.rashomon_set.reference_decisions):
            continue
        meeting = [
            (not limit.is_met(compared, decisions[number], MARGIN), errors[number], int(number))
            for number in np.flatnonzero(gains & ~reads_group_more(table))
            if limit.is_met(compared, decisions[number])
        ]
        if meeting and min(meeting)[1] < least_error:
            _, least_error, candidate = min(meeting)
            yield role, candidate


def _figures(test: SplitResults, goal: Goal, candidate: int, share: float) -> dict[str, Any]:
    """Return a candidate's overall figures on the test rows, and its ratio or gap in each grouping.

    Those are among the groups that have this `share` of the rows, and "with_smaller" ones too.
    """
    before = test.rashomon_set.reference_decisions
    after = test.candidate_decisions[candidate]
    overall = {name: figure.on(test.cases) for name, figure in OVERALL.items()}
    measure = goal.limit or GroupLimit(0.0)

    def value(rates: Rates | None, decisions: np.ndarray) -> float | None:
        return measure.value(rates, decisions) if rates else None

    groupings = [
        {
            "grouping": test.groupings[number][0],
            "before": value(rates, before),
            "after": value(rates, after),
            "with_smaller": value(goal.rates("test", number), after),
        }
        for number in goal.measurable
        if (rates := goal.rates("test", number, share))
    ]
    return {
        **{
            name: rates and rates.paired(before, after, test.seed)._asdict()
            for name, rates in overall.items()
        },
        "is_ratio": measure.is_ratio,
        "groupings": groupings,
        "reveals": _revealed(test, goal, candidate),
    }


def _revealed(test: SplitResults, goal: Goal, candidate: int) -> list[dict[str, Any]]:
    """Return, for each group column, how well scores tell one of its groups from the other rows.

    The figures are AUCs from 0.5 to 1: of the user's scores, of the candidate's, and of the change
    between them. The group is the one that the change tells best.
    """
    members = test.rashomon_set
    task = members.task
    if not task.is_binary:
        return []
    before, after = map(task.ranking_scores, (members.reference, members.predictions[candidate]))
    scores = {"before": before, "after": after, "change": after - before}

    def auc(values: np.ndarray, is_member: np.ndarray) -> float:
        area = FIGURES["auc"](Outcome(is_member, is_member.astype(int), values, None))[0]
        return float(max(area, 1 - area))

    lines = []
    # Any last grouping beyond the columns is their crossing.
    for number, (column, codes, names) in enumerate(test.groupings[:-1] or test.groupings):
        if rates := goal.rates("test", number):
            by_group: list[dict[str, Any]] = [
                {"grouping": column, "group": names[code]}
                | {name: auc(values, codes == code) for name, values in scores.items()}
                for code in rates.groups
            ]
            # Of two groups, each is told as well as the other. Rounding keeps the first.
            lines += sorted(by_group, key=lambda line: -round(line["change"], 9))[:1]
    return lines
