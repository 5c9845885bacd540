"""A join of two estimators is their weighted mean, as one model of the new one's type."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from diverse_tf.data.roles import Roles
from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap, Encoded
from diverse_tf.models.estimators.files import read_model, suffix_of, write_model
from diverse_tf.models.estimators.model import EstimatorModel
from diverse_tf.models.files import Loading
from diverse_tf.models.peers import adapt_like
from diverse_tf.steps.context import Context

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

NUMBERS = ["age", "debt"]
COLUMNS = [*NUMBERS, "town"]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def table(rows, seed, towns):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(18, 70, rows), "debt": rng.normal(5, 2, rows)})
    frame["town"] = rng.choice(list(towns), rows)
    frame["amount"] = (frame["age"] - 44) / 15 - (frame["debt"] - 5) / 2 + rng.normal(size=rows)
    frame["amount"] += frame["town"].map(lambda town: ord(town) % 3 - 1)
    return frame.assign(two=frame["amount"] > 0, three=np.digitize(frame["amount"], [-0.7, 0.7]))


# One town is gone and two are new, so the columns and the codes of the others have moved.
OLD, NEW, LATER = table(300, 0, "cdef"), table(500, 1, "abcde"), table(400, 2, "abcde")


def encoded(last, **options):
    encoding = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["town"]), **options
    )
    return make_pipeline(encoding, last)


def joining(new, old, target, rows=NEW):
    splits = dict.fromkeys(("train", "val", "test"), rows[[*COLUMNS, target]])
    context = Context.read(EstimatorModel(new), splits, Roles(target=target), 0)
    data = context.data()
    inputs = data.splits["train"].inputs
    previous = adapt_like(old, context.model, data.annotations, inputs)
    return context.model.join_with(previous, inputs)


def outputs(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows[COLUMNS])


def mean_of(new, old, share, rows):
    """Return the weighted mean of two models' quantities, or of their logits."""
    first, second = outputs(new, rows), outputs(old, rows)
    if first.ndim == 1:
        return (1 - share) * first + share * second
    return softmax((1 - share) * np.log(first) + share * np.log(second), axis=1)


def assert_joins(new, old, target, folder, rows=NEW, later=LATER):
    before = outputs(new, later), outputs(old, later)
    joined = joining(new, old, target, rows).at(0.3)
    write_model(joined, path := folder / f"model{suffix_of(joined)}")
    loaded = read_model(path, Loading())
    assert type(joined) is type(loaded) is type(new)
    np.testing.assert_allclose(outputs(loaded, later), mean_of(new, old, 0.3, later), atol=1e-4)
    again = joining(new, loaded, target, rows).at(0.5)
    np.testing.assert_allclose(outputs(again, later), mean_of(new, old, 0.15, later), atol=1e-4)
    assert all(map(np.array_equal, before, (outputs(new, later), outputs(old, later))))


def boosted(**options):
    return lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, **options)


CLASSIFIERS = {
    "lightgbm": boosted,
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=8, n_jobs=1),
    "catboost": lambda: CatBoostClassifier(8, **QUIET),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8),
    "linear": LogisticRegression,
}
REGRESSORS = {
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=8, n_jobs=1),
    "catboost": lambda: CatBoostRegressor(8, **QUIET),
    "histogram": lambda: HistGradientBoostingRegressor(max_iter=8),
    "linear": Ridge,
}


@pytest.mark.parametrize("target", ["two", "three", "amount"])
@pytest.mark.parametrize("family", CLASSIFIERS)
def test_pipelines_whose_encoders_saw_other_rows(family, target, tmp_path):
    make = (REGRESSORS if target == "amount" else CLASSIFIERS)[family]
    old, new = (encoded(make()).fit(rows[COLUMNS], rows[target]) for rows in (OLD, NEW))
    assert_joins(new, old, target, tmp_path)


@pytest.mark.parametrize("family", ["lightgbm", "xgboost", "catboost", "histogram"])
@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()])
def test_missing_values_in_equal_and_in_other_encodings(family, scaler, tmp_path):
    old, new = (
        make_pipeline(make_column_transformer((scaler, NUMBERS)), CLASSIFIERS[family]()).fit(
            with_gaps(rows)[COLUMNS], rows["two"]
        )
        for rows in (OLD, NEW)
    )
    assert_joins(new, old, "two", tmp_path, with_gaps(NEW), with_gaps(LATER))


@pytest.mark.parametrize("family", ["lightgbm", "xgboost", "linear"])
def test_sparse_rows(family, tmp_path):
    old, new = (
        encoded(CLASSIFIERS[family](), sparse_threshold=1).fit(rows[COLUMNS], rows["two"])
        for rows in (OLD, NEW)
    )
    assert_joins(new, old, "two", tmp_path)


def with_gaps(rows, towns=None):
    town = pd.Categorical(rows["town"], towns and list(towns))
    return rows.assign(town=town, debt=rows["debt"].mask(rows["age"] % 7 == 0))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y: boosted(min_data_per_group=5).fit(x, y),
        lambda x, y: HistGradientBoostingClassifier(max_iter=8, categorical_features=[2]).fit(x, y),
        lambda x, y: lightgbm.train(
            {"objective": "regression", "verbose": -1, "min_data_per_group": 5},
            lightgbm.Dataset(x, y),
            8,
        ),
    ],
    ids=["lightgbm", "histogram", "booster"],
)
def test_categories_of_the_librarys_own_and_missing_values(make, tmp_path):
    old, new = (make(with_gaps(rows)[COLUMNS], 1 * rows["two"]) for rows in (OLD, NEW))
    assert_joins(new, old, "two", tmp_path, with_gaps(NEW), with_gaps(LATER))


def test_catboosts_own_categories_are_refused():
    model = CatBoostClassifier(3, cat_features=["town"], **QUIET).fit(NEW[COLUMNS], NEW["two"])
    with pytest.raises(DiverseError, match="cannot save an exact sum"):
        joining(model, model, "two")


def test_xgboosts_categories_in_another_order(tmp_path):
    # XGBoost refuses a category that it has not seen, so the previous model knows them all.
    tables = with_gaps(table(300, 0, "abcde"), "edcab"), with_gaps(NEW)
    options = {"n_estimators": 8, "enable_categorical": True, "max_cat_to_onehot": 1}
    old, new = (xgboost.XGBClassifier(**options).fit(t[COLUMNS], t["two"]) for t in tables)
    assert_joins(new, old, "two", tmp_path, tables[1], with_gaps(LATER))


@pytest.mark.parametrize("library", [lightgbm.LGBMClassifier, xgboost.XGBClassifier])
def test_models_that_stopped_early_predict_with_all_the_joined_trees(library, tmp_path):
    def fitted(rows):
        model = encoded(library(learning_rate=0.6, early_stopping_rounds=3, verbosity=0, n_jobs=1))
        x = model[0].fit_transform(rows[COLUMNS])
        model[-1].fit(x[50:], rows["two"][50:], eval_set=[(x[:50], rows["two"][:50])])
        return model

    assert_joins(fitted(NEW), fitted(OLD), "two", tmp_path)


def test_a_search_stays_a_search():
    old, new = (
        GridSearchCV(encoded(Ridge()), {"ridge__alpha": [1, 9]}).fit(rows[COLUMNS], rows["amount"])
        for rows in (OLD, NEW)
    )
    joined = joining(new, old, "amount").at(0.4)
    assert type(joined) is GridSearchCV
    np.testing.assert_allclose(outputs(joined, LATER), mean_of(new, old, 0.4, LATER))


@pytest.mark.parametrize(
    ("forest", "target"), [(RandomForestClassifier, "three"), (ExtraTreesRegressor, "amount")]
)
def test_a_forest_gives_the_share_by_the_number_of_trees(forest, target, tmp_path):
    old, new = (
        encoded(forest(6, random_state=0)).fit(rows[COLUMNS], rows[target]) for rows in (OLD, NEW)
    )
    join = joining(new, old, target)
    write_model(join.at(0.5), tmp_path / "model.skops")
    joined = read_model(tmp_path / "model.skops", Loading())
    mean = (outputs(new, LATER) + outputs(old, LATER)) / 2
    np.testing.assert_allclose(outputs(joined, LATER), mean, atol=1e-9)
    assert (join.trees(0.3), join.nearest_share(0.3)) == (9, 1 / 3)
    assert joining(new, joined, target).trees(0.5) == 12


def reduced():
    return make_pipeline(
        make_column_transformer((make_pipeline(StandardScaler(), PCA()), NUMBERS)), boosted()
    )


@pytest.mark.parametrize(
    ("make_new", "make_old", "reason"),
    [
        (reduced, reduced, "encode the rows differently"),
        (boosted, LogisticRegression, "is a LogisticRegression, and yours a LGBMClassifier"),
        (boosted, lambda: boosted(sigmoid=2.0), "does not give its own predictions"),
        (boosted, lambda: CalibratedClassifierCV(boosted(), cv=2), "is calibrated"),
        (lambda: boosted(monotone_constraints=[1, *[0] * 6]), boosted, "monotone constraint"),
        (lambda: boosted(interaction_constraints=[[0], [1]]), boosted, "interaction_constraints"),
        (
            lambda: xgboost.XGBClassifier(n_estimators=3, monotone_constraints="(1,0)"),
            lambda: xgboost.XGBClassifier(n_estimators=3, monotone_constraints="(1,-1)"),
            None,
        ),
        (
            lambda: HistGradientBoostingClassifier(max_iter=3, monotonic_cst=[1, *[0] * 6]),
            lambda: HistGradientBoostingClassifier(max_iter=3),
            "monotone constraint",
        ),
        (
            lambda: CatBoostClassifier(5, monotone_constraints={0: 1}, **QUIET),
            CLASSIFIERS["catboost"],
            "monotone constraint",
        ),
    ],
)
def test_a_join_that_would_be_wrong_is_refused_with_the_reason(make_new, make_old, reason):
    def fitted(make, rows):
        return (make() if make is reduced else encoded(make())).fit(rows[COLUMNS], rows["two"])

    new, old = fitted(make_new, NEW), fitted(make_old, OLD)
    if reason:
        with pytest.raises(DiverseError, match=reason):
            joining(new, old, "two")
    else:  # the previous model has the constraint too, so the join keeps it
        ages = pd.DataFrame({"age": range(18, 70), "debt": 5.0, "town": "c"})
        assert (np.diff(outputs(joining(new, old, "two").at(0.5), ages)[:, 1]) >= 0).all()


@pytest.mark.parametrize("is_strict", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_moved_threshold_splits_the_rows_as_the_old_one_did(dtype, is_strict):
    rng = np.random.default_rng(0)
    goes_left = np.less if is_strict else np.less_equal
    for _ in range(30):
        raw = rng.integers(100, size=(60, 3)).astype(float)
        old = (raw - rng.normal(50, 5)) / rng.uniform(0.1, 30)
        new = np.log1p(raw[:, ::-1]) * rng.uniform(0.1, 30)
        match = ColumnMap(Encoded.of(old), Encoded.of(new)).number(0)
        old_values, new_values = old[:, :1].astype(dtype), new[:, 2:].astype(dtype)
        # Those on a value are the hard ones.
        thresholds = np.append(old_values, rng.normal(0, 9, 20).astype(dtype)).astype(float)
        moved = match.thresholds(thresholds, dtype, is_strict)
        assert match.position == 2
        assert (goes_left(old_values, thresholds) == goes_left(new_values, moved)).all()
