import json
from itertools import product
from math import factorial

import keras
import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import diverse_tf as dv
from tests import loans, made
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, WITH_JOB

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

TRAIN, VAL, TEST = SPLITS = made.splits(*made.noisy_table(700, 8, 0), 400, 600)
QUICK = {"method": "rays", "candidates": 3, "rank_features": False, "compile": "graph"}
NEW = WITH_JOB["test"].drop(columns="approved").assign(id=[f"A-{k}" for k in range(400)])


def by_enumeration(score, case, background):
    subsets, width = [*product([False, True], repeat=len(case))], len(case)
    rows = np.where(np.array(subsets)[:, None], case, background).reshape(-1, width)
    worth = dict(zip(subsets, score(rows).reshape(len(subsets), -1).mean(axis=1), strict=True))
    values = np.zeros(width)
    for subset, column in product(subsets, range(width)):
        if not subset[column]:
            share = factorial(sum(subset)) * factorial(width - sum(subset) - 1) / factorial(width)
            values[column] += share * (
                worth[(*subset[:column], True, *subset[column + 1 :])] - worth[subset]
            )
    return values


@pytest.mark.parametrize("kind", ["network", "linear", "trees"])
def test_reasons_are_exact_shapley_values_and_never_an_ignored_column(kind):
    x = TRAIN[0] * (np.arange(8) < 7)
    if kind == "network":
        model = made.fitted(MLPClassifier, x, TRAIN[1], (8,), 10, "sigmoid")
        model.weights[0].assign(model.get_weights()[0] * (np.arange(8) < 7)[:, None])
    else:
        trees = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1)
        model = (trees if kind == "trees" else LogisticRegression()).fit(x, TRAIN[1])

    def score(rows):
        is_keras = isinstance(model, keras.Model)
        return made.outputs(model, rows) if is_keras else model.predict_proba(rows)[:, 1]

    result, case = dv.audit(model, *SPLITS, **QUICK), np.float32([-1, 1, 0.5, 0, -0.3, 2, 1, 3])
    [background], found = result._explainer.background, result.explain(case=case).data["reasons"]
    assert all((row == TRAIN[0]).all(axis=1).any() for row in background)
    effects = {own["feature"]: own["effect"] for own in found}
    exact = by_enumeration(score, case, background)
    np.testing.assert_allclose([effects.get(f"x_{k}", 0) for k in range(8)], exact, atol=2e-6)
    assert "x_7" not in effects and found[0]["feature"] in ("x_0", "x_1")


def encoder():
    return make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", NUMBERS))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    train, folder = WITH_JOB["train"], tmp_path_factory.mktemp("reasons")
    model = make_pipeline(encoder(), LogisticRegression()).fit(
        train[["job", *NUMBERS]], train["approved"]
    )
    dv.forecast(model, **WITH_JOB, **loans.ROLES, retrainings=16, resample=True, out=folder / "run")
    NEW.to_csv(folder / "new.csv", index=False)
    return model, folder


def test_a_live_applicant_gets_a_change_that_fresh_retrainings_approve(stored):
    (model, folder), train = stored, WITH_JOB["train"]
    row = int(np.argmin(abs(model.predict_proba(NEW)[:, 1] - 0.3)))
    flags = f"--id=A-{row}", "--changeable=income:up,job", "--json"
    done = diverse("explain", folder / "run", folder / "new.csv", *flags)
    data, words = json.loads(done.stdout), " ".join(done.stderr.split())
    assert (
        data["score"] == pytest.approx(model.predict_proba(NEW)[row, 1])
        and data["decision"] == "no"
    )
    changed = NEW[row : row + 1].assign(**data["change"]["values"])
    drawn = (train.sample(frac=1, replace=True, random_state=seed) for seed in range(12))
    fresh = [make_pipeline(encoder(), LogisticRegression()).fit(t, t["approved"]) for t in drawn]
    assert np.mean([own.predict(changed) == "yes" for own in [model, *fresh]]) > 0.9
    assert "would be 'yes' if" in words and "no promise" in words
    assert not any(term in words for term in ("member", "epsilon", "Shapley", "Rashomon", "audit"))


def test_a_whole_file_has_a_line_for_each_row_and_none_found_is_an_answer(stored):
    model, folder = stored
    assert diverse("explain", folder / "run", folder / "new.csv").exit_code == 0
    table, result = pd.read_csv(folder / "new-reasons.csv"), dv.load(folder / "run")
    assert table["id"].equals(NEW["id"].reset_index(drop=True))
    assert table["decision"].tolist() == model.predict(NEW).tolist()
    np.testing.assert_allclose(
        table["flip_probability"], result.samples["flip_probability"], atol=1e-5
    )
    row = table["score"].idxmin()
    told = result.explain(case=NEW.iloc[row].to_dict(), changeable={"years": "up"})
    assert told.data["reasons"][0]["feature"] == table["reason_1"][row]
    assert told.data["change"] is None and "No change in years was found" in str(told)
    assert result.explain(row=int(row)).data["reasons"] == told.data["reasons"]


def test_reasons_are_in_the_columns_ahead_of_a_preprocess():
    train, encode = WITH_JOB["train"], encoder().fit(WITH_JOB["train"])
    model = made.fitted(
        MLPClassifier, encode.transform(train), train["approved"], (6,), 20, "sigmoid"
    )
    result = dv.audit(model, **WITH_JOB, **loans.ROLES, preprocess=encode, **QUICK)
    told = result.explain("A-3", case=NEW)
    assert {own["feature"] for own in told.data["reasons"]} == {"job", *NUMBERS}
    assert told.data["features"]["job"] == NEW["job"].iloc[3] and "<circle" in told._repr_html_()
    with pytest.raises(dv.DiverseError, match="diverse review or diverse forecast"):
        result.explain("A-3", case=NEW, changeable="income")


def test_an_image_has_reasons_by_patch_or_says_that_it_has_none():
    splits = [(np.tile(x, 2).reshape(-1, 4, 4), y) for x, y in SPLITS]
    dense = made.fitted(MLPClassifier, np.tile(TRAIN[0], 2), TRAIN[1], (4,), 10, "sigmoid")
    model, case = (
        keras.Sequential([keras.Input((4, 4)), keras.layers.Flatten(), dense]),
        splits[2][0][0],
    )
    assert (
        "only by patch"
        in dv.audit(model, *splits, **QUICK).explain(case=case).data["why_no_reasons"]
    )
    result = dv.audit(model, *splits, **QUICK | {"rank_features": True}, patch_size=2)
    assert result.explain(case=case).data["reasons"][0]["feature"] in ("patch_0_0", "patch_1_0")
