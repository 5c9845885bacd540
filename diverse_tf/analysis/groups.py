"""Measure multiplicity by group, and each model's rates in the groups."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.clusters import design_effect, weakened
from diverse_tf.analysis.differences import (
    LEVEL,
    Z,
    corrected,
    shares_differ,
    values_differ,
    wilson,
)
from diverse_tf.analysis.reference_metrics import sign_test
from diverse_tf.data.annotations import MAX_GROUPS, SMALL
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rates import (
    ERROR_RATE,
    FALSE_NEGATIVE_RATE,
    FALSE_POSITIVE_RATE,
    SELECTION_RATE,
    TRUE_POSITIVE_RATE,
)
from diverse_tf.tasks.task import OF_DECISIONS

_RATES = {
    "selection_rate": SELECTION_RATE,
    "error_rate": ERROR_RATE,
    "false_positive_rate": FALSE_POSITIVE_RATE,
    "false_negative_rate": FALSE_NEGATIVE_RATE,
    "true_positive_rate": TRUE_POSITIVE_RATE,
}
MEASURES = tuple(_RATES)
JOINER = " × "
LEAST_SHARE = 0.02  # of the rows. A smaller group counts only where it fails a limit beyond chance.

Grouping = tuple[str, np.ndarray, list[str]]  # its name, each row's code, and the groups' names


@dataclass(frozen=True, eq=False)
class Decided:
    """This holds the reference's decisions and then each member's, (1 + members, rows, ...).

    `positive` is the decision that a selection rate counts, if there is one.
    """

    decisions: np.ndarray
    truth: np.ndarray | None
    positive: int | None
    clusters: np.ndarray | None = None

    def design_effect(self, measure: str, codes: np.ndarray) -> float:
        """Return the design effect of the clusters on the reference's rates in the groups."""
        if self.clusters is None:
            return 1.0
        rate = _RATES[measure]
        rows = rate.rows(self.truth, self.positive)
        hits = rate.hits(self.decisions[0], self.truth, self.positive)
        return design_effect(hits[rows], self.clusters[rows], codes[rows])

    def rates(self, measure: str, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each model's rate in each group and the groups' row counts; None if undefined."""
        rate = _RATES[measure]
        if not rate.is_defined(self.truth, self.positive):
            return None
        return rate.by_group(self.decisions, self.truth, self.positive, codes)

    def change_tests(self, measure: str, codes: np.ndarray) -> np.ndarray:
        """Test in each group whether the first member's rate differs from the reference's.

        Return the p-values of a sign test on the rows that are a hit for only one of the two,
        allowing for clusters. `measure` names the rate, and `codes` number each row's group.
        """
        rate = _RATES[measure]
        rows = rate.rows(self.truth, self.positive)
        before = rate.hits(self.decisions[0], self.truth, self.positive)[rows]
        after = rate.hits(self.decisions[1], self.truth, self.positive)[rows]
        row_codes = codes[rows]
        group_count = codes.max() + 1
        lost = np.bincount(row_codes.compress(before & ~after), minlength=group_count)
        gained = np.bincount(row_codes.compress(after & ~before), minlength=group_count)
        clusters = None if self.clusters is None else self.clusters[rows]
        effect = design_effect(1.0 * after - before, clusters, row_codes)
        return weakened(sign_test(lost, gained), effect)


def crossings(columns: Collection[str]) -> list[list[str]]:
    """Return the sets of columns to group by: each column, each pair, and all of them together."""
    sizes = sorted({1, 2, len(columns)} - {0})
    return [list(subset) for size in sizes for subset in combinations(columns, size)]


def groupings(groups: pd.DataFrame, *, scattered: bool = True) -> Iterator[Grouping]:
    """Yield a grouping of the rows for each of the `crossings` of the columns in `groups`.

    A grouping is *scattered* if it has more than `MAX_GROUPS` groups, and none that is large enough
    to say anything. With `scattered=False`, those are left out.
    """
    coded = groups.apply(lambda column: pd.factorize(column, sort=True)[0])
    texts = {name: column.to_numpy(object) for name, column in groups.items()}
    for columns in crossings(groups.columns):
        codes = coded.groupby(columns).ngroup().to_numpy()
        _, first_rows, sizes = np.unique(codes, return_index=True, return_counts=True)
        if scattered or len(sizes) <= MAX_GROUPS or sizes.max() >= SMALL:
            parts = zip(*(texts[name][first_rows] for name in columns), strict=True)
            yield JOINER.join(columns), codes, [*map(JOINER.join, parts)]


def by_group(
    rashomon_set: RashomonSet,
    samples: pd.DataFrame,
    test: Decided | None,
    tested: list[Grouping],
    further: Callable[[RashomonSet, np.ndarray], dict[str, Any]] | None = None,
) -> pd.DataFrame:
    """Return a line for each group and intersection, with its multiplicity and its rates.

    `_low` and `_high` bound 95% intervals over the draw of the rows; `_min` and `_max` are over the
    reference and the members. `p_value` tests a group's multiplicity against the other rows', and
    is corrected for the number of groups. A small group is not tested.

    Args:
        samples: each row's figures and, if there are decisions, whether it is `contested`.
        test: the models' decisions on the set's rows, or None if the task makes none.
        tested: the groupings of those rows.
        further: gives more columns for the codes of a grouping.
    """
    tables = [_grouping_table(rashomon_set, samples, test, *grouping) for grouping in tested]
    if further:
        pairs = zip(tables, tested, strict=True)
        tables = [table.assign(**further(rashomon_set, codes)) for table, (_, codes, _) in pairs]
    table = pd.concat(tables, ignore_index=True)
    table["p_value"] = corrected(table["p_value"].mask(table["small"]).to_numpy())
    return table.assign(differs=table["p_value"] < LEVEL)


def _grouping_table(
    rashomon_set: RashomonSet,
    samples: pd.DataFrame,
    test: Decided | None,
    name: str,
    codes: np.ndarray,
    names: list[str],
) -> pd.DataFrame:
    """Return the lines of `by_group` for one grouping, with p-values that are not yet corrected.

    The test compares each group with the rest: in its share of contested rows or, if there are no
    decisions and so no `test`, in the range of the members' predictions. `among_the_rest` is that
    figure for the rows outside the group.
    """
    rows = np.bincount(codes)
    table: dict[str, Any] = {"grouping": name, "group": names, "rows": rows, "small": rows < SMALL}
    if test:
        table |= _contested_columns(rashomon_set, test, samples["contested"].to_numpy(), codes)
    if "capacity_bits" in samples:
        samples = samples.assign(capacity=np.exp2(samples["capacity_bits"]))
    for metric in (metric for metric in rashomon_set.task.metrics if metric not in OF_DECISIONS):
        mean = samples[metric].groupby(codes).mean()
        effect = design_effect(samples[metric].to_numpy(), rashomon_set.clusters, codes)
        margin = Z * np.sqrt(effect) * samples[metric].groupby(codes).sem()
        # The capacity is 2 to the power of its bits, so it is at least 1.
        floor = 1 if metric == "capacity" else 0
        table |= _interval_columns(metric, mean, (mean - margin).clip(floor), mean + margin)
    if test:
        table |= _rate_columns(test, codes)
        contested = table["contested"].to_numpy(float, na_value=np.nan)
        totals = contested
        values = samples["contested"]
        p_value = shares_differ(contested, rows, rows >= SMALL)
    else:
        values = samples[rashomon_set.task.spread]
        errors = (samples["reference_prediction"] - samples["label"]).abs()
        table["mean_absolute_error"] = errors.groupby(codes).mean()
        totals = np.bincount(codes, values)
        p_value = values_differ(values, codes)
    p_value = weakened(p_value, design_effect(values.to_numpy(), rashomon_set.clusters, codes))
    return pd.DataFrame(
        table | {"among_the_rest": among_the_rest(totals, rows), "p_value": p_value}
    )


def among_the_rest(totals: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return for each group the mean over all other rows, from the groups' totals and sizes."""
    return (totals.sum() - totals) / np.where(rows < rows.sum(), rows.sum() - rows, np.nan)


def _contested_columns(
    rashomon_set: RashomonSet, test: Decided, is_contested: np.ndarray, codes: np.ndarray
) -> dict[str, Any]:
    """Return each group's count of contested rows, and its ambiguity and discrepancy.

    A row is contested if some member decides it otherwise than the reference. Under top k, the
    count is also split into rows that drop out of the selection and rows that get in. All is
    missing if the set has no model but the reference.
    """
    dissent = Dissent(test.decisions[0], codes).after(test.decisions[1:])
    contested = np.bincount(codes[is_contested], minlength=len(dissent.rows))
    counts = {"contested": contested}
    missing = np.full(len(dissent.rows), np.nan)
    if rashomon_set.task.top_share is not None:
        drop_out = np.bincount(codes, test.decisions[0] * is_contested)
        counts |= {"drop_out": drop_out, "get_in": contested - drop_out}
    table: dict[str, Any] = {
        name: pd.array(count if rashomon_set.is_measured else missing, "Int64")
        for name, count in counts.items()
    }
    effective_rows = dissent.rows / design_effect(is_contested, rashomon_set.clusters, codes)
    shares = {"ambiguity": contested / dissent.rows, "discrepancy": dissent.discrepancy}
    for metric, measured in shares.items():
        share = measured if rashomon_set.is_measured else missing
        table |= _interval_columns(metric, share, *wilson(share, effective_rows))
    return table


def _rate_columns(test: Decided, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Return the reference's rates in each group, and their range over it and the members.

    A rate that is undefined, as an error rate is without labels, is NaN.
    """
    table: dict[str, np.ndarray] = {}
    missing = np.full((1, codes.max() + 1), np.nan)
    for measure in ("selection_rate", "error_rate", "true_positive_rate", "false_positive_rate"):
        rates = (test.rates(measure, codes) or [missing])[0]
        table |= {measure: rates[0], f"{measure}_min": rates.min(0), f"{measure}_max": rates.max(0)}
    return table


def _interval_columns(name: str, *values: Any) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def is_large(rows: np.ndarray, all_rows: int) -> np.ndarray:
    """Return whether each group has enough of all the rows that it must meet the limits."""
    return rows >= LEAST_SHARE * all_rows
