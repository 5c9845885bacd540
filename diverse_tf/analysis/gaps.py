"""Measure the gaps between groups' rates, and find the member that narrows each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.analysis.clusters import weakened
from diverse_tf.analysis.differences import corrected, shares_differ
from diverse_tf.analysis.groups import MEASURES, Decided, Grouping
from diverse_tf.data.annotations import SMALL

_COLUMNS = (
    *("grouping", "measure", "gap", "gap_min", "gap_max"),
    *("member", "val_gap", "member_val_gap", "member_gap"),
    *("ratio", "ratio_min", "ratio_max", "p_value"),
)
_ROUNDING = 1e-12


class OnValidation(NamedTuple):
    """These are the validation rows on which a member is chosen.

    `codes` has their group codes by grouping, and `offered` marks the members that may be chosen.
    """

    decided: Decided
    codes: Mapping[str, np.ndarray]
    offered: np.ndarray


def group_gaps(test: Decided, val: OnValidation | None, tested: list[Grouping]) -> pd.DataFrame:
    """Return the gap between the groups' highest and lowest rate, for each grouping and measure.

    Small groups are left out. `gap` is the reference's on the `test` rows, and `_min` and `_max`
    are over it and the members. `ratio` is the lowest selection rate over the highest, and
    `p_value` is that of the group which differs most clearly from the rest. With `val`, a line also
    names the member with the smallest validation gap, if that beats the reference's.
    """
    lines: list[dict[str, Any]] = []
    for name, codes, _ in tested:
        if (np.bincount(codes) >= SMALL).sum() < 2:
            continue
        for measure in MEASURES:
            if (on_test := _large_groups(test, measure, codes)) is None:
                continue
            rates, rows = on_test
            line = {"grouping": name, "measure": measure, **_span("gap", np.ptp(rates, axis=1))}
            if measure == "selection_rate":
                highest = np.where(rates.max(axis=1) > 0, rates.max(axis=1), np.nan)
                line |= _span("ratio", rates.min(axis=1) / highest)
            # The exact test counts rows, so it needs one decision per row.
            if test.decisions.ndim == 2:
                p_values = shares_differ(np.round(rates[0] * rows), rows)
                effect = test.design_effect(measure, codes)
                line["p_value"] = corrected(weakened(p_values, effect)).min()
            if val and (on_val := _large_groups(val.decided, measure, val.codes[name])):
                line |= _fairest(np.ptp(on_val[0], axis=1), np.ptp(rates, axis=1), val.offered)
            lines.append(line)
    table = pd.DataFrame(lines, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[2:], float))
    return table.astype({"member": "Int64"})


def _large_groups(
    decided: Decided, measure: str, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the rates and sizes of the groups that are not small, if there are two or more."""
    rates_and_sizes = decided.rates(measure, codes)
    if rates_and_sizes is None:
        return None
    rates, sizes = rates_and_sizes
    is_large = sizes >= SMALL
    if is_large.sum() < 2:
        return None
    return rates[:, is_large], sizes[is_large]


def _span(name: str, values: np.ndarray) -> dict[str, float]:
    """Return the reference's value, and the range over it and the members."""
    series = pd.Series(values)
    return {name: values[0], f"{name}_min": series.min(), f"{name}_max": series.max()}


def _fairest(val_gaps: np.ndarray, test_gaps: np.ndarray, offered: np.ndarray) -> dict[str, Any]:
    """Return the columns on the member with the smallest validation gap, if it beats the reference.

    The gaps are the reference's and then each member's. Only the members that `offered` marks may
    be chosen, and the test rows play no part in the choice.
    """
    # Position 0 is the reference, which wins a tie.
    best = int(np.argmin([val_gaps[0] - _ROUNDING, *np.where(offered, val_gaps[1:], np.inf)]))
    member_columns = {
        "member": best - 1,
        "member_val_gap": val_gaps[best],
        "member_gap": test_gaps[best],
    }
    return {"val_gap": val_gaps[0], **(member_columns if best else {})}
