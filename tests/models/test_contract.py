"""What every adapter has to give. A new one joins `LIBRARIES`."""

from functools import cache, partial

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diverse_tf as dv
from diverse_tf.data.options import filled
from diverse_tf.data.splits import Split
from diverse_tf.errors import noting
from diverse_tf.models.averaging import averaging_of
from diverse_tf.models.files import Loading
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Stored
from diverse_tf.models.model_set import THE_MODEL, Union
from diverse_tf.models.networks import network_traits
from diverse_tf.models.numpy_evaluator import NumpyEvaluator
from diverse_tf.models.registry import adapted, register
from diverse_tf.models.retrainer import Training
from diverse_tf.models.variations import Variations
from diverse_tf.workflows.options import ForecastOptions
from tests import loans, torch_zoo
from tests.estimators import cat, extreme, light
from tests.toy_adapter import Logistic, LogisticModel

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X, Y = loans.arrays("test")
TABLE = loans.TABLES["test"][loans.NUMBERS]


def estimator(own, y=loans.TABLES["train"]["approved"]):
    x = loans.TABLES["train"][loans.NUMBERS]
    return lambda: own.fit(x, y), lambda model: model.predict_proba(TABLE)[:, 1]


def probit():
    train = loans.TABLES["train"]
    coded = train.assign(approved=(train["approved"] == "yes").astype(int))
    return smf.probit("approved ~ income * debt + years", coded).fit(disp=False)


# A trained model, and how its own library gives the probability of class 1.
LIBRARIES = {
    "keras": (loans.compiled_lender, lambda model: np.ravel(model(X))),
    "numpy": (lambda: Logistic.fit(*loans.arrays("train"), 0), lambda model: model.chance(X)),
    "function": (
        lambda: lambda x: expit(x["income"] - x["debt"] + x["years"] / 9),
        lambda model: model(TABLE),
    ),
    "lightgbm": estimator(light()),
    "xgboost": estimator(
        extreme(), np.unique(loans.TABLES["train"]["approved"], return_inverse=True)[1]
    ),
    "catboost": estimator(cat()),
    "linear": estimator(LogisticRegression()),
    "statsmodels": (probit, lambda model: model.predict(TABLE)),
    "wrapped": estimator(make_pipeline(StandardScaler(), CalibratedClassifierCV(light(), cv=2))),
    "forest": estimator(RandomForestClassifier(10, min_samples_leaf=8, random_state=0)),
}
MODULES = {
    f"torch_{name}": (partial(torch_zoo.trained, name), torch_zoo.chances)
    for name in ("mlp", "cnn", "residual", "transformer")
}
LIBRARIES |= MODULES
STORED = [name for name in LIBRARIES if name != "function"]
WHOLE = [name for name in STORED if name != "forest"]
RETRAINED = [name for name in STORED if name not in MODULES]


@cache
def study(library):
    return dv.Study(LIBRARIES[library][0](), **loans.TABLES, **loans.ROLES, compile="graph")


def bound(library):
    with noting():
        return study(library)._context.model, study(library)._context.data()


def inputs_of(library):
    return bound(library)[1].splits["test"].inputs


def own_chances(library, model):
    return LIBRARIES[library][1](model)


@cache
def turned(library):
    """The knobs, and three modulations."""
    model = bound(library)[0]
    knobs = model.knobs(KnobOptions(network_traits(model).exportable_sites(None), latent_dim=2))
    theta = np.random.default_rng(0).normal(0, 0.1, (3, *knobs.identity.shape))
    return knobs, (knobs.identity + theta).astype(np.float32)


@cache
def retrained(library):
    model, data = bound(library)
    retrainer = model.retrainer(data, filled(ForecastOptions, {"compile": "graph"}))
    retrainer.load(None, 3)
    training = Training(0, new_rows=retrainer.default_new_rows)
    return retrainer, list(retrainer.fit(range(3), training))


def varied(library):
    knobs, modulations = turned(library)
    return Variations(bound(library)[0], knobs, modulations, "graph")


def refitted(library):
    retrainer, refits = retrained(library)
    return retrainer.models(refits)


def joined(library):
    return Union(varied(library).take([2]), refitted(library).take([1, 0]))


SETS = [(library, varied) for library in WHOLE] + [(library, refitted) for library in RETRAINED]
SETS += [(library, joined) for library in ("keras", "lightgbm")]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_model_reads_its_columns_and_predicts_as_its_library_does(library):
    model, data = bound(library)
    inputs, expected = data.splits["test"].inputs, own_chances(library, model.wrapped)
    assert (data.annotations.columns, data.annotations.classes) == (loans.NUMBERS, ["no", "yes"])
    np.testing.assert_array_equal(data.splits["test"].labels, Y)
    np.testing.assert_allclose(model.predict(inputs)[:, 1], expected, atol=1e-6)
    np.testing.assert_array_equal(model.task.decide(model.predict(inputs)), expected > 0.5)
    if (decisions := model.own_decisions(inputs)) is not None:
        np.testing.assert_array_equal(decisions, expected > 0.5)


@pytest.mark.parametrize("library", STORED)
def test_it_is_the_same_after_a_trip_through_a_file(library, tmp_path):
    model, data = bound(library)
    model.files.save(model.storable(), path := tmp_path / f"model{model.files.suffix}")
    inputs = data.splits["test"].inputs
    known = model.provenance((turned if library in MODULES else retrained)(library)[0], inputs)
    stored = Stored.for_a_worker({"threshold": None}, known["network"], inputs)
    again = model.restored(model.files.load(path, Loading(like=model.wrapped)), stored)
    np.testing.assert_allclose(again.predict(inputs), model.predict(inputs), atol=1e-6)


@pytest.mark.parametrize("library", [name for name in LIBRARIES if name != "numpy"])
def test_a_comparison_reads_a_model_as_its_own_adapter_does(library):
    model, data = bound(library)
    rashomon_set = dv.compare([model.wrapped] * 2, loans.TABLES["test"], **loans.ROLES).rashomon_set
    expected = model.predict(data.splits["test"].inputs)
    np.testing.assert_allclose(rashomon_set.reference, expected, atol=1e-6)


def test_an_estimator_predicts_its_sample_no_more_once_it_has_seen_the_data(monkeypatch):
    model, _ = bound("linear")
    row_counts = []
    predict_proba = LogisticRegression.predict_proba

    def counting(estimator, x):
        row_counts.append(len(x))
        return predict_proba(estimator, x)

    monkeypatch.setattr(LogisticRegression, "predict_proba", counting)
    monkeypatch.setattr(LogisticRegression, "predict", None)
    model.knobs(KnobOptions(None))
    model.check_merging()
    assert len(model.sample[0]) not in row_counts


def test_a_model_whose_adapter_cannot_average_says_so():
    averaging = averaging_of(bound("numpy")[0])
    with pytest.raises(dv.DiverseError, match="Logistic has no form that averages several"):
        averaging.check_merging()


def test_a_step_that_lacks_knobs_or_a_retrainer_says_so():
    with pytest.raises(dv.DiverseError, match="cannot vary this RandomForestClassifier"):
        study("forest").flip()
    for verb in (study("function").audit, study("function").forecast, study("torch_mlp").forecast):
        with pytest.raises(dv.DiverseError, match=r"cannot be trained again.*refit="):
            verb()


@pytest.mark.parametrize(("library", "make"), SETS)
def test_a_set_predicts_as_its_exported_models_do(library, make):
    models = make(library)
    own = own_chances(library, bound(library)[0].wrapped)
    first, *others = models.predict(inputs_of(library), range(THE_MODEL, 3))[..., 1]
    np.testing.assert_allclose(first, own, atol=1e-6)
    for member, chances in enumerate(others):
        exported = models.export(member)
        assert type(adapted(exported, {})) is type(bound(library)[0])
        np.testing.assert_allclose(own_chances(library, exported), chances, atol=1e-5)
        assert np.abs(chances - own).max() > 1e-3
    np.testing.assert_array_equal(own_chances(library, bound(library)[0].wrapped), own)


@pytest.mark.parametrize(("library", "make"), SETS)
def test_a_sets_losses_and_validation_results_follow_from_its_predictions(library, make):
    models, val = make(library), bound(library)[1].splits["val"]
    probs = models.predict(val.inputs, range(THE_MODEL, 3))
    on_val = [predicted.predictions for predicted in models.on_validation(val)]
    np.testing.assert_allclose(on_val, probs, atol=1e-6)
    losses = -np.log(probs[1:, np.arange(len(val)), val.labels].clip(1e-15))
    np.testing.assert_allclose(models.losses_on(val, 3)(val, np.arange(3)), losses, atol=1e-5)


@pytest.mark.parametrize("library", RETRAINED)
def test_a_refits_scores_are_those_of_its_predictions(library):
    retrainer, refits = retrained(library)
    probs = refitted(library).predict(inputs_of(library), range(3))
    for scored, expected in zip(retrainer.evaluate("test", refits), probs, strict=True):
        np.testing.assert_allclose(scored.predictions, expected, atol=1e-6)
        loss = -np.log(expected[np.arange(len(Y)), Y].clip(1e-15)).mean()
        accuracy = np.mean(expected.argmax(axis=1) == Y)
        np.testing.assert_allclose(scored.scores[:2], [loss, accuracy], atol=1e-5)


@pytest.mark.parametrize("library", WHOLE)
def test_the_scores_of_knobs_are_those_of_their_predictions(library):
    knobs, modulations = turned(library)
    x = inputs_of(library)
    evaluator, weights = knobs.evaluator.planned([x], 3, "graph"), 1.0 + np.arange(len(Y)) % 3
    weighted = Split(tuple(x), Y, weights)
    rows, probs = evaluator.load(weighted, "x"), evaluator.predict(x, modulations)
    own = probs[:, np.arange(len(Y)), Y]
    scores, losses = evaluator.score(rows, modulations), -np.log(own.clip(1e-15))
    np.testing.assert_allclose(scores.loss, np.average(losses, 1, weights), atol=1e-5)
    np.testing.assert_allclose(scores.accuracy, (probs.argmax(2) == Y).mean(1), atol=1e-6)
    plain = NumpyEvaluator(knobs)
    np.testing.assert_allclose(
        scores, plain.score(plain.load(weighted, "x"), modulations), atol=1e-5
    )
    split = bound(library)[1].splits["test"]
    np.testing.assert_allclose(evaluator.row_losses(split, modulations), losses, atol=1e-5)


@pytest.mark.parametrize("library", WHOLE)
def test_the_slopes_of_knobs_are_those_of_their_logits(library):
    (knobs, modulations), rng = turned(library), np.random.default_rng(1)
    ops, nudge = knobs.backend.ops, rng.normal(size=modulations.shape).astype(np.float32)
    weights = rng.normal(size=(3, 5, 2)).astype(np.float32)
    hidden = knobs.repeated(knobs.prefix(inputs_of(library), np.arange(5)), 3)

    def total(at):
        logits = ops.convert_to_numpy(knobs.logits(hidden, ops.convert_to_tensor(at)))
        return (logits * weights).sum(axis=(1, 2), dtype=float)

    step = knobs.backend.compiled(
        lambda own, at: knobs.logit_gradients(own, at, lambda logits: (weights, logits))
    )
    slopes, logits = map(ops.convert_to_numpy, step(hidden, ops.convert_to_tensor(modulations)))
    change = (total(modulations + 1e-3 * nudge) - total(modulations - 1e-3 * nudge)) / 2e-3
    np.testing.assert_allclose((slopes * nudge).sum(axis=(1, 2)), change, rtol=0.02, atol=0.01)
    probs = knobs.evaluator.predict([own[:5] for own in inputs_of(library)], modulations)
    np.testing.assert_allclose(np.diff(logits), np.diff(np.log(probs)), atol=1e-4)
    np.testing.assert_array_equal(
        knobs.latent_space.modulations(np.zeros((1, 2)))[0], knobs.identity
    )


@pytest.mark.parametrize("library", RETRAINED)
def test_a_run_depends_on_its_seed_alone(library):
    retrainer, refits = retrained(library)
    refits = [*refits, *retrainer.fit([2], refits[2].training)]
    first, _, third, again = retrainer.models(refits).predict(inputs_of(library), range(4))
    assert np.array_equal(third, again) and not np.array_equal(first, third)


def test_a_taken_kind_and_an_unknown_model_are_refused():
    with pytest.raises(dv.DiverseError, match="kind 'logistic' already"):
        register(type("Another", (LogisticModel,), {}))
    with pytest.raises(dv.DiverseError, match=r"must be a fitted model of Keras 3.*, not str"):
        dv.audit("model.keras", **loans.TABLES, **loans.ROLES)


@pytest.mark.parametrize("library", WHOLE)
def test_drawn_rows_give_the_logits_of_those_rows(library):
    (knobs, modulations), x = turned(library), inputs_of(library)
    chosen, at = (
        np.array([7, 0, 7, len(Y) - 1]),
        knobs.backend.ops.convert_to_tensor(modulations[:1]),
    )
    drawn = knobs.evaluator.prefix_lookup(knobs.evaluator.load(Split(tuple(x), None), "train"))(
        chosen
    )
    found, expected = (knobs.logits(own, at) for own in (drawn, knobs.prefix(x, chosen)))
    np.testing.assert_allclose(found, expected, atol=1e-5)
