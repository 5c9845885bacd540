"""Tiny untrained classifiers in the forms that users bring.

`MODELS` maps a name to a function that returns (model, x, y). Biases and BatchNorm statistics
are random, because their defaults hide mistakes in placement and folding.
"""

import contextlib
import functools
import io
from unittest import mock

import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

N, K = 12, 3
MODELS = {}
REFUSED = {"mc_dropout": "training=True"}


def randomised(model):
    rng = np.random.default_rng(2)
    for w in model.weights:
        if w.name in ("bias", "beta", "moving_mean"):
            w.assign(rng.normal(0, 0.2, w.shape).astype("float32"))
        elif w.name in ("gamma", "moving_variance"):
            w.assign(rng.uniform(0.5, 1.5, w.shape).astype("float32"))
    return model


def form(build):
    @functools.wraps(build)
    def make():
        keras.utils.set_random_seed(1)
        rng = np.random.default_rng(1)

        def draw(self, shape, dtype=None, **_):
            scale = np.prod(shape[:-1]) ** -0.5
            return ops.convert_to_tensor(rng.normal(0, scale, shape).astype(dtype or "float32"))

        # JAX compiles its random kernel once per weight shape, which takes seconds: use NumPy.
        with mock.patch.object(keras.initializers.GlorotUniform, "__call__", draw):
            model, x, y = build()
        return randomised(model), x, y

    MODELS[build.__name__] = make
    return make


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(N, *shape)).astype("float32")


def labels(k=K):
    return np.arange(N) % k


def tokens(length=7):
    x = np.random.default_rng(0).integers(1, 20, (N, length)).astype("int32")
    for row in range(N):
        x[row, 2 + row % (length - 2) :] = 0
    return x


def head(h):
    if len(h.shape) > 2:
        h = L.Flatten()(h)
    return L.Dense(K, activation="softmax")(h)


def conv_bn(h, filters, size=3, **kw):
    return L.BatchNormalization()(L.Conv2D(filters, size, padding="same", use_bias=False, **kw)(h))


@keras.saving.register_keras_serializable("zoo")
class Patches(L.Layer):
    def call(self, x):
        p = ops.image.extract_patches(x, 4)
        return ops.reshape(p, (-1, p.shape[1] * p.shape[2], p.shape[3]))


@keras.saving.register_keras_serializable("zoo")
class Block(L.Layer):
    def build(self, shape):
        self.up, self.down = L.Dense(8, activation="relu"), L.Dense(shape[-1])
        self.up.build(shape)
        self.down.build((*shape[:-1], 8))

    def call(self, x):
        return x + self.down(self.up(x))


@form
def sequential_mlp():
    """Tutorial Sequential with fused activations, Dropout and a softmax head."""
    m = keras.Sequential(
        [
            keras.Input((4, 4)),
            L.Flatten(),
            L.Dense(8, activation="relu"),
            L.Dropout(0.5),
            L.Dense(8, activation="tanh"),
            L.Dense(K, activation="softmax"),
        ]
    )
    return m, floats(4, 4), labels()


@form
def deferred_logits():
    """Sequential with no Input, built by its first batch, returning logits."""
    m = keras.Sequential([L.Dense(8, activation="relu"), L.Dense(K)])
    m(floats(5))
    return m, floats(5), labels()


@form
def single_sigmoid():
    """Binary classifier with one sigmoid unit and (N, 1) float labels."""
    m = keras.Sequential(
        [keras.Input((5,)), L.Dense(8, activation="relu"), L.Dense(1, activation="sigmoid")]
    )
    return m, floats(5), labels(2)[:, None].astype("float32")


@form
def separate_softmax():
    """Activations as layers, Dense then BatchNorm, a final Softmax layer, one-hot labels."""
    m = keras.Sequential(
        [
            keras.Input((5,)),
            L.Dense(8, use_bias=False),
            L.BatchNormalization(),
            L.PReLU(),
            L.Dense(8, activation=L.LeakyReLU(0.1)),
            L.Dense(K),
            L.Softmax(),
        ]
    )
    return m, floats(5), np.eye(K, dtype="float32")[labels()]


@form
def relu_before_bn():
    """Conv2D(activation='relu') and then BatchNorm, with a variable image size."""
    m = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            L.Conv2D(4, 3, activation="relu"),
            L.BatchNormalization(),
            L.GlobalMaxPooling2D(),
            L.Dense(K, activation="softmax"),
        ]
    )
    return m, floats(8, 8, 3), labels()


@form
def residual():
    """ResNet with an identity and a projection shortcut, in opposite operand orders."""
    i = keras.Input((8, 8, 3))
    # On AVX2, oneDNN gets the gradient of a strided 1×1 kernel wrong below 8 input channels.
    h = L.ReLU()(conv_bn(i, 8))
    h = L.ReLU()(L.Add()([h, conv_bn(L.ReLU()(conv_bn(h, 4)), 8)]))
    h = L.ReLU()(
        L.Add()([conv_bn(L.ReLU()(conv_bn(h, 6, strides=2)), 6), conv_bn(h, 6, 1, strides=2)])
    )
    return keras.Model(i, head(h)), floats(8, 8, 3), labels()


@form
def nested_transfer():
    """Augmentation, a frozen backbone called with training=False, then a new head."""
    b = keras.Input((8, 8, 3))
    h = L.ReLU()(conv_bn(b, 4))
    base = keras.Model(b, L.Add()([h, conv_bn(h, 4)]), name="base")
    base.trainable = False
    i = keras.Input((8, 8, 3))
    h = keras.Sequential([L.RandomFlip(), L.RandomRotation(0.1)])(i)
    h = L.GlobalAveragePooling2D()(base(h, training=False))
    return keras.Model(i, head(L.Dense(8, activation="relu")(h))), floats(8, 8, 3), labels()


@form
def dict_tabular():
    """Named columns, not in alphabetical order, with adapted Normalization and an Embedding."""
    i = {"num": keras.Input((4,), name="num"), "cat": keras.Input((1,), dtype="int32", name="cat")}
    x = {"num": floats(4) * 10 + 5, "cat": tokens()[:, :1]}
    norm = L.Normalization()
    norm.adapt(x["num"])
    h = L.Concatenate()([norm(i["num"]), L.Flatten()(L.Embedding(20, 3)(i["cat"]))])
    return keras.Model(i, head(L.Dense(8, activation="relu")(h))), x, labels()


@form
def multi_output():
    """A class head and an auxiliary regression head, returned as a dict."""
    i = keras.Input((5,))
    h = L.Dense(8, activation="relu")(i)
    return keras.Model(i, {"label": head(h), "aux": L.Dense(1)(h)}), floats(5), labels()


@form
def lstm_only():
    """An LSTM straight into the output layer."""
    return keras.Sequential([keras.Input((5, 2)), L.LSTM(4), L.Dense(K)]), floats(5, 2), labels()


@form
def vit():
    """Vision Transformer with Resizing, extract_patches and MultiHeadAttention."""
    i = keras.Input((6, 6, 3))
    h = L.Dense(8)(Patches()(L.Resizing(8, 8)(i)))
    n = L.LayerNormalization()(h)
    h = L.Add()([L.MultiHeadAttention(2, 4, dropout=0.1)(n, n), h])
    h = L.Add()([L.Dense(8)(L.Dense(16, activation="gelu")(L.LayerNormalization()(h))), h])
    return keras.Model(i, L.Dense(K)(L.Flatten()(h))), floats(6, 6, 3), labels()


@form
def mixed_precision():
    """Trained under mixed_float16, softmax included."""
    m = keras.Sequential(
        [
            keras.Input((5,)),
            L.Dense(8, activation="relu", dtype="mixed_float16"),
            L.Dense(K, activation="softmax", dtype="mixed_float16"),
        ]
    )
    return m, floats(5), labels()


@form
def hidden_in_layers():
    """Dense layers out of the graph's sight, in a custom block and in TimeDistributed."""
    i = keras.Input((4, 5))
    h = Block()(L.TimeDistributed(L.Dense(6, activation="relu"))(i))
    return (
        keras.Model(i, head(L.Dense(8, activation="relu")(L.Flatten()(h)))),
        floats(4, 5),
        labels(),
    )


@form
def subclassed():
    """PyTorch-style keras.Model subclass, with no graph to clone."""

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden, self.out = L.Dense(8, activation="relu"), L.Dense(K)

        def call(self, x):
            return self.out(self.hidden(x))

    m = Net()
    m(floats(5))
    return m, floats(5), labels()


@form
def mc_dropout():
    """Dropout wired with training=True, so the reference disagrees with itself."""
    i = keras.Input((5,))
    return (
        keras.Model(i, head(L.Dropout(0.5)(L.Dense(8, activation="relu")(i), training=True))),
        floats(5),
        labels(),
    )


@form
def bicubic_uint8():
    """Raw uint8 images with bicubic Resizing and Rescaling inside the model."""
    m = keras.Sequential(
        [
            keras.Input((6, 6, 3), dtype="uint8"),
            L.Rescaling(1 / 255),
            L.Resizing(8, 8, interpolation="bicubic"),
            L.Conv2D(4, 3, activation="relu"),
            L.Flatten(),
            L.Dense(K, activation="softmax"),
        ]
    )
    return m, np.random.default_rng(0).integers(0, 256, (N, 6, 6, 3)).astype("uint8"), labels()


@form
def string_input():
    """Raw strings with TextVectorization inside the model."""
    if keras.config.backend() != "tensorflow":
        pytest.skip("only TensorFlow has string tensors")
    vec = L.TextVectorization(vocabulary=["good", "bad", "film"], output_sequence_length=3)
    i = keras.Input((1,), dtype="string")
    h = L.GlobalAveragePooling1D()(L.Embedding(5, 4)(vec(i)))
    x = np.array([["good film"], ["bad film"], ["film"]] * (N // 3), dtype=object)
    return keras.Model(i, head(L.Dense(8, activation="relu")(h))), x, labels()


@form
def int8_quantized():
    """model.quantize('int8') was called, so Dense.kernel holds integers."""
    m = keras.Sequential(
        [keras.Input((5,)), L.Dense(8, activation="relu"), L.Dense(K, activation="softmax")]
    )
    with contextlib.redirect_stdout(io.StringIO()):
        m.quantize("int8")
    return m, floats(5), labels()
