"""Multiplicity by group, and the gaps between groups that the choice of a member can open."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import SMALL
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet

MEASURES = ("selection_rate", "error_rate", "false_positive_rate", "false_negative_rate")

_Z = 1.959964  # for 95%
JOINER = " × "


@dataclass(frozen=True, eq=False)
class Decided:
    """The reference's decisions and then each member's, (1 + members, rows), on grouped rows."""

    decisions: np.ndarray
    labels: np.ndarray | None
    groups: pd.DataFrame
    classes: int

    def rates(self, measure: str, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each model's rate in each group, and the rows behind it; None if it is not defined."""
        labels, size = self.labels, codes.max() + 1
        if measure != "error_rate" and self.classes != 2:
            return None
        if measure == "selection_rate":
            labels = np.zeros(len(codes), int)  # so that each decision of 1 counts
        if labels is None:
            return None
        among = {"false_positive_rate": labels == 0, "false_negative_rate": labels == 1}
        rows = np.flatnonzero(among.get(measure, labels >= 0))
        count = partial(np.bincount, codes[rows], minlength=size)
        hits = [count(model[rows] != labels[rows]) for model in self.decisions]
        return np.array(hits) / np.where(count() > 0, count(), np.nan), count()

    def gaps(self, measure: str, columns: list[str]) -> np.ndarray | None:
        """Each model's highest rate minus its lowest, over the groups that are not small."""
        found = self.rates(measure, group_codes(self.groups, columns)[0])
        if found is None or (large := found[1] >= SMALL).sum() < 2:
            return None
        return np.ptp(found[0][:, large], axis=1)


def by_group(found: RashomonSet, test: Decided) -> pd.DataFrame:
    """A line per group and intersection. `_low` and `_high` bound 95% intervals over the draw of
    the rows; `_min` and `_max` are over the reference and the members."""
    tables = [_grouped(found, test, name, columns) for name, columns in groupings(test.groups)]
    return pd.concat(tables, ignore_index=True)


def group_gaps(test: Decided, val: Decided | None) -> pd.DataFrame:
    """A line per grouping and measure. The member with the least gap is chosen on `val` alone."""
    lines = []
    for name, columns in groupings(test.groups):
        for measure in MEASURES:
            if (gaps := test.gaps(measure, columns)) is None:
                continue
            line = [name, measure, gaps[0], gaps.min(), gaps.max()]
            on_val = val.gaps(measure, columns) if val and len(gaps) > 1 else None
            if on_val is not None:
                member = int(on_val[1:].argmin())
                line += [member, on_val[0], on_val[1 + member], gaps[1 + member]]
            lines.append(line + [np.nan] * (9 - len(line)))
    names = ["grouping", "measure", "gap", "gap_min", "gap_max"]
    names += ["member", "val_gap", "member_val_gap", "member_gap"]
    return pd.DataFrame(lines, columns=names).astype({"member": "Int64"})


def groupings(groups: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """Each column, each pair, and all of them together."""
    for size in sorted({1, 2, groups.shape[1]} - {0}):
        for columns in combinations(groups.columns, size):
            yield JOINER.join(columns), list(columns)


def group_codes(groups: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, list[str]]:
    codes = groups.groupby(columns).ngroup().to_numpy()
    firsts = groups[columns].iloc[np.unique(codes, return_index=True)[1]]
    return codes, [JOINER.join(values) for values in firsts.itertuples(index=False)]


def _grouped(found: RashomonSet, test: Decided, name: str, columns: list[str]) -> pd.DataFrame:
    codes, names = group_codes(test.groups, columns)
    dissent, samples = Dissent(test.decisions[0], codes).after(test.decisions[1:]), found.samples
    rows = dissent.rows
    table = {"grouping": name, "group": names, "rows": rows, "small": rows < SMALL}
    nothing = np.full(len(rows), np.nan)
    table["contested"] = pd.array(dissent.contested if len(found) else nothing, "Int64")
    for metric in ("ambiguity", "discrepancy"):
        share = getattr(dissent, metric) if len(found) else nothing
        table |= _interval(metric, share, *_wilson(share, rows))
    values = samples[["vpr", "capacity_bits"]].assign(capacity=np.exp2(samples["capacity_bits"]))
    means, errors = values.groupby(codes).mean(), _Z * values.groupby(codes).sem()
    for metric, least in (("vpr", 0), ("capacity_bits", 0), ("capacity", 1)):
        mean, error = means[metric], errors[metric]
        table |= _interval(metric, mean, (mean - error).clip(least), mean + error)
    for measure in MEASURES[:2]:
        rates = (test.rates(measure, codes) or [nothing[None]])[0]
        table |= {measure: rates[0], f"{measure}_min": rates.min(0), f"{measure}_max": rates.max(0)}
    return pd.DataFrame(table)


def _interval(name: str, *values: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def _wilson(share: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = (rows * share + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * np.sqrt(rows * share * (1 - share) + _Z**2 / 4) / (rows + _Z**2)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
