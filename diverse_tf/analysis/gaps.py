"""The gaps between groups' rates, and the member that narrows each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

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
    """The rows that choose a member, their `codes` by grouping, and who may be `offered`."""

    decided: Decided
    codes: Mapping[str, np.ndarray]
    offered: np.ndarray


def group_gaps(test: Decided, val: OnValidation | None, tested: list[Grouping]) -> pd.DataFrame:
    """A line per grouping and measure, over the groups that are not small."""
    lines: list[dict[str, Any]] = []
    for name, codes, _ in tested:
        if (np.bincount(codes) >= SMALL).sum() < 2:
            continue
        for measure in MEASURES:
            if (found := _large_groups(test, measure, codes)) is None:
                continue
            rates, rows = found
            line = {"grouping": name, "measure": measure, **_span("gap", np.ptp(rates, axis=1))}
            if measure == "selection_rate":
                highest = np.where(rates.max(axis=1) > 0, rates.max(axis=1), np.nan)
                line |= _span("ratio", rates.min(axis=1) / highest)
            if test.decisions.ndim == 2:
                line["p_value"] = corrected(shares_differ(np.round(rates[0] * rows), rows)).min()
            if val and (on_val := _large_groups(val.decided, measure, val.codes[name])):
                line |= _fairest(np.ptp(on_val[0], axis=1), np.ptp(rates, axis=1), val.offered)
            lines.append(line)
    table = pd.DataFrame(lines, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[2:], float))
    return table.astype({"member": "Int64"})


def _large_groups(
    decided: Decided, measure: str, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    found = decided.rates(measure, codes)
    if found is None or (large := found[1] >= SMALL).sum() < 2:
        return None
    return found[0][:, large], found[1][large]


def _span(name: str, values: np.ndarray) -> dict[str, float]:
    """The reference's value, and the range over it and the members."""
    known = pd.Series(values)
    return {name: values[0], f"{name}_min": known.min(), f"{name}_max": known.max()}


def _fairest(on_val: np.ndarray, on_test: np.ndarray, offered: np.ndarray) -> dict[str, Any]:
    """The validation rows alone choose it, and only if it is fairer than the reference there."""
    best = int(np.argmin([on_val[0] - _ROUNDING, *np.where(offered, on_val[1:], np.inf)]))
    chosen = {"member": best - 1, "member_val_gap": on_val[best], "member_gap": on_test[best]}
    return {"val_gap": on_val[0], **(chosen if best else {})}
