"""Measure what an update changes for each group, beside what ordinary retraining changes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.analysis.clusters import design_effect, weakened
from diverse_tf.analysis.differences import LEVEL, corrected, shares_differ, wilson
from diverse_tf.analysis.groups import Grouping, is_large
from diverse_tf.analysis.prediction_bounds import prediction_bound
from diverse_tf.analysis.versions import Version, row_changes, row_shifts, swaps
from diverse_tf.data.annotations import SMALL

# The chance of calling an ordinary retraining extraordinary. Half of it goes to all the rows, and
# half is shared among the groups.
FALSE_ALARMS = 0.02

_LEAST_FAVOURED = 10  # rows that had the decision, below which a share of them says nothing


class Lines:
    """Sums values over all the test rows, and then over each group of each grouping."""

    def __init__(self, rows: int, groupings: list[Grouping]) -> None:
        self._groupings = [(OVERALL, np.zeros(rows, int), [OVERALL]), *groupings]
        self.rows = self.sums(np.ones(rows)).astype(int)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of the `values` in each line."""
        return np.concatenate([np.bincount(codes, values) for _, codes, _ in self._groupings])

    def counts(self, mask: np.ndarray) -> np.ndarray:
        """Return the number of the masked rows in each line."""
        return self.sums(mask).astype(int)

    def frame(self) -> pd.DataFrame:
        """Return a table with each line's grouping, group and size."""
        names = [(grouping, name) for grouping, _, names in self._groupings for name in names]
        table = pd.DataFrame(names, columns=["grouping", "group"])
        return table.assign(rows=self.rows, small=self.rows < SMALL)


def update_by_group(
    old: Version, new: Version, lines: Lines, positive: int | None, truth: np.ndarray | None
) -> pd.DataFrame:
    """Return what changes from the old version to the new, for each of the `lines`.

    `changed` is the share of the decisions that change, or else how far a prediction moves on
    average. The rates, and what is lost and gained, are those of the `positive` decision.
    """
    table = lines.frame()
    changes = row_changes(old, new)
    table["changed"] = lines.sums(changes) / lines.rows
    if new.decisions is None:
        table["shift"] = lines.sums(row_shifts(old, new)) / lines.rows
        return table
    table["changed_rows"] = lines.counts(changes)
    if positive is not None:
        gained, lost = swaps(old, new, positive)
        table["had"] = lines.counts(old.decisions == positive)
        table["lost"] = lines.counts(lost)
        table["gained"] = lines.counts(gained)
        table["lost_share"] = table["lost"] / table["had"]
        table["old_rate"] = table["had"] / lines.rows
        table["new_rate"] = lines.sums(new.decisions == positive) / lines.rows
    if truth is not None:
        table["right_to_wrong"] = lines.counts(changes & (old.decisions == truth))
        table["wrong_to_right"] = lines.counts(changes & (new.decisions == truth))
    return table


def beside_retraining(
    table: pd.DataFrame,
    old: Version,
    new: Version,
    refits: Iterable[Version],
    lines: Lines,
    positive: int | None,
) -> pd.DataFrame:
    """Return the table of `update_by_group` with what ordinary retraining changes in each line.

    Each of the `refits` takes the old version's place in turn. A line is `beyond_retraining` if a
    figure is higher than one more refit would plausibly make it: how much changes, how many rows
    lose the `positive` decision, or how many *firm* decisions change, which no other refit changes.
    The last finds a different model among networks, whose seeds alone change many decisions.

    A line `needs_retrainings` if its change is under the bound only because the refits are few.
    Small groups are not tested.
    """
    decides = new.decisions is not None
    changed, lost, masks = [], [], []
    for refit in refits:
        changes = row_changes(refit, new)
        changed.append(lines.sums(changes))
        if decides:
            masks.append(changes)
        if positive is not None:
            lost.append(lines.sums(swaps(refit, new, positive).lost))
    is_group = np.arange(len(table)) > 0
    is_tested = ~(is_group & table["small"])
    # Bonferroni's correction, over the figures and the groups.
    level = FALSE_ALARMS / 2 / sum(map(bool, (changed, lost, masks)))
    group_level = level / max((is_group & is_tested).sum(), 1)

    def bounds(totals: list[np.ndarray], trusts_spread: bool = False) -> np.ndarray:
        overall, of_groups = (
            prediction_bound(np.array(totals), chance, decides, trusts_spread)
            for chance in (level, group_level)
        )
        return np.where(is_tested, np.where(is_group, of_groups, overall), np.nan)

    table = table.assign(
        expected_from_retraining=np.mean(changed, axis=0) / lines.rows,
        retraining_bound=np.minimum(bounds(changed) / lines.rows, 1 if decides else np.inf),
    )
    is_beyond = table["changed"] > table["retraining_bound"]
    if lost:
        had = table["had"].where(table["had"] > 0)
        table["expected_lost_share"] = (np.mean(lost, axis=0) / had).clip(upper=1)
        table["lost_share_bound"] = (bounds(lost) / had).clip(upper=1)
        is_beyond |= table["lost_share"] > table["lost_share_bound"]
    if masks:
        refits_changing = np.sum(masks, axis=0)
        table["firm_changed"] = lines.counts(row_changes(old, new) & (refits_changing == 0))
        # For a refit, the firm decisions are those that none of the others changes.
        by_one_alone = [lines.sums(mask & (refits_changing == 1)) for mask in masks]
        table["firm_changed_bound"] = np.floor(bounds(by_one_alone))
        is_beyond |= table["firm_changed"] > table["firm_changed_bound"]
    is_suspect = table["changed"] > bounds(changed, trusts_spread=True) / lines.rows
    return table.assign(beyond_retraining=is_beyond, needs_retrainings=is_suspect & ~is_beyond)


def harmed_group(
    old: Version,
    new: Version,
    columns: list[Grouping],
    positive: int,
    clusters: np.ndarray | None,
) -> dict[str, Any] | None:
    """Return the group that loses the largest share of the `positive` decisions that it had.

    A group that rarely gets the decision has few changes among all its rows, however hard it is
    hit. So the share is of the rows that had it. Groups are ranked by the low end of its interval,
    lest a tiny one lead by luck, and those whose lead is `beyond_chance` come first. It is None if
    no group of the `columns` loses more than the other rows.
    """
    had = old.decisions == positive
    gained, lost = swaps(old, new, positive)
    tables = []
    for grouping, codes, names in columns:
        table = pd.DataFrame({"grouping": grouping, "group": names, "rows": np.bincount(codes)})
        for name, mask in (("had", had), ("lost", lost), ("gained", gained)):
            table[name] = np.bincount(codes, mask).astype(int)
        is_tested = (table["rows"] >= SMALL) & (table["had"] >= _LEAST_FAVOURED)
        p_values = shares_differ(
            *(part.to_numpy() for part in (table["lost"], table["had"], is_tested))
        )
        effect = design_effect(lost[had], None if clusters is None else clusters[had], codes[had])
        tables.append(table.assign(p_value=weakened(p_values, effect)))
    if not tables:
        return None
    table = pd.concat(tables, ignore_index=True).dropna()
    table["lost_share"] = table["lost"] / table["had"]
    table["lost_share_of_the_rest"] = (lost.sum() - table["lost"]) / (had.sum() - table["had"])
    table["beyond_chance"] = corrected(table.pop("p_value").to_numpy()) < LEVEL
    table["least"] = wilson(table["lost_share"], table["had"])[0]
    table = table[table["lost_share"] > table["lost_share_of_the_rest"]]
    ranked = table.sort_values(["beyond_chance", "least"], ascending=False, kind="stable")
    return next(iter(ranked.drop(columns="least").head(1).to_dict("records")), None)


def impact_ratios(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each grouping's lowest rate over its highest, under the old and the new version.

    `table` is from `update_by_group`. Only large groups count, and the lowest new ratio is first.
    """
    groups = table[1:]
    counted = groups[~groups["small"] & is_large(groups["rows"], table["rows"][0])]
    ratios = []
    for grouping, part in counted.groupby("grouping", sort=False):
        if len(part) < 2:
            continue
        ratio: dict[str, Any] = {"grouping": grouping}
        for version in ("old", "new"):
            rates = part.set_index("group")[f"{version}_rate"]
            # Where nobody gets the decision, the rates are equal.
            ratio[version] = float(rates.min() / rates.max()) if rates.max() else 1.0
            ratio[f"{version}_groups"] = [rates.idxmin(), rates.idxmax()]
        ratios.append(ratio | {"change": ratio["new"] - ratio["old"]})
    return sorted(ratios, key=lambda ratio: ratio["new"])
