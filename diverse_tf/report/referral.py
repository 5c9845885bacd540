"""Build the page's control for referring cases to a person."""

from typing import Any

import numpy as np

from diverse_tf.analysis.groups import JOINER
from diverse_tf.analysis.reference_metrics import wrong_rows
from diverse_tf.analysis.referral import SHARES, Referrals
from diverse_tf.data.annotations import SMALL
from diverse_tf.report import cases
from diverse_tf.report.case_index import Coded, Index
from diverse_tf.report.words.reasons import score_text
from diverse_tf.runs.run import OWN_ROWS, Run, other_members

_GROUPS = 25


def add_referral(run: Run, rows: np.ndarray, index: Index) -> dict[str, Any] | None:
    """Return the template's values for the referral control, or None if it does not apply.

    The control lets a reader send a share of the cases to a person, and see what that catches. A
    strategy gives each row a priority, and the highest are referred first. A row's level is the
    index of the first of the `SHARES` that refers it.

    The figures cover all test rows. `index` gains each strategy's figures, and the level of each of
    `rows`.
    """
    rashomon_set = run.rashomon_set
    measured = run.measured_rows
    if (
        not rashomon_set.task.decides
        or run.other_version is not None
        or run.has_caveat(OWN_ROWS)  # the model's errors on those rows are too few
        or not other_members(run.summary)
    ):
        return None
    strategies = {"The least sure": rashomon_set.task.doubt(rashomon_set.reference)}
    strategies["The most contested"] = measured["disagreement"].to_numpy()
    # What a referral may catch. Each is summed over the referred rows, as is each group's mask.
    weights: dict[str, Any] = {
        "Errors": wrong_rows(rashomon_set),
        "Contested cases": rashomon_set.dissent.against > 0,
    }
    if "flip_probability" in measured:
        flip_probability = measured["flip_probability"].to_numpy()
        strategies["The likeliest to change"] = flip_probability
        weights["Likely changes"] = flip_probability
    weights = {name: by_row for name, by_row in weights.items() if by_row is not None}
    groups = [
        (f"{grouping}: {names[code]}", codes == code)
        for grouping, codes, names in run.groupings
        if JOINER not in grouping
        for code in np.flatnonzero(np.bincount(codes) >= SMALL)[:_GROUPS]
    ][:_GROUPS]
    scores = next(cases.scores_of(run, np.arange(len(measured))))
    figures = []
    for number, priorities in enumerate(strategies.values()):
        referrals = Referrals.of(
            priorities,
            scores,
            weights | {str(position): in_group for position, (_, in_group) in enumerate(groups)},
        )
        levels = np.where(referrals.levels < len(SHARES), referrals.levels, -1)[rows]
        index.columns[f"referred {number}"] = Coded([*map(str, range(len(SHARES)))], levels)
        ends = [
            [score_text(run, end) for end in ends] for ends in (referrals.lowest, referrals.highest)
        ]
        caught = [sums.round(1).tolist() for sums in referrals.caught.values()]
        # For each share, the lowest priority that is still referred, or 0 if no row is.
        limits = np.append(0, np.sort(priorities)[::-1])[referrals.counts].tolist()
        figures.append(
            {
                "counts": referrals.counts.tolist(),
                "ends": ends,
                "caught": caught,
                # 0 for the first strategy, which the script describes by its range of scores.
                "limits": number and limits,
            }
        )
    totals = {name: round(float(by_row.sum())) for name, by_row in weights.items()}
    index.about["referral"] = {"ways": figures, "rows": len(measured)}
    return {
        "ways": [*strategies],
        "totals": totals,
        "groups": [(name, int(in_group.sum())) for name, in_group in groups],
    }
