"""Judge a limit by a figure's intervals, and work out what would decide one that is open."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from diverse_tf.analysis.groups import LEAST_SHARE
from diverse_tf.errors import and_list
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Judgement, Limit
from diverse_tf.runs.readings import Readings

ROWS = "rows"

_MAX_GROWTH = 60  # of the rows or the models, beyond which asking for more is no real advice
_MAX_MODELS = 1000
# An interval this much narrower than the distance clears the limit 4 times in 5.
_POWER_FACTOR = 1.43
# If the rows' or the models' margin is under this share of the distance to the limit, it is enough
# to shrink the other one.
_MINOR_SHARE = 0.7
_NO_LARGE_GROUP = (
    f"No group has {LEAST_SHARE:.0%} of the test rows. Merge groups, or for a number pass "
    "--bins (bins=)."
)
_TOO_NEAR = (
    f"A figure lies so near its limit that it would take over {_MAX_GROWTH} times the data to "
    "decide it. To judge by the measured values alone, state your own limits with --max and --min "
    "(max=, min=). They replace all the defaults."
)
_MODELS_OF = {"retrainings": "more retrainings", "candidates": "a longer search for other models"}


class ModelCount(NamedTuple):
    """The number of models behind an interval is set by a command-line option."""

    option: str
    number: int


def judged(limit: Limit, measured: Readings, rows: int, models: ModelCount | None) -> Judgement:
    """Judge one limit by the intervals in `measured`, which come from so many test `rows`.

    It fails if any line is beyond the limit with its whole interval. It is met if every line that
    must meet it does so with its whole interval.

    A line is a group, a pair of groups or a decision. `models` is the option that sets how many
    models are behind the intervals, if any are, for the advice on an undecided limit.
    """
    table = _as_excess(measured.table, limit)
    failing = table[table["least"] > 0]
    counted = table[table["must_meet"]]
    if not len(failing) and not len(counted):
        return Judgement(limit, UNDECIDED, to_decide=_NO_LARGE_GROUP)
    # A small group is named only where it alone fails the limit.
    reported = failing if len(failing) and not failing["must_meet"].any() else counted
    worst = reported.loc[reported["excess"].idxmax()]
    ends = reported[["low", "high"]]
    low, high = ends.max() if limit.side == "max" else ends.min()
    judgement = Judgement(
        limit,
        FAILED if len(failing) else MET,
        float(worst["value"]),
        (float(low), min(float(high), measured.highest)),
        measured.describe(worst),
        is_private=bool(worst["is_private"]),
        disparity=measured.disparity(worst),
    )
    if len(failing) or (counted["most"] <= 0).all():
        return judgement
    needs = _what_would_decide(counted, rows, models)
    remedy = with_more_data(needs) if needs else _TOO_NEAR
    return judgement._replace(status=UNDECIDED, to_decide=remedy, needs=needs)


def with_more_data(needs: Mapping[str, int]) -> str:
    """Say which numbers of test rows and of models would decide a limit."""
    parts = [
        f"about {count:,} test rows"
        if option == ROWS
        else f"{_MODELS_OF[option]} (--{option} {count}, or {option}={count})"
        for option, count in needs.items()
    ]
    return f"A review with {and_list(parts)} would probably give a clear answer."


def _as_excess(table: pd.DataFrame, limit: Limit) -> pd.DataFrame:
    """Add how far each value is beyond the limit, and the `least` and `most` that this may be."""
    sign = 1 if limit.side == "max" else -1
    ends = sign * (table[["low", "high"]] - limit.limit)
    excess = sign * (table["value"] - limit.limit)
    return table.assign(excess=excess, least=ends.min(axis=1), most=ends.max(axis=1))


def _what_would_decide(table: pd.DataFrame, rows: int, models: ModelCount | None) -> dict[str, int]:
    """Return how many rows or models would move the interval clear of the limit if the value stays.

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
    needs: dict[str, int] = {}
    if not max(row_factor, model_factor) < _MAX_GROWTH:
        return needs
    if row_factor > 1:
        needs[ROWS] = _rounded_up(row_factor * rows)
    if model_factor > 1 and models:
        needs[models.option] = min(_rounded_up(model_factor * models.number), _MAX_MODELS)
    return needs


def _rounded_up(count: float) -> int:
    """Round up to two significant digits."""
    step = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(count / step) * step
