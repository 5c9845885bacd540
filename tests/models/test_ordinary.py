"""What holds for each estimator of the zoo: we measure what it serves, and change nothing."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.special import expit, huber
from sklearn import metrics
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import diverse_tf as dv
from diverse_tf.data.options import filled
from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.readers.table_files import read_table
from diverse_tf.errors import noting
from diverse_tf.models.estimators.files import read_model, store_model
from diverse_tf.models.files import Loading
from diverse_tf.tasks import Regression
from diverse_tf.workflows.options import ForecastOptions
from tests.models.ordinary import CUSTOM_OBJECTS, TABLES, ZOO, fitted

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

QUICK = {"candidates": 4, "epsilon": 0.2, "guards": None, "rank_features": False}


def own_scores(name, model, x):
    """As the model's library gives them, with a column for each class."""
    if not hasattr(model, "predict_proba"):
        return model.predict(x.copy())
    scores = model.predict_proba(x.copy())
    if name == "lightgbm of its own objective":
        return np.column_stack([expit(-scores), expit(scores)])
    return scores / scores.sum(axis=1, keepdims=True)


def as_parquet(table, path):
    columns = {name: own.astype(object).where(own.notna(), None) for name, own in table.items()}
    pl.DataFrame({name: own.tolist() for name, own in columns.items()}).write_parquet(path)


@pytest.mark.parametrize("name", ZOO)
def test_a_run_has_the_models_own_scores_live_and_loaded_and_changes_nothing(name, tmp_path):
    kind, model = ZOO[name], fitted(name)
    tables, copies = kind.tables, kind.tables
    x = tables["test"][[*kind.columns]]
    expected, state = own_scores(name, model, x), pickle.dumps(model)
    result = dv.audit(model, **tables, target=kind.target, **QUICK, out=tmp_path / "run")
    found = result.rashomon_set
    np.testing.assert_allclose(found.reference, expected, rtol=1e-5, atol=1e-5)
    assert len(found) and len(pickle.dumps(model)) == len(state)
    np.testing.assert_array_equal(own_scores(name, model, x), expected)
    for split, table in tables.items():
        pd.testing.assert_frame_equal(table, copies[split])
    if kind.loss:
        assert found.task.error.startswith(kind.loss)
    elif name != "lightgbm of its own objective":
        assert (found.reference_decisions == np.ravel(model.predict(x.copy()))).all()

    live, loaded = result.score(x), dv.load(tmp_path / "run", custom_objects=CUSTOM_OBJECTS)
    x.to_csv(tmp_path / "x.csv", index=False)
    as_parquet(x, tmp_path / "x.parquet")
    for file in ("x.csv", "x.parquet"):
        scored = loaded.score(read_table(tmp_path / file, Reading()))
        pd.testing.assert_frame_equal(scored, live, atol=1e-5)
    np.testing.assert_allclose(
        own_scores(name, loaded.export(0), x), found.predictions[0], rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("name", ZOO)
def test_a_refit_on_the_same_rows_gives_the_model_again(name):
    kind, model = ZOO[name], fitted(name)
    context = dv.Study(model, **kind.tables, target=kind.target)._context
    with noting():
        cloning = context.model.retrainer(context.data(), filled(ForecastOptions, {}) | {"seed": 0})
    again, x = cloning.function(*cloning.rows, 0), kind.tables["test"][[*kind.columns]]
    np.testing.assert_allclose(own_scores(name, again, x), own_scores(name, model, x), atol=1e-5)
    if not kind.loss:
        np.testing.assert_allclose(again.predict(x.copy()), model.predict(x.copy()), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "outside"),
    [
        ("pinball(0.9)", lambda y, mean: metrics.mean_pinball_loss(y, mean, alpha=0.9)),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
        ("tweedie(1.3)", lambda y, mean: metrics.mean_tweedie_deviance(y, mean, power=1.3)),
        ("huber(0.5)", lambda y, mean: huber(0.5, y - mean).mean()),
    ],
)
def test_each_loss_is_that_of_scikit_learn_or_scipy(loss, outside):
    y, mean = np.random.default_rng(0).gamma(2, size=(2, 200))
    assert Regression.judged_by(loss).mean_loss(y, mean) == pytest.approx(outside(y, mean))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_model_with_an_offset_is_refused_with_that_cause(library):
    tables = ZOO[f"{library} {'counts' if library == 'lightgbm' else 'tweedie'}"].tables
    x, y = tables["train"].drop(columns="claims"), tables["train"]["claims"]
    offset = np.random.default_rng(0).normal(-1, 0.2, len(y))
    if library == "lightgbm":
        model = ZOO["lightgbm counts"].make().fit(x, y, init_score=offset)
    else:
        model = ZOO["xgboost tweedie"].make().fit(x, y, base_margin=offset)
    with pytest.raises(dv.DiverseError, match="offset"):
        dv.audit(model, **tables, target="claims", **QUICK)


class MeanEncoder(TransformerMixin, BaseEstimator):
    """It keeps a Series, as those of category_encoders do."""

    def fit(self, x, y):
        self.means_ = pd.Series(y).groupby(x["code"].to_numpy()).mean()
        return self

    def transform(self, x):
        return x.assign(code=x["code"].astype(str).map(self.means_))


@pytest.mark.parametrize("holds", ["pandas", "lambdas"])
def test_a_review_of_what_skops_cannot_save_scores_once_it_is_given_the_model(holds, tmp_path):
    tables = ZOO["ordinal codes"].tables
    x, steps = tables["test"].drop(columns="yes"), [MeanEncoder()]
    if holds == "lambdas":
        steps += [FunctionTransformer(lambda t, k=k: t * k) for k in (2, 3)]
    model = make_pipeline(*steps, LogisticRegression())
    model.fit(tables["train"][x.columns], tables["train"]["yes"].to_numpy())
    live = dv.review(model, **tables, target="yes", **QUICK, retrainings=4, goals=[], out=tmp_path)
    pd.testing.assert_frame_equal(dv.load(tmp_path, model=model).score(x), live.score(x))
    alone = dv.load(tmp_path, custom_objects={"encoder": MeanEncoder})
    if holds == "pandas":
        pd.testing.assert_frame_equal(alone.score(x), live.score(x))
    else:
        with pytest.raises(dv.DiverseError, match=r"model=model"):
            alone.score(x)


def test_the_objects_of_pandas_come_back_from_a_runs_file(tmp_path):
    table = TABLES["test"][:9].assign(at=lambda t: t["joined"].dt.tz_localize("Asia/Tokyo"))
    table["mixed"] = pd.Series([1, "a", None] * 3, dtype=object)
    model = LogisticRegression()
    model.held_ = [table, table.groupby(["job", "is_new"])["debt"].mean(), table["code"].dtype]
    store_model(model, tmp_path / "m.skops", None)
    read, means, dtype = read_model(tmp_path / "m.skops", Loading()).held_
    pd.testing.assert_frame_equal(read, table)
    pd.testing.assert_series_equal(means, model.held_[1])
    assert dtype == table["code"].dtype


class Around(LogisticRegression):
    """It takes a network as a setting, as skorch's estimators may."""

    def __init__(self, module=None):
        super().__init__()
        self.module = module


class Embedder(FunctionTransformer):
    def __init__(self, module=None):
        super().__init__()
        self.module = module


def test_a_trained_network_as_a_setting_is_refused_but_not_its_class_or_an_embedder():
    tables, network = ZOO["in place"].tables, torch.nn.Linear(2, 2)
    rows = tables["train"].drop(columns="yes"), tables["train"]["yes"]
    with pytest.raises(dv.DiverseError, match="trained already"):
        dv.forecast(Around(network).fit(*rows), **tables, target="yes")
    model = make_pipeline(Embedder(network), Around(torch.nn.Linear)).fit(*rows)
    assert len(dv.forecast(model, **tables, target="yes", retrainings=4).rashomon_set) == 4
