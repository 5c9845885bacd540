"""The exact set of a linear model, against SciPy's SLSQP on losses that are written out anew."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm
from sklearn.metrics import mean_tweedie_deviance

from diverse_tf.search.exact import losses, solver
from diverse_tf.search.exact.convex_set import ConvexSet
from diverse_tf.search.exact.surface import Surface

SLACK = 0.02


def log_loss(scores, y, weights):
    logits = np.vstack([np.zeros(len(y)), scores])
    return np.average(logsumexp(logits, axis=0) - logits[y, np.arange(len(y))], weights=weights)


def deviance(power):
    return lambda scores, y, weights: mean_tweedie_deviance(
        y, np.exp(scores[0].clip(-30, 30)), sample_weight=weights, power=power
    )


def classes(rng, scores):
    chances = softmax(np.vstack([np.zeros(scores.shape[1]), scores]), axis=0)
    return (rng.random(scores.shape[1]) > chances.cumsum(axis=0)).sum(axis=0)


def counts(rng, scores):
    return rng.poisson(np.exp(scores[0])).astype(float)


# The product's loss, the number of outputs, a draw of labels, and the loss written out anew.
CASES = {
    "logistic": (losses.Logistic(), 1, classes, log_loss),
    "softmax": (losses.Softmax(), 2, classes, log_loss),
    "probit": (
        losses.Probit(),
        1,
        classes,
        lambda scores, y, weights: (
            -np.average(norm.logcdf((2 * y - 1) * scores[0]), weights=weights)
        ),
    ),
    "squared": (
        losses.Squared(),
        1,
        lambda rng, scores: rng.normal(scores[0]),
        lambda scores, y, weights: np.average((scores[0] - y) ** 2, weights=weights),
    ),
    "poisson": (losses.Deviance(1), 1, counts, deviance(1)),
    "tweedie": (losses.Deviance(1.5), 1, counts, deviance(1.5)),
    "gamma": (losses.Deviance(2), 1, lambda rng, s: rng.gamma(2, np.exp(s[0]) / 2), deviance(2)),
}


def slsqp(objective, start, constraint, box=None):
    found = minimize(
        objective,
        start,
        method="SLSQP",
        bounds=box and [(-box, box)] * len(start),
        constraints={"type": "ineq", "fun": constraint},
        options={"ftol": 1e-11, "maxiter": 500},
    )
    assert constraint(found.x) > -1e-7
    return found.fun


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_bounds_and_costs_agree_with_a_general_solver(name, is_weighted):
    loss, outputs, draw, naive = CASES[name]
    rng = np.random.default_rng(len(name))
    # The last column is rare, which makes the set far from an ellipsoid.
    design = np.column_stack([np.ones(150), rng.normal(size=(150, 2)), np.arange(150) < 14])
    design[:, 2] += design[:, 1]
    model = rng.normal(0, 0.4, (outputs, 4))
    y = draw(rng, model @ design.T)
    weights = rng.integers(0, 4, 150) if is_weighted else np.ones(150)
    exact = ConvexSet(Surface(loss, model, design, y, weights), SLACK)
    readings = rng.normal(size=(5, outputs, 4))
    targets = exact.values(readings) + np.array([-3, 0.1, 0.4, 1, 4])

    def rise(flat):
        scores = flat.reshape(model.shape) @ design.T
        return naive(scores, y, weights) - naive(model @ design.T, y, weights)

    start = model.ravel()
    box = 3 if isinstance(loss, losses.Deviance) else None  # SLSQP gets lost in exponentials
    flat = readings.reshape(5, -1)
    highest = [-slsqp(lambda b, r=r: -r @ b, start, lambda b: SLACK - rise(b), box) for r in flat]
    pairs = zip(flat, targets, strict=True)
    costs = np.array([slsqp(rise, start, lambda b, r=r, t=t: r @ b - t) for r, t in pairs])
    np.testing.assert_allclose(exact.highest(readings), highest, atol=1e-3)
    np.testing.assert_allclose(exact.costs(readings, targets), costs, rtol=1e-3, atol=1e-5)
    np.testing.assert_array_equal(exact.reaches(readings, targets), costs <= SLACK)
    attaining = start + exact.highest_change(readings[0], np.inf).ravel()
    assert rise(attaining) == pytest.approx(SLACK, rel=1e-3)
    assert flat[0] @ attaining == pytest.approx(highest[0], abs=1e-3)


@pytest.mark.parametrize(("count", "slack"), [(3, SLACK), (5, 0.1)])
def test_the_odds_against_a_class_agree_with_a_general_solver(count, slack):
    rng = np.random.default_rng(count)
    design = np.column_stack([np.ones(150), rng.normal(size=(150, 2))])
    model = rng.normal(0, 0.7, (count - 1, 3))
    y = classes(rng, model @ design.T)
    exact = ConvexSet(Surface(losses.Softmax(), model, design, y), slack)
    limit = log_loss(model @ design.T, y, None) + slack
    rows = 2 * design[:4]
    leads = np.eye(count - 1)[None, :, :, None] * rows[:, None, None]  # over the first class

    def spare(flat):
        return limit - log_loss(flat.reshape(model.shape) @ design.T, y, None)

    for row, lowest, highest in zip(rows, *exact.odds_range(leads, 16), strict=True):

        def odds(flat, row=row):
            return logsumexp(flat.reshape(model.shape) @ row)

        starts = [(model + np.outer(rival, row)).ravel() for rival in np.eye(count - 1)]
        peaks = [-slsqp(lambda flat: -odds(flat), start, spare) for start in starts]
        assert lowest == pytest.approx(slsqp(odds, model.ravel(), spare), abs=1e-3)
        assert highest == pytest.approx(max(peaks), abs=1e-3)


def test_tiles_of_one_hot_codes_give_the_plain_loss_in_both_precisions():
    rng = np.random.default_rng(0)
    codes = np.eye(30)[rng.zipf(1.5, 1500).clip(1, 30) - 1]
    design = np.column_stack([rng.normal(40, 10, 1500), codes])
    model = rng.normal(0, 0.01, (2, 31))
    y = classes(rng, model @ design.T)
    weights = rng.integers(0, 3, 1500)
    surface = Surface(losses.Softmax(), model, design, y, weights)
    points = rng.normal(0, 0.1, (3, surface.size))

    def naive(point):
        return log_loss((model + surface.change(point)) @ design.T, y, weights)

    for error, tolerance in ((0, 1e-12), (1e-6, 1e-6)):
        found, gradients = surface.at(points, error)
        np.testing.assert_allclose(found, [*map(naive, points)], atol=tolerance, rtol=0)
        np.testing.assert_allclose(gradients[0], approx_fprime(points[0], naive), atol=1e-5)


def awkward_set(seed=0):
    """Column 2 is empty, 3 has only the outcome 1, and 4 and 5 add up to the intercept."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=300)
    rows = np.arange(300)
    design = np.column_stack([np.ones(300), x, 0 * x, rows < 6, rows % 2, 1 - rows % 2])
    y = ((rng.random(300) < expit(x)) | (rows < 6)).astype(int)
    model = np.array([[0, 1, 0.5, 1, 0, 0]], float)
    return ConvexSet(Surface(losses.Logistic(), model, design, y), SLACK), design, y


def test_what_the_rows_do_not_pin_down_has_no_bound():
    exact, design, y = awkward_set()
    each = np.eye(6)[:, None]
    assert np.isinf(exact.highest(each)).tolist() == [True, False, True, True, True, True]
    assert np.isinf(exact.highest(-each)).tolist() == [True, False, True, False, True, True]
    model = exact.surface.coefficients[0]
    limit = log_loss(design @ model, y, None) + SLACK
    lowest = slsqp(lambda b: b[3], model, lambda b: limit - log_loss(design @ b, y, None))
    assert -exact.highest(-each[3:4])[0] == pytest.approx(lowest, abs=2e-3)
    # A row of the collinear columns is pinned down, though none of them is.
    assert np.isfinite(exact.highest(design[10:12, None])).all()
    assert exact.costs(each[2:3], np.array([100.0])) <= 0


def test_wholly_separated_rows_leave_every_sure_score_unbounded():
    design = np.column_stack([np.ones(40), np.linspace(-1, 1, 40)])
    surface = Surface(losses.Logistic(), np.array([[0, 5.0]]), design, 1 * (design[:, 1] > 0))
    exact = ConvexSet(surface, SLACK)
    last = design[-1:, None]
    assert np.isinf(exact.highest(last, 16))
    limit = surface.reference_loss + SLACK
    lowest = slsqp(
        lambda b: b.sum(),
        [0, 5],
        lambda b: limit - log_loss(design @ b, 1 * (design[:, 1] > 0), None),
    )
    assert -exact.highest(-last, 16)[0] == pytest.approx(lowest, abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_verdicts_costs_and_bounds_tell_the_same(seed):
    exact, design, _ = awkward_set(seed)
    readings = design[:, None] * -np.sign(exact.values(design[:, None]))[:, None, None]
    flips = exact.costs(readings, np.zeros(300)) <= SLACK
    assert 0.05 < flips.mean() < 0.95
    np.testing.assert_array_equal(exact.reaches(readings, np.zeros(300)), flips)
    np.testing.assert_array_equal(exact.highest(readings) > 0, flips)


def test_a_problem_that_does_not_converge_has_no_figure(monkeypatch):
    exact, design, _ = awkward_set()
    monkeypatch.setattr(solver, "_STEPS", 2)
    assert np.isnan(exact.highest(design[10:12, None])).all()
    assert np.isnan(exact.costs(design[10:12, None], np.full(2, 9.0))).all()


def test_a_rare_class_that_is_barely_separated_is_solved():
    rng = np.random.default_rng(3)
    design = np.column_stack([np.ones(200), rng.normal(size=(200, 3))])
    y = (rng.random(200) < expit(design[:, 1])).astype(int)
    y[np.argsort(design[:, 2] + design[:, 3])[:5]] = 2
    model = np.array([[0, 1, 0, 0], [-5, 0, -1, -1]], float)
    exact = ConvexSet(Surface(losses.Softmax(), model, design, y), SLACK)
    readings = np.array([0, 1])[:, None] * design[:6, None]
    before = log_loss(model @ design.T, y, None)

    def rise(flat):
        return log_loss(flat.reshape(2, 4) @ design.T, y, None) - before

    costs = [slsqp(rise, model.ravel(), lambda b, r=r: r.ravel() @ b) for r in readings]
    np.testing.assert_allclose(exact.costs(readings, np.zeros(6)), costs, atol=2e-5)
    assert not np.isnan(exact.highest(readings)).any()
    leads = np.eye(2)[None, :, :, None] * design[:6, None, None]
    lowest, highest = exact.odds_range(leads, 16)
    of_one_rival = np.max([exact.highest(leads[:, rival], 16) for rival in range(2)], axis=0)
    assert (highest >= of_one_rival - 1e-3).all() and (lowest < highest).all()
