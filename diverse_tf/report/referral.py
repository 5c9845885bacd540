"""The page's control for referring cases to a person."""

from typing import Any

import numpy as np

from diverse_tf.analysis.groups import JOINER
from diverse_tf.analysis.referral import SHARES, Referrals
from diverse_tf.analysis.yardsticks import wrong_rows
from diverse_tf.data.annotations import SMALL
from diverse_tf.report import cases
from diverse_tf.report.case_index import Coded, Index
from diverse_tf.report.words.reasons import score_text
from diverse_tf.runs.run import Run, other_members

_GROUPS = 25


def add_referral(run: Run, rows: np.ndarray, index: Index) -> dict[str, Any] | None:
    """Its figures are of all the test rows. The `index` gains those of each way, and the level at
    which each of its `rows` is referred."""
    found, measured = run.rashomon_set, run.measured_rows
    if not found.task.decides or run.other_version is not None or not other_members(run.summary):
        return None
    ways = {"The least sure": found.task.doubt(found.reference)}
    ways["The most contested"] = measured["disagreement"].to_numpy()
    weights: dict[str, Any] = {
        "Errors": wrong_rows(found),
        "Contested cases": found.dissent.against > 0,
    }
    if "flip_probability" in measured:
        ways["The likeliest to change"] = weights["Likely changes"] = measured[
            "flip_probability"
        ].to_numpy()
    weights = {name: own for name, own in weights.items() if own is not None}
    groups = [
        (f"{grouping}: {names[code]}", codes == code)
        for grouping, codes, names in run.groupings
        for code in np.flatnonzero(np.bincount(codes) >= SMALL)[
            : _GROUPS * (JOINER not in grouping)
        ]
    ][:_GROUPS]
    scores, figures = next(cases.scores_of(run, np.arange(len(measured)))), []
    for number, priorities in enumerate(ways.values()):
        own = Referrals.of(
            priorities, scores, weights | {str(at): is_in for at, (_, is_in) in enumerate(groups)}
        )
        levels = np.where(own.levels < len(SHARES), own.levels, -1)[rows]
        index.columns[f"referred {number}"] = Coded([*map(str, range(len(SHARES)))], levels)
        ends = [[score_text(run, end) for end in ends] for ends in (own.lowest, own.highest)]
        caught = [sums.round(1).tolist() for sums in own.caught.values()]
        limits = np.append(0, np.sort(priorities)[::-1])[own.counts].tolist()
        figures.append(
            {
                "counts": own.counts.tolist(),
                "ends": ends,
                "caught": caught,
                "limits": number and limits,
            }
        )
    totals = {name: round(float(own.sum())) for name, own in weights.items()}
    index.about["referral"] = {"ways": figures, "rows": len(measured)}
    return {
        "ways": [*ways],
        "totals": totals,
        "groups": [(name, int(is_in.sum())) for name, is_in in groups],
    }
