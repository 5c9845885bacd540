"""The exact set of a logistic regression: beside rashomon-py on COMPAS, and on 12,000 Adult rows.

Each time is the median of three runs, on the clock. The comparison needs `pip install rashomon-py`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import diverse_tf as dv
from diverse_tf.search.exact.convex_set import ConvexSet
from diverse_tf.search.exact.losses import Logistic
from diverse_tf.search.exact.surface import Surface, distinct_rows
from experiments.benchmarks import command
from experiments.networks.tables import read_table

_EPSILON = 0.01
_RUNS = 3
_COMPAS = ["age", "priors_count", "juv_fel_count", "juv_misd_count", "sex", "c_charge_degree"]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return what `work` returns, and the median of its times."""
    seconds = []
    for _ in range(_RUNS):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return result, float(np.median(seconds))


def can_flip(model: np.ndarray, val: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return whether each of the `rows` flips within ε. The matrices have a constant column."""
    exact = ConvexSet(Surface(Logistic(), model[None], val, y), _EPSILON)
    distinct, places = distinct_rows(rows)
    readings = -np.sign(rows[distinct] @ model)[:, None, None] * rows[distinct, None]
    return exact.reaches(readings, np.zeros(len(distinct)))[places] == 1


def beside_rashomon_py() -> None:
    """Compare the two on one set: with next to no penalty, and the best fit as the model."""
    from rashomon import RashomonSet

    table = read_table("compas")
    x = StandardScaler().fit_transform(pd.get_dummies(table[_COMPAS], drop_first=True))
    y = table["two_year_recid"].to_numpy()
    theirs = RashomonSet(
        C=1e9, epsilon=_EPSILON, epsilon_mode="absolute", fit_intercept=True, tol=1e-9
    )
    expected, their_seconds = timed(lambda: theirs.fit(x, y).can_flip(x))
    design = np.insert(x, 0, 1, axis=1)
    model = np.append(theirs.intercept_, theirs.coef_)
    found, seconds = timed(lambda: can_flip(model, design, y, design))
    exact = ConvexSet(Surface(Logistic(), model[None], design, y), _EPSILON)
    each = np.eye(len(model))[:, None]
    ranges = np.column_stack([-exact.highest(-each), exact.highest(each)])
    click.echo(
        f"COMPAS, {len(x):,} rows: {found.sum():,} can flip, in {seconds:.3f} s. rashomon-py: "
        f"{expected.sum():,} in {their_seconds:.1f} s, {their_seconds / seconds:.0f} times as "
        f"long. They differ on {(found != expected).sum()} rows, and on a coefficient's bound by "
        f"up to {np.abs(ranges - theirs.coef_extremes()).max():.1e}."
    )


def on_adult() -> None:
    """Time the ambiguity alone, and then whole audits with and without the exact tables."""
    table = read_table("adult").drop(columns="split")
    test, val, train = table[:12_000], table[12_000:17_000], table[17_000:]
    x = train.drop(columns="income")
    numbers = x.select_dtypes("number").columns
    encoder = make_column_transformer(
        (StandardScaler(), numbers),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            x.columns.difference(numbers),
        ),
    )
    model = make_pipeline(encoder, LogisticRegression(max_iter=1000)).fit(x, train["income"])
    on_val, on_test = (np.insert(encoder.transform(rows), 0, 1, axis=1) for rows in (val, test))
    terms = np.append(model[-1].intercept_, model[-1].coef_)
    y = (val["income"] == model.classes_[1]).to_numpy(int)
    found, seconds = timed(lambda: can_flip(terms, on_val, y, on_test))
    click.echo(
        f"Adult, {len(test):,} rows, {len(val):,} validation rows and {len(terms)} coefficients: "
        f"an exact ambiguity of {found.mean():.2%} in {seconds:.1f} s."
    )
    audit = partial(dv.audit, model, train, val, test, target="income", progress=False)
    aimed, aimed_seconds = timed(partial(audit, method="aimed"))
    result, seconds = timed(partial(audit, method="exact"))
    unsolved = result.summary["exact"]["unsolved_rows"]
    differing = (found != (result.samples["flip_cost"] <= _EPSILON)).sum()
    click.echo(
        f"The whole audit, with each row's bounds and flip cost, takes {seconds:.1f} s, and "
        f"differs on {differing} rows; {unsolved} did not converge. "
        f"The aimed search finds {aimed.summary['ambiguity']:.2%} in {aimed_seconds:.1f} s."
    )


@command(__doc__)
@click.option("--alone", is_flag=True, help="Leave rashomon-py out.")
def main(alone: bool) -> None:
    if not alone:
        beside_rashomon_py()
    on_adult()


if __name__ == "__main__":
    main()
