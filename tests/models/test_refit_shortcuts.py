"""The shortcuts of an estimator's refits, against a plain loop of `clone`, `fit` and `predict`."""

import ctypes
import threading
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

import diverse_tf as dv
from diverse_tf.data.options import filled
from diverse_tf.errors import noting
from diverse_tf.models import threads
from diverse_tf.models.estimators import side_by_side
from diverse_tf.models.estimators.clone_fit import CloneFit
from diverse_tf.models.estimators.wrappers import layers_of
from diverse_tf.models.retrainer import FIRST_CHECK, Recipe, Training
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.workflows.options import ForecastOptions

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

NUMBERS, TEXTS = ["age", "dose"], ["ward", "drug"]
RESAMPLED = Training(0, resample=True)


def patients(rows=500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 80, rows),
            "dose": rng.normal(size=rows),
            "ward": rng.choice(["b", "c", "d"], rows),
            "drug": rng.choice(["x", "y"], rows),
        }
    )
    table.loc[[0, 450], "ward"] = "a"  # some draws lack it, and then every code shifts
    score = table["dose"] + (table["ward"] == "c") + rng.logistic(size=rows)
    return table.assign(sick=np.where(score > 0.5, "yes", "no"))


TABLE = patients()
SPLITS = {"train": TABLE[:300], "val": TABLE[300:400], "test": TABLE[400:]}


def one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore", "sparse_output": False} | options)


def encoded(*later_steps, encoder=None, **options):
    parts = (encoder or one_hot(), TEXTS), (StandardScaler(), NUMBERS)
    return make_pipeline(make_column_transformer(*parts, **options), *later_steps)


def trees(**options):
    return LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, **options)


class Sharpening(Pipeline):
    def predict_proba(self, x):
        squares = super().predict_proba(x) ** 2
        return squares / squares.sum(axis=1, keepdims=True)


class Cautious(RandomForestClassifier):
    def predict(self, x):
        return self.classes_[(self.predict_proba(x)[:, 1] > 0.7).astype(int)]


ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
IMPUTING = make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot(sparse_output=True))
# The model, and the columns that it is fitted to.
MODELS = {
    "bare": (LogisticRegression(), NUMBERS),
    "logistic": (encoded(LogisticRegression()), NUMBERS + TEXTS),
    "lightgbm": (encoded(trees(), encoder=ORDINAL), NUMBERS + TEXTS),
    "forest": (encoded(RandomForestClassifier(4)), NUMBERS + TEXTS),  # its votes tie
    "own predict": (encoded(Cautious(5)), NUMBERS + TEXTS),
    "subclass": (Sharpening(encoded(LogisticRegression()).steps), NUMBERS + TEXTS),
    "tables": (encoded(LogisticRegression()).set_output(transform="pandas"), NUMBERS + TEXTS),
    "sparse": (encoded(trees(), encoder=IMPUTING, sparse_threshold=1), NUMBERS + TEXTS),
    "in place": (make_pipeline(one_hot(), StandardScaler(copy=False), LogisticRegression()), TEXTS),
    "threshold": (
        encoded("passthrough", FixedThresholdClassifier(LogisticRegression(), threshold=0.3)),
        NUMBERS + TEXTS,
    ),
}


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(side_by_side, "usable_cores", lambda: 3)
    monkeypatch.setattr(side_by_side, "_LEAST_LINEAR_ROWS", 0)


def retrainer_of(model, columns=NUMBERS + TEXTS, **options):
    model = clone(model).fit(SPLITS["train"][columns], SPLITS["train"]["sick"])
    with noting():
        context = dv.Study(model, *SPLITS.values(), target="sick")._context
        retrainer = context.model.retrainer(context.data(), filled(ForecastOptions, options))
    retrainer.load(None, 1)
    return retrainer


def plain_fit(retrainer, refit, model, columns):
    rows = SPLITS["train"].iloc[retrainer.row_draw.rows(refit.training, refit.number)]
    seeds = [name for name in model.get_params() if name.endswith("random_state")]
    model = clone(model).set_params(**dict.fromkeys(seeds, refit.details["seed"]))
    return model.fit(rows[columns], rows["sick"])


def assert_same_predictions(refit, plain, columns):
    for split in ("val", "test"):
        x = SPLITS[split][columns]
        np.testing.assert_array_equal(refit.arrays[split], np.float32(plain.predict_proba(x)))
        np.testing.assert_array_equal(refit.arrays[f"{split}_decisions"], plain.predict(x) == "yes")
        np.testing.assert_array_equal(refit.model.wrapped.predict_proba(x), plain.predict_proba(x))


@pytest.mark.parametrize("name", MODELS)
def test_refits_are_those_of_a_plain_loop(name):
    model, columns = MODELS[name]
    retrainer = retrainer_of(model, columns)
    refits = list(retrainer.fit(range(7), RESAMPLED))
    assert {0 in retrainer.row_draw.rows(RESAMPLED, number) for number in range(7)} == {True, False}
    for refit in refits:
        plain = plain_fit(retrainer, refit, model, columns)
        assert_same_predictions(refit, plain, columns)
        *_, last = layers_of(refit.model.wrapped)
        *_, plain_last = layers_of(plain)
        assert last.get_params() == plain_last.get_params()
        assert list(refit.model.wrapped.feature_names_in_) == columns
    [on_all_rows] = retrainer.fit([0], Training(0))
    train = SPLITS["train"]
    accuracy = np.mean(on_all_rows.model.wrapped.predict(train[columns]) == train["sick"])
    assert on_all_rows.train_accuracy == accuracy


def test_a_model_without_probabilities_keeps_its_own_decisions():
    model = encoded(RidgeClassifier())
    retrainer = retrainer_of(model)
    [refit] = retrainer.fit([0], RESAMPLED)
    plain = plain_fit(retrainer, refit, model, NUMBERS + TEXTS)
    x = SPLITS["test"][NUMBERS + TEXTS]
    np.testing.assert_array_equal(refit.arrays["test_decisions"], plain.predict(x) == "yes")
    np.testing.assert_allclose(
        refit.arrays["test"][:, 1], 1 / (1 + np.exp(-plain.decision_function(x))), 1e-6
    )


def test_another_recipe_shares_nothing_that_it_does_otherwise():
    retrainer = retrainer_of(encoded(trees()))
    others = [
        encoded(trees(num_leaves=3)),
        encoded(LogisticRegression(solver="liblinear"), encoder=one_hot(max_categories=2)),
        make_pipeline(make_column_transformer((one_hot(), TEXTS[::-1])), LogisticRegression()),
    ]
    for position, other in enumerate(others):
        fitted = clone(other).fit(TABLE[NUMBERS + TEXTS], TABLE["sick"])
        training = RESAMPLED._replace(recipe=Recipe(str(position), CloneFit(fitted)))
        for refit in retrainer.fit(range(3), training):
            plain = plain_fit(retrainer, refit, other, NUMBERS + TEXTS)
            assert_same_predictions(refit, plain, NUMBERS + TEXTS)


def test_each_split_is_encoded_and_predicted_once(monkeypatch):
    retrainer = retrainer_of(encoded(trees()))
    numbers = [number for number in range(9) if 0 in retrainer.row_draw.rows(RESAMPLED, number)]
    list(retrainer.fit(numbers[:1], RESAMPLED))
    calls = []

    def counted(kind, method):
        original = getattr(kind, method)

        def call(self, x, *args, **options):
            calls.append((kind, len(x)))
            return original(self, x, *args, **options)

        monkeypatch.setattr(kind, method, call)

    counted(OneHotEncoder, "transform")
    counted(LGBMClassifier, "predict_proba")
    monkeypatch.setattr(RowDraw, "unknown_to", lambda *_: [])  # such as an age that it lacks
    list(retrainer.fit(numbers[1:2], RESAMPLED))
    # The encoder transforms only the rows that it is fitted to.
    assert calls == [
        (OneHotEncoder, 300),
        *((LGBMClassifier, len(SPLITS[name])) for name in ("val", "test")),
    ]


def test_large_refits_leave_the_memory_and_come_back_the_same(monkeypatch):
    monkeypatch.setattr("diverse_tf.models.estimators.refit._MOST_KEPT_BYTES", 0)
    model, columns = MODELS["forest"]
    retrainer = retrainer_of(model, columns)
    refits = list(retrainer.fit(range(3), RESAMPLED))
    models = retrainer.models(refits)
    monkeypatch.setattr(retrainer, "fit", None)  # none is trained again
    x = SPLITS["test"][columns]
    for member in (2, 0, 1):
        plain = plain_fit(retrainer, refits[member], model, columns)
        np.testing.assert_array_equal(
            models.export(member).predict_proba(x), plain.predict_proba(x)
        )
    assert all(refit.model is None for refit in refits)


def lightgbm_cap():
    """Return the most threads that LightGBM may use, or -1 for no limit."""
    cap = ctypes.c_int()
    lightgbm.basic._LIB.LGBM_GetMaxThreads(ctypes.byref(cap))
    return cap.value


def watching_fits(monkeypatch, watch):
    original = LGBMClassifier.fit

    def fit(self, *args, **options):
        watch(self)
        return original(self, *args, **options)

    monkeypatch.setattr(LGBMClassifier, "fit", fit)


def test_learners_are_fitted_at_once_on_one_core_each_with_the_callers_settings(monkeypatch):
    retrainer = retrainer_of(encoded(trees()))
    all_three, seen = threading.Barrier(3, timeout=60), []

    def watch(_):
        all_three.wait()
        seen.append((lightgbm_cap(), sklearn.get_config()["working_memory"]))

    watching_fits(monkeypatch, watch)
    filters = list(warnings.filters)
    with sklearn.config_context(working_memory=7):
        list(retrainer.fit(range(6), RESAMPLED))
    assert seen == [(1, 7)] * 6 and warnings.filters == filters
    assert lightgbm_cap() == -1


def test_the_users_steps_never_run_at_once():
    running, overlaps = [], []

    def step(x):
        running.append(None)
        threading.Event().wait(0.002)  # lets any other thread run
        overlaps.append(len(running) > 1)
        running.pop()
        return x

    retrainer = retrainer_of(encoded(FunctionTransformer(step), trees()))
    assert len(list(retrainer.fit(range(6), RESAMPLED))) == 6 and not any(overlaps)


def test_further_checks_of_the_recipe_use_the_models_own_threads(monkeypatch):
    retrainer = retrainer_of(encoded(trees()))
    seen = []
    watching_fits(monkeypatch, lambda _: seen.append(lightgbm_cap()))
    list(retrainer.fit(range(FIRST_CHECK, FIRST_CHECK + 3), Training(0)))
    assert seen == [1, -1, -1]


def test_one_job_is_one_thread(monkeypatch):
    retrainer = retrainer_of(encoded(trees()), jobs=1)
    seen = set()
    watching_fits(monkeypatch, lambda _: seen.add(threading.current_thread()))
    list(retrainer.fit(range(3), RESAMPLED))
    assert seen == {threading.current_thread()}


def test_a_fit_that_fails_in_a_thread_is_reported_and_blocks_no_other(monkeypatch):
    retrainer = retrainer_of(encoded(trees()))
    watching_fits(monkeypatch, lambda _: 1 / 0)
    with pytest.raises(dv.DiverseError, match=r"(?s)training failed .*ZeroDivisionError"):
        list(retrainer.fit(range(3), RESAMPLED))


@pytest.mark.parametrize(("limit", "expected"), [("1", 1), ("3", 3), ("", 8), ("0", 8), ("4,2", 8)])
def test_a_pools_limit_on_threads_is_kept(limit, expected, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads.usable_cores() == expected


def test_a_librarys_warning_in_the_threads_comes_once_and_under_the_users_filters(monkeypatch):
    retrainer = retrainer_of(encoded(trees()))

    def warn_without_any_filter(_):
        warnings.resetwarnings()  # as scikit-learn does around each part of a pipeline
        warnings.warn("heard", UserWarning, stacklevel=1)
        warnings.warn("ignored", UserWarning, stacklevel=1)

    watching_fits(monkeypatch, warn_without_any_filter)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings("ignore", "ignored")
        list(retrainer.fit(range(6), RESAMPLED))
    assert [str(each.message) for each in caught] == ["heard"]
