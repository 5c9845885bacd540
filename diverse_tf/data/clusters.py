"""Find the rows that belong together, such as one patient's visits or the copies of one row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.checks.overlap import oversampled_copies
from diverse_tf.data.prepared import COPIES
from diverse_tf.data.roles import Roles
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table, as_pandas, as_texts
from diverse_tf.errors import DiverseError, caveat, check_choice

LEAST_CLUSTERS = 5

_NONE = "none"


def with_clusters(
    splits: Mapping[str, Split],
    x: Mapping[str, Any],
    roles: Roles,
    test_ids: Mapping[str, Any],
    is_one_table: bool,
) -> tuple[dict[str, Split], str | None]:
    """Return the splits with their clusters, and in words which training rows go together.

    Clusters come from the option `roles.clusters`, or else from ids that repeat, or else from
    oversampled copies. The option "none" turns them off, unless a column has that name. A split
    gets clusters only if some of its rows share one, and the words are None if train gets none. `x`
    has each split's table or other inputs as the user gave them, and `test_ids` has the test rows'
    ids under their column's name.
    """
    tables = {name: part for name, part in x.items() if isinstance(part, Table)}
    is_a_name = isinstance(roles.clusters, str)
    if is_a_name and roles.clusters == _NONE and not any(t.get(_NONE) for t in tables.values()):
        return dict(splits), None
    if roles.clusters is None:
        clusters, description = _by_default(splits, tables, roles.ids, test_ids)
    else:
        texts = _of_a_column(x, roles.clusters) if is_a_name else _of_values(splits, x, roles)
        if is_one_table:
            texts = {"train": next(iter(texts.values()))}
        elif not is_a_name and "test" not in roles.cluster_values():
            raise DiverseError(
                "The intervals need the test rows' clusters too. Pass clusters={'train': ..., "
                "'test': ...}, with None for test if each of its rows stands alone."
            )
        _note_doubts(texts)
        clusters = {name: _numbered(values) for name, values in texts.items()}
        description = _rows_with(roles.clusters) if is_a_name else "the rows of a cluster"
        if "train" in clusters and (count := clusters["train"].max() + 1) < LEAST_CLUSTERS:
            raise DiverseError(
                f"The training rows fall into only {count} clusters, and a share of so few cannot "
                f"be left out. Name a column with {LEAST_CLUSTERS} values or more as --clusters "
                "(clusters=)."
            )
    shared = {name: codes for name, codes in clusters.items() if codes.max() + 1 < len(codes)}
    clustered = {name: replace(splits[name], clusters=codes) for name, codes in shared.items()}
    return {**splits, **clustered}, description if "train" in shared else None


def _by_default(
    splits: Mapping[str, Split], tables: Mapping[str, Table], ids: Any, test_ids: Mapping[str, Any]
) -> tuple[dict[str, np.ndarray], str]:
    """Return cluster numbers by split where the user named none, and words for those of train.

    Rows with the same id are a cluster. `ids` is the user's option, which may name a column of
    every table. If no ids group the training rows, the copies that oversampling made do.
    """
    texts = {}
    if test_ids:
        [values] = test_ids.values()
        texts["test"] = pd.Series(values)
    if isinstance(ids, str):
        texts |= {name: table.texts(ids) for name, table in tables.items() if table.get(ids)}
    clusters = {}
    for name, values in texts.items():
        codes = _numbered(values)
        # A column with hardly any values names no cases.
        if len(codes) == len(splits[name]) and LEAST_CLUSTERS <= codes.max() + 1 < len(codes):
            clusters[name] = codes
    if "train" in splits and "train" not in clusters:
        others = [split for name, split in splits.items() if name != "train"]
        return clusters | {"train": oversampled_copies(splits["train"], others)}, COPIES
    return clusters, _rows_with(ids)


def _note_doubts(texts: Mapping[str, pd.Series]) -> None:
    """Note a caveat for rows without a cluster, and for clusters on both sides of the split."""
    if blanks := sum(int((values == "").sum()) for values in texts.values()):
        caveat(
            "blank_clusters",
            f"{blanks:,} rows have no cluster, so each counts as one of its own. If they belong to "
            "others, the churn is higher than it reads.",
        )
    if "train" not in texts or "test" not in texts:
        return
    test = texts["test"]
    if shared := int((test.isin(texts["train"]) & (test != "")).sum()):
        caveat(
            "shared_clusters",
            f"{shared:,} of the {len(test):,} test rows are from clusters that have training rows "
            "too. On new clusters, the model may be less accurate and less steady.",
        )


def _rows_with(column: Any) -> str:
    return f"rows with the same {column!r}"


def _of_a_column(x: Mapping[str, Any], column: str) -> dict[str, pd.Series]:
    """Return each split's values in the column that names its clusters. Each must be a table."""
    for name, part in x.items():
        if not isinstance(part, Table):
            raise DiverseError(
                f"clusters={column!r} names a column, but {name} is no table. Pass the values by "
                "split, as clusters={'train': ..., 'test': ...}."
            )
    return {name: table.texts(column) for name, table in x.items()}


def _of_values(
    splits: Mapping[str, Split], x: Mapping[str, Any], roles: Roles
) -> dict[str, pd.Series]:
    """Return the clusters that the user gave as values, as text by split, in the rows' order."""
    texts = {}
    for name, values in roles.cluster_values().items():
        check_choice("split in clusters,", name, splits)
        if values is None:
            continue
        values = aligned(as_pandas(values), index_of(x[name]), f"the clusters of {name}")
        count = len(splits[name])
        if np.shape(values) not in ((count,), (count, 1)):
            raise DiverseError(
                f"clusters must name a column, or have one value for each of the {count:,} rows of "
                f"{name}. It has the shape {np.shape(values)}."
            )
        texts[name] = as_texts(pd.Series(np.asarray(values, object).ravel()))
    return texts


def _numbered(texts: pd.Series) -> np.ndarray:
    """Number the clusters from 0. A row with a blank is a cluster of its own."""
    codes = pd.factorize(texts.mask(texts == ""))[0]
    is_blank = codes < 0
    codes[is_blank] = codes.max() + 1 + np.arange(is_blank.sum())
    return codes
