"""The linear surrogate, and the searches that it guides."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.knobs import FilmKnobs
from diverse_tf.models.surrogate import LinearSurrogate
from diverse_tf.search import guide
from diverse_tf.search.edge import modulations_of
from diverse_tf.search.fisher import pace, steering_samples, whitening
from diverse_tf.search.gradients import Gradients
from tests.digits import TEST, TRAIN, VAL, small_audit

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X = np.random.default_rng(0).normal(size=(20, 4)).astype("float32")


def knobs_with(units, last):
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(5, "tanh"), layers.Dense(3, "tanh")]
    model = keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(units, last)])
    return FilmKnobs(dv.modulate(model, task="auto" if last else "regression")._network, 32)


@pytest.fixture
def standing_in(monkeypatch):
    """For any network, and on a sample of the training rows. It lists the rows of each call."""
    monkeypatch.setattr(guide, "LEAST_SAVING", 0)
    monkeypatch.setattr(guide, "_ROWS", (300, 300))
    linearise, taken = LinearSurrogate.linearise, []
    monkeypatch.setattr(
        LinearSurrogate, "linearise", lambda *a: taken.append(len(a[2])) or linearise(*a)
    )
    return taken


@pytest.mark.parametrize("head", [(1, "sigmoid"), (4, "softmax"), (3, "sigmoid"), (1, None)])
def test_near_the_model_it_has_the_real_predictions_and_slopes(head):
    real, rng = knobs_with(*head), np.random.default_rng(1)
    surrogate = LinearSurrogate(real, 8)
    linear = surrogate.linearise(
        rows := real.evaluator.load(Split((X,), None), "x"), np.arange(len(X))
    )
    near = modulations_of(real, rng.normal(0, 3e-3, (3, *real.identity.shape)))
    moved = real.evaluator.predict([X], near)
    assert (
        np.abs(surrogate.evaluator.predict(linear, near) - moved).max()
        < 0.03 * np.abs(moved - rows.reference).max()
    )

    chosen, at_rest = np.array([3, 3, 7, 0, 19, 3]), np.stack([real.identity] * 2)
    weights = rng.normal(size=(2, 3, real.task.width)).astype("float32")
    if real.task.kind == "classification":  # only differences between its logits count
        weights -= weights.mean(axis=2, keepdims=True)
    ours, _ = surrogate.logit_gradients(
        surrogate.prefix(linear, chosen), at_rest, lambda z: (weights, z)
    )
    given = real.prefix([X], chosen), ops.convert_to_tensor(at_rest)
    np.testing.assert_allclose(
        ours, real.logit_gradients(*given, lambda z: (weights, z))[0], atol=1e-5
    )


def test_new_slopes_make_a_row_exact_far_from_the_model_and_a_wide_output_moves_its_rivals():
    real = knobs_with(14, "softmax")
    surrogate, rows = LinearSurrogate(real, 8), real.evaluator.load(Split((X,), None), "x")
    far = modulations_of(real, np.random.default_rng(2).normal(0, 0.5, (3, *real.identity.shape)))
    linear = surrogate.linearise(rows, np.arange(3), far)
    own = np.arange(3), np.arange(3)
    np.testing.assert_allclose(
        surrogate.evaluator.predict(linear, far)[own],
        real.evaluator.predict([X[:3]], far)[own],
        atol=1e-5,
    )
    assert linear.moving.tolist() == np.argsort(-rows.reference[:3])[:, 1:10].tolist()


def test_the_drawn_rows_stand_for_all_of_them():
    rng = np.random.default_rng(0)
    chances, values = rng.random(50) ** 2 + 0.05, rng.random(50)
    draws = [guide.drawn(chances, 20, rng) for _ in range(20_000)]
    assert all(len(set(chosen)) == 20 for chosen, _ in draws)
    totals = [values[chosen] @ stands_for for chosen, stands_for in draws]
    assert np.mean(totals) == pytest.approx(values.sum(), rel=0.01)


def test_only_a_row_that_costs_far_more_than_its_gradients_gets_a_surrogate(mlp):
    images = np.zeros((2, 12, 12, 1), "float32")
    convolutions = [layers.Conv2D(4, 3, activation="relu") for _ in range(2)]
    head = [layers.Flatten(), layers.Dense(1, "sigmoid")]
    cnn = keras.Sequential([keras.Input(images.shape[1:]), *convolutions, *head])
    for model, x, expected in ((cnn, images, True), (mlp, VAL[0], False)):
        knobs = FilmKnobs(dv.modulate(model)._network)
        assert bool(guide.surrogate_for(knobs, knobs.cost([x]))) == expected


def test_its_members_are_measured_on_the_real_network(mlp, standing_in, result):
    found = small_audit(mlp, method="aimed")
    assert standing_in == [300] and found.summary["ambiguity"] > result.summary["ambiguity"]
    member = found.export(5)
    np.testing.assert_allclose(member(TEST[0]), found.rashomon_set.probabilities[5], atol=1e-5)
    loss = -np.log(np.asarray(member(VAL[0]))[np.arange(len(VAL[1])), VAL[1]]).mean()
    assert loss == pytest.approx(
        found.candidates["val_loss"][found.rashomon_set.members[5]], abs=1e-5
    )


def test_a_flip_takes_new_slopes_and_holds_on_the_real_network(mlp, standing_in):
    flips = dv.flip(mlp, TEST[0][:12], train=TRAIN, val=VAL, epsilon=0.1)
    assert len(standing_in) > 2 and flips.table["flipped"].sum() >= 3
    for row in np.flatnonzero(flips.table["flipped"])[:3]:
        x = TEST[0][[row]]
        assert np.argmax(flips.export(row)(x)) != np.argmax(mlp(x))


def test_whitening_evens_out_the_curvature():
    real = knobs_with(4, "softmax")
    train = real.evaluator.load(Split((X,), None), "x")
    gradients = Gradients(real, np.ones(real.identity.shape, np.float32), train, 1)
    white = whitening(
        steering_samples(gradients, train, np.random.default_rng(0)), np.zeros(2, bool)
    )
    basis = np.asarray(white.basis)[[-1, -6]].reshape(2, *real.identity.shape)

    def ratio(directions):
        moved = real.evaluator.predict([X], modulations_of(real, 0.01 * np.asarray(directions)))
        return np.divide(*np.square(moved - train.reference).sum(axis=(1, 2)))

    assert ratio(white.applied(basis, np)) < ratio(basis) / 3


def test_a_step_is_slowed_only_where_many_knobs_pull_the_same_way():
    rng = np.random.default_rng(0)
    assert pace(rng.normal(size=(300, 1100))) == pace(np.ones((4, 400))) == 1
    alike = np.outer(rng.normal(size=50), rng.choice([-1, 1], 10_000))
    assert pace(alike) == pytest.approx(4 / np.sqrt(10_000))


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("taps", "strides"), [((3, 2), (1, 1)), ((3, 4), (2, 3)), ((1, 1), (2, 2))]
)
def test_a_convolution_has_the_gradients_of_the_librarys_own(taps, strides, padding, monkeypatch):
    if keras.backend.backend() == "tensorflow":
        monkeypatch.setattr(backend.convolutions, "uses_onednn", lambda: False)
    rng = np.random.default_rng(0)
    given = [
        ops.convert_to_tensor(rng.normal(size=s), "float32")
        for s in ((2, 8, 9, 17), (*taps, 17, 3))
    ]

    def slopes(convolved):
        return backend.gradient(
            lambda own: (ops.sum(ops.sin(convolved(*own, strides, padding))), 0), given
        )[0]

    for ours, theirs in zip(slopes(backend.convolved), slopes(ops.conv), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
