import keras
import numpy as np
import pytest
from keras import layers as L

from baselines.compiled import CompiledRecipe
from tests import naive

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4, 4, 2)).astype("float32")
Y = (X[:, 0, 0, 0] + RNG.normal(size=60) > 0).astype(int)
TRAIN, VAL = (X[:40], Y[:40]), (X[40:], Y[40:])
EPOCHS = 12

pytestmark = pytest.mark.slow


def network():
    keras.utils.set_random_seed(0)
    top = [L.Conv2D(4, 3, padding="same", name="top"), L.BatchNormalization(name="top_norm")]
    base = [L.Conv2D(3, 3, activation="relu", name="front"), *top, L.Flatten(name="flat")]
    return keras.Sequential([keras.Input(X.shape[1:]), *base, L.Dense(2, "softmax")])


def stages(model):
    """The head, and then the top too."""
    for prefix, rate in (("none", 0.5), ("top", 0.2)):
        for layer in model.layers[:-1]:
            layer.trainable = layer.name.startswith(prefix)
        yield model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy")


@pytest.fixture(scope="module")
def recipe():
    """One batch holds all the rows, so that their order does not matter."""
    model, options = network(), {"epochs": EPOCHS, "batch_size": 40, "patience": 2}
    return CompiledRecipe(
        model, stages(model), TRAIN, VAL, **options, pretrained=model.weights[:-2]
    )


def test_two_stages_give_the_model_that_fit_gives(recipe):
    weights, epochs = recipe.train(0, {id(own): own.numpy() for own in recipe.model.weights})
    model, expected = network(), []
    for _ in stages(model):
        stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
        options = {"validation_data": VAL, "callbacks": [stop], "verbose": 0}
        expected.append(len(model.fit(*TRAIN, 40, EPOCHS, **options).epoch))
    assert epochs == expected
    assert min(epochs) < EPOCHS
    for ours, theirs in zip(recipe.as_model(weights).weights, model.weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert np.abs(model.weights[2] - recipe.model.weights[2]).max() > 1e-3


def test_each_seed_is_judged_as_its_model_is(recipe):
    found = list(recipe.judged([1, 2], TRAIN))
    for own in found:
        model = recipe.as_model(recipe.train(own["seed"])[0])
        np.testing.assert_allclose(own["test"], model(TRAIN[0]), atol=1e-5)
        assert own["val_loss"] == pytest.approx(naive.loss(np.array(model(VAL[0])), VAL[1]), 1e-5)
    assert np.abs(found[0]["test"] - found[1]["test"]).max() > 0.01
