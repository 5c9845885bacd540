"""Made-up applicants, and quick reviews of models of them."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv

COLUMNS = ["a", "b", "c"]
QUICK = {"candidates": 8, "retrainings": 8, "goals": [], "rank_features": False, "progress": False}


def applicants(rows, seed, shift=0.0, gap=0.0, women=0.5, slope=3.0):
    """`gap` lowers the women's first column, and `shift` moves everyone's log-odds."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=COLUMNS)
    is_woman = rng.permutation(rows) < round(women * rows)
    table["a"] -= gap * is_woman
    is_approved = rng.random(rows) < expit(slope * (table["a"] + 0.5 * table["b"]) + shift)
    return table.assign(sex=np.where(is_woman, "f", "m"), y=np.where(is_approved, "yes", "no"))


def splits(test_rows=3000, seed=0, train_rows=3000, **options):
    sizes = train_rows, 1500, test_rows
    return [applicants(rows, [seed, k], **options) for k, rows in enumerate(sizes)]


def linear(train, **options):
    return LogisticRegression(**options).fit(train[COLUMNS], train["y"])


def review(tables, model=None, **options):
    """`model` is by default a logistic regression of the training rows."""
    model = linear(tables[0]) if model is None else model
    with warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
        return dv.review(model, *tables, **{"target": "y", **QUICK, **options})


def lines(result):
    return {line["figure"]: line for line in result.summary["limits"]["lines"]}


def statuses(result):
    return {figure: line["status"] for figure, line in lines(result).items()}


def page_of(result, folder, **options):
    result.report(folder / "page.html", **options)
    return (folder / "page.html").read_text("utf-8")
