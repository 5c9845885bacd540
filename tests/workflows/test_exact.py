"""`method="exact"` and a review's ceiling, held to what the exported models really predict."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import diverse_tf as dv
from diverse_tf.search.exact import limits
from tests.docs.examples import run_examples

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = ["debt", "years"]
COLUMNS = [*NUMBERS, "region"]
QUICK = {"candidates": 8, "rank_features": False}


def table(count, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"debt": rng.normal(size=count), "years": rng.normal(5, 2, count)})
    rows["region"] = rng.choice(["north", "south", "<b>"], count)
    signal = rows["debt"] - 0.3 * (rows["years"] - 5) + 0.5 * (rows["region"] == "north")
    return rows.assign(
        late=(rng.random(count) < expit(signal)).astype(int),
        grade=np.digitize(signal + rng.logistic(size=count), [-1, 1]),
        claims=rng.poisson(np.exp(signal / 2)),
        amount=signal + rng.normal(size=count),
        weight=rng.uniform(0.2, 3, count),
    )


TRAIN, VAL, TEST = table(500, 0), table(400, 1), table(120, 2)


def pipeline(last, target="late"):
    encoder = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(drop="first"), ["region"])
    )
    return make_pipeline(encoder, last).fit(TRAIN[COLUMNS], TRAIN[target])


def audit(model, target="late", val=VAL, **options):
    return dv.audit(model, TRAIN, val, TEST, target=target, method="exact", **QUICK | options)


def said(result):
    return " ".join(repr(result).split())


def chances(model, rows):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows[COLUMNS])[:, 1]
    return np.asarray(model.predict(rows[COLUMNS]))


def weighted_log_loss(y, predictions):
    return log_loss(y, predictions, sample_weight=VAL["weight"])


# The model, its target, the audit's options, and the loss.
CASES = {
    "logistic": (lambda: pipeline(LogisticRegression()), "late", {}, log_loss),
    "weights and a threshold": (
        lambda: pipeline(LogisticRegression(fit_intercept=False)),
        "late",
        {"weights": "weight", "threshold": 0.3},
        weighted_log_loss,
    ),
    "least squares": (
        lambda: pipeline(LinearRegression(), "amount"),
        "amount",
        {"threshold": 0.4},
        mean_squared_error,
    ),
    "poisson": (
        lambda: pipeline(PoissonRegressor(alpha=0.01), "claims"),
        "claims",
        {"threshold": 1.2},
        mean_poisson_deviance,
    ),
    "probit": (
        lambda: smf.probit("late ~ debt + years + region", TRAIN).fit(disp=0),
        "late",
        {},
        log_loss,
    ),
    "glm": (
        lambda: smf.glm(
            "claims ~ debt + years + region", TRAIN, family=sm.families.Poisson()
        ).fit(),
        "claims",
        {"threshold": 1.2},
        mean_poisson_deviance,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_exported_model_attains_its_rows_bound_at_the_edge_of_the_set(name):
    make, target, options, loss = CASES[name]
    model = make()
    result = audit(model, target, **options)
    samples = result.samples
    flippable = samples["flip_cost"] <= 0.01
    assert result.summary["exact"]["ambiguity"] == pytest.approx(flippable.mean())
    assert 0 < flippable.mean() < 1 and flippable[samples["disagreement"] > 0].all()
    cut = options.get("threshold", 0.5)
    assert flippable.equals((samples["lowest_score"] < cut) & (samples["highest_score"] > cut))
    rows = [int(flippable.idxmax()), int(flippable.idxmin())]
    flips = result.flip(rows)
    assert flips.table["status"].tolist() == ["flipped", "impossible within epsilon"]
    before = loss(VAL[target], chances(model, VAL))
    for row in rows:
        exported = flips.export(row)
        bound = "lowest_score" if samples["reference_class"][row] else "highest_score"
        assert chances(exported, TEST)[row] == pytest.approx(samples[bound][row], abs=1e-3)
        rise = loss(VAL[target], chances(exported, VAL)) - before
        assert 0.0099 < rise / (1 if target == "late" else before) <= 0.01


def test_several_classes():
    model = pipeline(LogisticRegression(), "grade")
    result = audit(model, "grade")
    flips = result.flip(range(30))
    assert 0 < flips.table["flipped"].sum() < 30
    before = log_loss(VAL["grade"], model.predict_proba(VAL[COLUMNS]))
    for row, is_flipped in enumerate(flips.table["flipped"]):
        exported = flips.export(row)
        assert (exported.predict(TEST[COLUMNS]) != model.predict(TEST[COLUMNS]))[row] == is_flipped
        assert log_loss(VAL["grade"], exported.predict_proba(VAL[COLUMNS])) <= before + 0.01
    samples = result.samples
    decided = samples["reference_class"].to_numpy()
    for predictions in result.rashomon_set.predictions:
        scores = pd.Series(predictions[np.arange(len(TEST)), decided])
        assert scores.between(samples["lowest_score"], samples["highest_score"]).all()
    # A class cannot lose while it keeps half of the probability, and must if it has under a third.
    can_flip = samples["flip_cost"] <= 0.01
    assert (samples["lowest_score"][can_flip] <= 1 / 2).all()
    assert (samples["lowest_score"][~can_flip] >= 1 / 3).all()
    assert len(result.coefficients) == 2 * 5


def test_without_decisions_the_ranges_are_those_of_the_ellipsoid():
    result = audit(pipeline(LinearRegression(), "amount"), "amount")
    assert "flip_cost" not in result.samples and result.summary["exact"]["ambiguity"] is None
    model = pipeline(LinearRegression(), "amount")
    x = sm.add_constant(model[0].transform(VAL[COLUMNS]))
    best = sm.OLS(VAL["amount"].to_numpy(), x).fit()
    room = 1.01 * mean_squared_error(VAL["amount"], chances(model, VAL)) * len(x) - best.ssr
    half_widths = np.sqrt(room * np.diag(np.linalg.inv(x.T @ x)))
    np.testing.assert_allclose(result.coefficients["highest"], best.params + half_widths, atol=1e-4)
    samples = result.samples
    assert samples["highest"].equals(samples["highest_score"])
    spans = samples["highest_score"] - samples["lowest_score"]
    assert result.summary["prediction_range"] == pytest.approx(spans.mean())
    with pytest.raises(dv.DiverseError, match="no decision to flip"):
        result.flip([0])


def test_a_run_is_saved_shown_and_held_to_limits(tmp_path):
    result = audit(pipeline(LogisticRegression()), out=tmp_path)
    loaded = dv.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.samples, result.samples)
    pd.testing.assert_frame_equal(loaded.coefficients, result.coefficients)
    pd.testing.assert_frame_equal(loaded.flip([0, 1]).table, result.flip([0, 1]).table)
    assert "flip_cost" in pd.read_csv(tmp_path / "samples.csv")
    exact = result.summary["exact"]["ambiguity"]
    sentence = f"Exactly {round(exact * 120)} of the 120 test decisions"
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert sentence in said(loaded) and sentence in page
    assert "standardscaler__debt" in page
    assert result.rashomon_set.dissent.ambiguity < loaded.summary["ambiguity"] == exact
    assert not result.check(max={"ambiguity": exact - 1e-3})
    assert "easier to flip" in said(loaded.explain(row=0))


def test_the_exact_figures_stand_wherever_the_members_would():
    result = audit(pipeline(LogisticRegression()), groups="region")
    samples = result.samples
    can_flip = samples["flip_cost"] <= 0.01
    spans = samples["highest_score"] - samples["lowest_score"]
    assert result.summary["exact"]["figures"] == ["ambiguity", "vpr"]
    assert result.summary["vpr"] == pytest.approx(spans.mean())
    groups = result.groups.set_index("group")
    for column, values in (("ambiguity", can_flip), ("vpr", spans)):
        assert dict(groups[column]) == pytest.approx(dict(values.groupby(TEST["region"]).mean()))
    halfway = result.by_epsilon.iloc[4]
    assert halfway["ambiguity"] == (samples["flip_cost"] <= halfway["epsilon"]).mean()
    assert "guards" not in repr(result) + str(result.summary["caveats"])
    missed_by_the_search = int((can_flip & (samples["disagreement"] == 0)).idxmax())
    assert "Some decide otherwise" in said(result.explain(row=missed_by_the_search))
    assert "none is cheaper" in said(result.explain(row=int(can_flip.idxmin())))
    # A new row must not be given the bounds of the test row in its place.
    assert "exact" not in result.explain(case=TRAIN[COLUMNS][:1]).data


def test_flip_solves_new_rows():
    model = pipeline(LogisticRegression())
    costs = audit(model).samples["flip_cost"][:20]
    flips = dv.flip(model, TEST[COLUMNS][:20], TRAIN, VAL, target="late")
    np.testing.assert_allclose(flips.table["loss_increase"], costs, atol=1e-6)
    row = int(costs.idxmax())
    exported = flips.export(row)
    assert exported.predict(TEST[COLUMNS])[row] != model.predict(TEST[COLUMNS])[row]
    before, after = (log_loss(VAL["late"], chances(each, VAL)) for each in (model, exported))
    assert costs[row] > 0.01 and after - before == pytest.approx(costs[row], rel=1e-2)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("MOST_COEFFICIENTS", "it has 5 coefficients, and the limit is 4"),
        ("MOST_VALIDATION_CELLS", "0 validation rows, and there are 400"),
        ("MOST_WORK", "0 test rows, and there are 120"),
    ],
)
def test_a_size_past_a_limit_is_refused(monkeypatch, limit, words):
    monkeypatch.setattr(limits, limit, 4)
    with pytest.raises(dv.DiverseError, match=f"{words}. Use --method aimed"):
        audit(pipeline(LogisticRegression()))


def test_a_sweep_refuses_the_method():
    with pytest.raises(dv.DiverseError, match="by_epsilon"):
        dv.sweep(pipeline(LogisticRegression()), TRAIN, VAL, TEST, target="late", method="exact")


def test_a_category_that_the_validation_rows_lack_is_free(tmp_path):
    model = pipeline(LogisticRegression())
    result = audit(model, val=VAL[VAL["region"] != "north"], out=tmp_path)
    assert "<td>no bound</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    is_free = TEST["region"] == "north"
    assert result.summary["exact"]["free_rows"] == is_free.sum()
    bounds = result.samples[["lowest_score", "highest_score"]]
    assert (bounds == [0, 1]).all(axis=1).equals(is_free)
    assert "do not pin down" in said(result)
    row = int(is_free.idxmax())
    exported = result.flip([row]).export(row)
    assert exported.predict(TEST[COLUMNS])[row] != model.predict(TEST[COLUMNS])[row]


@pytest.mark.parametrize(
    ("last", "target", "options", "words"),
    [
        (LogisticRegression(), "late", {"guards": "auto"}, "cannot honour guards"),
        (LogisticRegression(), "late", {"top_k": 10}, "under top_k"),
        (HistGradientBoostingClassifier(max_iter=3), "late", {}, "'exact'.*linear"),
        (KNeighborsClassifier(), "late", {}, "is for a linear model"),
        (CalibratedClassifierCV(LogisticRegression(), cv=2), "late", {}, "calibrated"),
        (LinearRegression(), "amount", {"loss": "mae"}, "does not solve the loss 'mae'"),
        (LinearRegression(positive=True), "amount", {}, "held positive"),
    ],
)
def test_what_cannot_be_solved_is_refused(last, target, options, words):
    with pytest.raises(dv.DiverseError, match=words):
        audit(pipeline(last, target), target, **options)


def test_a_review_states_the_bracket(tmp_path):
    model = pipeline(LogisticRegression())
    options = {"target": "late", "retrainings": 4, "learning_curve": False, "epsilon": 0.01}
    review = dv.review(model, TRAIN, VAL, TEST, out=tmp_path, **options | QUICK)
    ceiling = review.summary["exact"]["ambiguity"]
    assert ceiling == pytest.approx(audit(model).summary["exact"]["ambiguity"])
    assert review.summary["ambiguity"] <= ceiling
    assert f"change at most {ceiling:.1%}" in dv.load(tmp_path).summary["verdict"]


def test_the_example_in_the_docs():
    splits = {"train": TRAIN, "val": VAL, "test": TEST}
    names = {name: (rows[NUMBERS], rows["late"]) for name, rows in splits.items()}
    names |= {"dv": dv, "linear": LogisticRegression().fit(*names["train"])}
    result = run_examples("docs/tasks/search.md", names, "The exact set of a linear model")[
        "result"
    ]
    assert result.coefficients["term"].tolist() == ["intercept", *NUMBERS]
