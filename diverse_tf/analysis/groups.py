"""Multiplicity by group, and each model's rates in the groups."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import (
    LEVEL,
    Z,
    corrected,
    shares_differ,
    values_differ,
    wilson,
)
from diverse_tf.analysis.yardsticks import sign_test
from diverse_tf.data.annotations import MAX_GROUPS, SMALL
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.tasks.task import OF_DECISIONS

# For each rate: whether it is among the rows that are truly positive, or among all for None; and
# whether it counts the positive decisions.
_OF_TWO = {
    "selection_rate": (None, True),
    "false_positive_rate": (False, True),
    "false_negative_rate": (True, False),
    "true_positive_rate": (True, True),
}
MEASURES = ("selection_rate", "error_rate", *list(_OF_TWO)[1:])
JOINER = " × "

Grouping = tuple[str, np.ndarray, list[str]]  # its name, each row's code, and the groups' names


@dataclass(frozen=True, eq=False)
class Decided:
    """The reference's decisions and then each member's, (1 + members, rows, ...).

    `positive` is the decision that a selection rate counts, if there is one.
    """

    decisions: np.ndarray
    truth: np.ndarray | None
    positive: int | None

    def rates(self, measure: str, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each model's rate in each group, and the rows behind it; None if it is not defined."""
        among, counted = _OF_TWO.get(measure, (None, None))
        needs_truth = among is not None or counted is None
        if (needs_truth and self.truth is None) or (counted is not None and self.positive is None):
            return None
        rows: Any = slice(None)
        if among is not None:
            rows = np.flatnonzero((self.truth == self.positive) == among)

        among_codes, truth = codes[rows], self.truth
        count = partial(np.bincount, minlength=codes.max() + 1)

        def hits(model: np.ndarray) -> np.ndarray:
            if model.ndim > 1:
                return count(among_codes, (model != truth).mean(axis=1))
            if counted is None:
                return count(among_codes[model != truth])
            return count(among_codes[(model[rows] == self.positive) == counted])

        sizes = count(among_codes)
        return np.array([*map(hits, self.decisions)]) / np.where(sizes > 0, sizes, np.nan), sizes

    def change_tests(self, measure: str, codes: np.ndarray) -> np.ndarray:
        """For each group, the p-value that the second model has the first one's rate."""
        among, counted = _OF_TWO.get(measure, (None, None))
        before, after = self.decisions[:2] == (self.truth if counted is None else self.positive)
        is_among = True if among is None else (self.truth == self.positive) == among
        ways = (np.bincount(codes, way & is_among) for way in (before & ~after, after & ~before))
        return sign_test(*(way.astype(int) for way in ways))


def crossings(columns: Collection[str]) -> list[list[str]]:
    """Each column, each pair, and all of them together."""
    sizes = sorted({1, 2, len(columns)} - {0})
    return [list(some) for size in sizes for some in combinations(columns, size)]


def groupings(groups: pd.DataFrame, *, scattered: bool = True) -> Iterator[Grouping]:
    """One for each of the `crossings`. A `scattered` one has more groups than a column may have,
    and none that is large enough to say anything."""
    coded = groups.apply(lambda column: pd.factorize(column, sort=True)[0])
    texts = {name: column.to_numpy(object) for name, column in groups.items()}
    for columns in crossings(groups.columns):
        codes = coded.groupby(columns).ngroup().to_numpy()
        _, firsts, rows = np.unique(codes, return_index=True, return_counts=True)
        if scattered or len(rows) <= MAX_GROUPS or rows.max() >= SMALL:
            parts = zip(*(texts[name][firsts] for name in columns), strict=True)
            yield JOINER.join(columns), codes, [*map(JOINER.join, parts)]


def by_group(
    found: RashomonSet,
    test: Decided | None,
    tested: list[Grouping],
    further: Callable[[RashomonSet, np.ndarray], dict[str, Any]] | None = None,
) -> pd.DataFrame:
    """A line per group and intersection. `_low` and `_high` bound 95% intervals over the draw of
    the rows; `_min` and `_max` are over the reference and the members. `further` gives more
    columns for the codes of a grouping."""
    tables = [_grouped(found, test, *grouping) for grouping in tested]
    if further:
        pairs = zip(tables, tested, strict=True)
        tables = [table.assign(**further(found, codes)) for table, (_, codes, _) in pairs]
    table = pd.concat(tables, ignore_index=True)
    table["p_value"] = corrected(table["p_value"].mask(table["small"]).to_numpy())
    return table.assign(differs=table["p_value"] < LEVEL)


def _grouped(
    found: RashomonSet, test: Decided | None, name: str, codes: np.ndarray, names: list[str]
) -> pd.DataFrame:
    rows, samples = np.bincount(codes), found.samples
    table: dict[str, Any] = {"grouping": name, "group": names, "rows": rows, "small": rows < SMALL}
    if test:
        table |= _contested(found, test, codes)
    if "capacity_bits" in samples:
        samples = samples.assign(capacity=np.exp2(samples["capacity_bits"]))
    for metric in (metric for metric in found.task.metrics if metric not in OF_DECISIONS):
        mean, error = (
            samples[metric].groupby(codes).mean(),
            Z * samples[metric].groupby(codes).sem(),
        )
        table |= _interval(
            metric, mean, (mean - error).clip(int(metric == "capacity")), mean + error
        )
    if test:
        table |= _rates(test, codes)
        contested = table["contested"].to_numpy(float, na_value=np.nan)
        rest, p_value = contested, shares_differ(contested, rows, rows >= SMALL)
    else:
        values = samples[found.task.spread]
        errors = (samples["reference_prediction"] - samples["label"]).abs()
        table["mean_absolute_error"] = errors.groupby(codes).mean()
        rest, p_value = np.bincount(codes, values), values_differ(values, codes)
    return pd.DataFrame(table | {"among_the_rest": among_the_rest(rest, rows), "p_value": p_value})


def among_the_rest(totals: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each group, the mean over all other rows."""
    return (totals.sum() - totals) / np.where(rows < rows.sum(), rows.sum() - rows, np.nan)


def _contested(found: RashomonSet, test: Decided, codes: np.ndarray) -> dict[str, Any]:
    dissent = Dissent(test.decisions[0], codes).after(test.decisions[1:])
    counts, nothing = {"contested": dissent.contested}, np.full(len(dissent.rows), np.nan)
    if found.task.top_share is not None:
        drop_out = np.bincount(codes, test.decisions[0] * (dissent.against > 0))
        counts |= {"drop_out": drop_out, "get_in": dissent.contested - drop_out}
    table: dict[str, Any] = {
        name: pd.array(count if found.is_measured else nothing, "Int64")
        for name, count in counts.items()
    }
    for metric in OF_DECISIONS:
        share = getattr(dissent, metric) if found.is_measured else nothing
        table |= _interval(metric, share, *wilson(share, dissent.rows))
    return table


def _rates(test: Decided, codes: np.ndarray) -> dict[str, np.ndarray]:
    table: dict[str, np.ndarray] = {}
    nothing = np.full((1, codes.max() + 1), np.nan)
    for measure in ("selection_rate", "error_rate", "true_positive_rate", "false_positive_rate"):
        rates = (test.rates(measure, codes) or [nothing])[0]
        table |= {measure: rates[0], f"{measure}_min": rates.min(0), f"{measure}_max": rates.max(0)}
    return table


def _interval(name: str, *values: Any) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
