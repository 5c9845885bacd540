import keras
import numpy as np
import pytest
from keras import layers as L
from scipy.special import softmax

from baselines.awp import awp
from baselines.dropout import dropout
from baselines.retraining import retrain
from tests import naive
from tests.digits import TEST, VAL

FORMS = [(noise, on) for noise in ("gaussian", "bernoulli") for on in ("activations", "weights")]


def linear(first, second):
    first, second = np.array(first, float), np.array(second, float)
    stack = [L.Dense(w.shape[1], use_bias=False) for w in (first, second)]
    model = keras.Sequential([keras.Input(first.shape[:1]), *stack, L.Softmax()])
    model.set_weights([first, second])
    return model


def loss(model):
    return naive.loss(np.asarray(model(VAL[0]), float), VAL[1])


@pytest.mark.parametrize(("noise", "on"), FORMS)
def test_dropout_replays_and_leaves_the_model_alone(mlp, noise, on):
    weights = mlp.get_weights()
    options = {"candidates": 9, "noise": noise, "on": on, "rates": [0, 0.01, 0.9], "epsilon": 0.2}
    found, again = (dropout(mlp, VAL, TEST, **options) for _ in range(2))
    np.testing.assert_array_equal(found.probabilities, again.probabilities)
    np.testing.assert_equal(mlp.get_weights(), weights)
    assert found.rule.reference_loss == pytest.approx(loss(mlp), abs=1e-6)
    assert set(found.candidates["rate"][found.members]) == {0, 0.01}
    np.testing.assert_allclose(found.probabilities[0], mlp(TEST[0]), atol=1e-5)
    assert np.abs(found.probabilities[1] - found.reference).max() > 1e-3
    np.testing.assert_allclose(found.probabilities.sum(axis=2), 1, atol=1e-5)


@pytest.mark.parametrize(("noise", "on"), FORMS)
@pytest.mark.long
def test_dropout_has_the_stated_distribution(noise, on):
    """The margin is the product of two noise factors, each of mean 1."""
    rows, members, rate = (20_000, 1, 0.2) if on == "activations" else (2, 600, 0.2)
    pair = np.ones((rows, 1)), np.zeros(rows, int)
    options = {"noise": noise, "on": on, "rates": [rate], "epsilon": 9}
    found = dropout(linear([[1]], [[1, 0]]), pair, pair, candidates=members, **options)
    margins = np.log(found.probabilities[..., 0] / found.probabilities[..., 1])
    variance = rate**2 if noise == "gaussian" else rate / (1 - rate)
    assert margins.mean() == pytest.approx(1, abs=0.08)
    assert margins.var() == pytest.approx((1 + variance) ** 2 - 1, rel=0.2)
    if on == "weights":
        np.testing.assert_array_equal(margins[:, 0], margins[:, 1])
    elif noise == "gaussian":
        assert len(np.unique(margins)) > 0.99 * rows  # no chunk repeats another's noise


def test_retraining_admits_by_the_references_loss_and_resumes(mlp, tmp_path):
    trained = []

    def train(seed):
        trained.append(keras.models.clone_model(mlp))
        trained[-1].set_weights([w * (1 - seed / 20) for w in mlp.get_weights()])
        return trained[-1]

    retrain(mlp, train, VAL, TEST, seeds=[1], cache=tmp_path)
    found = retrain(mlp, train, VAL, TEST, seeds=[1, 15], epsilon=0.1, cache=tmp_path)
    assert found.candidates["val_loss"].tolist() == pytest.approx([*map(loss, trained)], abs=1e-5)
    np.testing.assert_allclose(found.probabilities, [trained[0](TEST[0])], atol=1e-5)


def test_awp_matches_sgd_in_numpy():
    rng = np.random.default_rng(0)
    first, second, x = rng.normal(size=(4, 3)), rng.normal(size=(3, 3)), rng.normal(size=(50, 4))
    y = (x @ first @ second).argmax(axis=1)
    found = awp(linear(first, second), (x, y), (x[:2], y[:2]), epsilon=0.05)
    limit = naive.loss(softmax(x @ first @ second, axis=1), y) + 0.05
    assert len(found) == 6
    for (row, target, steps), probs in zip(
        found.candidates[["row", "target", "steps"]].to_numpy(), found.probabilities, strict=True
    ):
        path, velocity = [(first, second)], (0, 0)
        while naive.loss(softmax(x @ path[-1][0] @ path[-1][1], axis=1), y) <= limit:
            a, b = path[-1]
            gradient = np.outer(x[row], b[:, target]), np.outer(x[row] @ a, np.eye(3)[target])
            velocity = [0.9 * v + g for v, g in zip(velocity, gradient, strict=True)]
            path.append((a + 1e-3 * velocity[0], b + 1e-3 * velocity[1]))
        a, b = path[-2]
        assert steps == len(path) - 2
        np.testing.assert_allclose(probs, softmax(x[:2] @ a @ b, axis=1), atol=1e-4)


def test_awp_moves_a_single_sigmoid_toward_either_class():
    model = keras.Sequential([keras.Input((1,)), L.Dense(1), L.Dense(1, "sigmoid")])
    model.set_weights([np.ones((1, 1)), np.zeros(1)] * 2)
    val, rows = ([[-2.0], [2.0]], [0, 1]), ([[-0.05], [0.05]], None)
    found = awp(model, val, rows, toward="runner_up", epsilon=0.1)
    assert found.samples["flipping_member"].tolist() == [0, 1]
