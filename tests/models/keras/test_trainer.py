import random

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import optimizers
from scipy.stats import ttest_ind

from diverse_tf.data.splits import Split
from diverse_tf.film.export import export
from diverse_tf.film.graph.head import HeadOptions
from diverse_tf.film.rebuild import without_sites
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.network import joined
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.keras.training.trainer import Pass, Trainer
from tests import made, more_zoo, zoo  # noqa: F401

X, Y = made.noisy_table(75, 4, 0)
X, W = X.astype("float32"), 1.0 + np.arange(75) % 3
BATCH, EPOCHS = 16, 3


class Run:
    """A trainer for `model`, and its rows in their own order."""

    def __init__(self, model, x=X, y=Y, weights=None, compiler="graph"):
        plain = without_sites(model, HeadOptions(), x, "x")
        self.learner = learner = Learner.of(model, plain)
        self.network = learner.network(plain)
        self.engine = Engine(self.network, 32, "graph")
        self.rows = self.engine.load(Split((x,), self.network.task.targets(y, "y"), weights), "x")
        optimizer = Optimizer(model.optimizer, learner.trainable)
        self.trainer = Trainer(learner, self.engine, self.rows, optimizer, BATCH)
        self.trainer.compile([compiler])

    def passes(self, epochs=EPOCHS):
        steps = self.trainer.steps
        places = np.arange(epochs * steps).reshape(epochs, steps)
        return [Pass(np.arange(len(self.rows)), own, np.ones(steps)) for own in places]

    def from_its_own_weights(self, epochs=EPOCHS, stopping=None):
        own = [
            [keras.ops.copy(v) for v in part]
            for part in (self.learner.trainable, self.learner.carried)
        ]
        start = self.trainer.start(np.random.default_rng(0))._replace(
            trainable=own[0], carried=own[1]
        )
        return self.trainer.train(start, self.passes(epochs), stopping)


def mlp(*middle, last=None, **first):
    keras.utils.set_random_seed(0)
    stack = [L.Dense(6, "tanh", **first), *middle, last or L.Dense(1, "sigmoid")]
    return keras.Sequential([keras.Input((4,)), *stack])


def assert_trains_as_fit(model, x=X, y=Y, fit_y=None, weights=None, compiler="graph"):
    before, run = model.get_weights(), Run(model, x, y, weights, compiler)
    ours, _ = run.from_its_own_weights()
    assert all(map(np.array_equal, before, model.get_weights()))
    assert int(model.optimizer.iterations) == 0
    exported = export(run.network, ours)
    fit_y = y if fit_y is None else fit_y
    model.fit(x, fit_y, BATCH, EPOCHS, sample_weight=weights, shuffle=False, verbose=0)
    np.testing.assert_allclose(ours, joined(run.learner.changing), atol=2e-5)
    assert np.abs(ours - run.network.identity).max() > 0.01
    np.testing.assert_allclose(exported(x), model(x), atol=5e-5)
    return run


def sparing_the_biases():
    optimizer = optimizers.AdamW(0.02, weight_decay=0.5, global_clipnorm=0.3)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


@pytest.mark.parametrize(
    ("optimizer", "compiler"),
    [
        (lambda: optimizers.Adam(0.02), "xla"),
        (lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 15), momentum=0.9), "graph"),
        (sparing_the_biases, "graph"),
        pytest.param(
            lambda: optimizers.Nadam(0.02, use_ema=True, ema_momentum=0.5),
            "graph",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_it_matches_fit_with_batchnorm_a_regulariser_a_constraint_and_weights(optimizer, compiler):
    limits = {"kernel_regularizer": "l2", "kernel_constraint": keras.constraints.MaxNorm(0.9)}
    model = mlp(
        L.BatchNormalization(momentum=0.8),
        activity_regularizer=keras.regularizers.L1(1e-3),
        **limits,
    )
    model.compile(optimizer(), "binary_crossentropy")
    run = assert_trains_as_fit(model, weights=W, compiler=compiler)
    assert run.trainer.traces == 2  # BatchNorm needs the last batch at its own size


def own_loss(y, logits):
    return keras.losses.categorical_crossentropy(y, logits, from_logits=True)


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", own_loss])
def test_labels_take_the_form_that_the_loss_needs_and_one_compilation_serves(loss):
    model, y = mlp(last=L.Dense(3, None if callable(loss) else "softmax")), X[:, :3].argmax(axis=1)
    model.compile(optimizers.SGD(0.1), loss)
    fit_y = np.eye(3, dtype="float32")[y] if callable(loss) else y
    assert assert_trains_as_fit(model, y=y, fit_y=fit_y, weights=W).trainer.traces == 1


def test_a_frozen_front_keeps_its_weights_and_runs_once():
    keras.utils.set_random_seed(0)
    base = keras.Sequential([keras.Input((4,)), L.Dense(5, "relu"), L.BatchNormalization()])
    base.trainable, scaling = False, L.Normalization(mean=0.5, variance=2.0)
    head = [
        L.Dense(3, "tanh", kernel_regularizer="l2"),
        L.Dense(3, trainable=False),
        L.Dense(1, "sigmoid"),
    ]
    model = keras.Sequential([keras.Input((4,)), scaling, base, *head])
    model.compile(optimizers.Adam(0.02), "binary_crossentropy")
    run = assert_trains_as_fit(model)
    assert run.network.identity.size == 5 * 3 + 3 + 3 + 1
    assert run.trainer._data[0][0][0].shape == (75, 5)


def test_a_backbone_that_is_wired_for_inference_stays_so_while_its_top_is_tuned():
    keras.utils.set_random_seed(0)
    stack = [L.Dense(5, "relu", trainable=False), L.Dense(5), L.BatchNormalization()]
    base, inputs = keras.Sequential([keras.Input((4,)), *stack]), keras.Input((4,))
    model = keras.Model(inputs, L.Dense(1, "sigmoid")(base(inputs, training=False)))
    model.compile(optimizers.SGD(0.1), "binary_crossentropy")
    assert len(assert_trains_as_fit(model).learner.front) == 2


def test_convolutions_on_small_maps_train_as_products():
    keras.utils.set_random_seed(0)
    front = [L.Reshape((2, 2, 1)), L.Conv2D(3, 1, trainable=False)]
    tuned = L.Conv2D(2, 3, padding="same", activation="tanh", kernel_regularizer="l2")
    model = keras.Sequential([keras.Input((4,)), *front, tuned, L.Flatten(), L.Dense(1, "sigmoid")])
    model.compile(optimizers.SGD(0.1), "binary_crossentropy")
    assert not assert_trains_as_fit(model).learner.convolves


@pytest.mark.parametrize("front", [[], [L.Rescaling(2.0)]])
def test_a_strided_1x1_convolution_trains_as_a_plain_one_on_the_positions_that_it_reads(front):
    """With three channels, `fit` itself may be wrong under oneDNN, so it is no oracle."""
    x = np.random.default_rng(0).normal(size=(len(Y), 8, 8, 3)).astype("float32")

    def model(side, strides):
        keras.utils.set_random_seed(0)
        ahead = [type(layer).from_config(layer.get_config()) for layer in front]
        stack = [*ahead, L.Conv2D(16, 1, strides), L.Flatten(), L.Dense(1, "sigmoid")]
        built = keras.Sequential([keras.Input((side, side, 3)), *stack])
        built.compile(optimizers.SGD(0.05), "binary_crossentropy")
        return built

    ours, _ = Run(strided := model(8, 2), x).from_its_own_weights()
    (plain := model(4, 1)).fit(x[:, ::2, ::2], Y, BATCH, EPOCHS, shuffle=False, verbose=0)
    np.testing.assert_allclose(ours, joined(plain.weights), atol=2e-5)
    assert not any("convolution_op" in vars(layer) for layer in strided.layers)


def test_a_random_layer_ends_the_front():
    model = keras.Sequential(
        [keras.Input((4,)), L.GaussianNoise(0.5), L.Dense(5, trainable=False), L.Dense(2)]
    )
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert not Learner.of(model, without_sites(model, HeadOptions(), X, "x")).front


def test_early_stopping_is_that_of_keras():
    model, (x, y) = mlp(), made.noisy_table(40, 4, 0, seed=1)
    model.compile(optimizers.Adam(0.1), "binary_crossentropy")
    run, x = Run(model), x.astype("float32")
    ours, epochs = run.from_its_own_weights(
        30, run.trainer.stopping(run.engine.load(Split((x,), y), "val"), 2)
    )
    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    options = {"validation_data": (x, y), "callbacks": [stop], "shuffle": False, "verbose": 0}
    assert epochs == len(model.fit(X, Y, BATCH, 30, **options).epoch) < 30
    np.testing.assert_allclose(ours, joined(model.weights), atol=1e-4)


def test_with_dropout_its_losses_match_in_distribution():
    model = mlp(L.Dropout(0.5))
    model.compile(optimizers.SGD(0.3), "binary_crossentropy")
    run, start = Run(model), model.get_weights()
    own, ours, theirs = [keras.ops.copy(v) for v in run.learner.trainable], [], []
    for seed in range(20):
        state = run.trainer.start(np.random.default_rng(seed))._replace(trainable=own)
        ours.append(run.trainer.train(state, run.passes())[0])
    for _ in range(20):
        model.set_weights(start)
        model.fit(X, Y, BATCH, EPOCHS, shuffle=False, verbose=0)
        theirs.append(joined(model.weights))
    ours, theirs = (run.engine.score(run.rows, np.array(each)).loss for each in (ours, theirs))
    assert ttest_ind(ours, theirs).pvalue > 0.01 and 0.5 < ours.std() / theirs.std() < 2
    assert ours.std() > 1e-3


def test_initial_weights_come_from_each_layers_own_initialiser_and_keep_a_seed_that_it_names():
    wide = keras.initializers.RandomNormal(3, 2, seed=1)
    stack = [L.Dense(200, kernel_initializer=wide, bias_initializer="ones"), L.BatchNormalization()]
    model = keras.Sequential([keras.Input((4,)), *stack, L.Dense(1, "sigmoid")])
    model.set_weights([weight + 5 for weight in model.get_weights()])
    state = random.getstate()
    learner = Learner.of(model, without_sites(model, HeadOptions(), X, "x"))
    (kernel, bias, gamma, *_), (mean, variance) = learner.start(np.random.default_rng(0))
    assert (np.mean(kernel), np.std(kernel)) == pytest.approx((3, 2), abs=0.2)
    assert [np.mean(part) for part in (bias, gamma, mean, variance)] == [1, 1, 0, 1]
    first, again, other = (learner.start(np.random.default_rng(seed))[0] for seed in (0, 0, 1))
    assert np.array_equal(first[-2], again[-2]) and not np.array_equal(first[-2], other[-2])
    assert np.array_equal(kernel, other[0]) and np.array_equal(kernel, wide((4, 200)))
    assert random.getstate() == state


@pytest.mark.slow
@pytest.mark.parametrize("name", ["masked_sequence", "residual"])
def test_other_kinds_of_network_train_as_fit_does(name):
    model, x, y = zoo.MODELS[name]()
    is_logits = not np.allclose(np.sum(model(x), axis=1), 1, atol=1e-3)
    model.compile(optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(is_logits))
    assert_trains_as_fit(model, x, y)


@pytest.mark.parametrize(
    ("optimizer", "compiler"),
    [
        (lambda: optimizers.Adam(0.02), "xla"),
        (lambda: optimizers.RMSprop(0.02), "graph"),
        pytest.param(lambda: optimizers.SGD(0.5, 0.9), "graph", marks=pytest.mark.slow),
        pytest.param(lambda: optimizers.Adagrad(0.5, clipnorm=0.1), "xla", marks=pytest.mark.slow),
    ],
)
def test_an_embedding_trains_as_under_fit_where_a_batch_repeats_a_word(optimizer, compiler):
    keras.utils.set_random_seed(0)
    stack = [L.Embedding(9, 3), L.GlobalAveragePooling1D(), L.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *stack])
    model.compile(optimizer(), "binary_crossentropy")
    assert_trains_as_fit(model, np.digitize(X, np.arange(-2, 2, 0.5)), compiler=compiler)


def test_a_seed_that_dropout_names_is_kept():
    model = mlp(L.Dropout(0.5, seed=7), L.Dropout(0.5))
    model.compile("sgd", "binary_crossentropy")
    learner = Learner.of(model, without_sites(model, HeadOptions(), X, "x"))
    first, other = (learner.start(np.random.default_rng(seed))[1] for seed in (0, 1))
    assert np.array_equal(first[0], learner.carried[0]) and np.array_equal(first[0], other[0])
    assert not np.array_equal(first[1], other[1])
