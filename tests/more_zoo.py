"""Further kinds of model, added to `zoo.MODELS` on import."""

import keras
import numpy as np
from keras import layers as L
from keras import ops

from tests.zoo import K, N, conv_bn, floats, form, head, labels, tokens


@keras.saving.register_keras_serializable("zoo")
class Branching(L.Layer):
    def call(self, x):
        return ops.cond(ops.max(x) < 1e9, lambda: 2 * x, lambda: x)

    def compute_output_shape(self, shape):
        return shape


@keras.saving.register_keras_serializable("zoo")
def bent(x):
    return x + ops.sin(x)


@form
def masked_sequence():
    """The mask is made ahead of the first site and read after it."""
    i = keras.Input((7,), dtype="int32")
    h = L.Dense(6, activation="elu")(L.Embedding(20, 4, mask_zero=True)(i))
    h = L.Add()([h, L.Dense(6)(L.Dense(5, activation="relu")(h))])
    return keras.Model(i, head(L.GlobalAveragePooling1D()(h))), tokens(), labels()


@form
def siamese():
    """One tower is called on both inputs of a list."""
    tower = keras.Sequential([L.Dense(6, activation="relu")])
    i = [keras.Input((4,), name="z_left"), keras.Input((4,), name="a_right")]
    h = L.Concatenate()([tower(i[0]), tower(i[1])])
    return keras.Model(i, head(h)), [floats(4), floats(4, seed=1)], labels()


@form
def repeated_names():
    """Nested models use the same layer names, and one of them is a site's name."""
    h = i = keras.Input((5,))
    for _ in range(2):
        h = keras.Sequential([L.Dense(5, activation="tanh", name="film_1")])(h)
    return keras.Model(i, head(h)), floats(5), labels()


@form
def convolutions_1d():
    h = i = keras.Input((9, 2))
    h = L.SeparableConv1D(4, 2, activation="relu")(L.Conv1D(3, 2, padding="causal")(h))
    h = L.Conv1DTranspose(5, 2)(L.DepthwiseConv1D(2, depth_multiplier=2, use_bias=False)(h))
    return keras.Model(i, head(h)), floats(9, 2), labels()


@form
def convolutions_2d():
    h = i = keras.Input((7, 7, 2))
    h = L.SeparableConv2D(4, 2, use_bias=False)(L.DepthwiseConv2D(2, depth_multiplier=3)(h))
    h = L.BatchNormalization(center=False, scale=False)(L.Conv2DTranspose(3, 2)(h))
    return keras.Model(i, head(h)), floats(7, 7, 2), labels()


@form
def convolutions_3d():
    i = keras.Input((4, 4, 4, 1))
    h = L.Conv3DTranspose(2, 2)(L.Conv3D(3, 2, activation="relu")(i))
    return keras.Model(i, head(h)), floats(4, 4, 4, 1), labels()


@form
def channels_first():
    """Every axis has the same size, so a wrong one raises no error."""
    options = {"padding": "same", "data_format": "channels_first"}
    i = keras.Input((4, 4, 4))
    h = L.BatchNormalization(axis=1)(L.Conv2D(4, 3, **options)(i))
    h = L.ReLU()(h)
    return keras.Model(i, head(h + L.Conv2D(4, 3, **options)(h))), floats(4, 4, 4), labels()


@form
def sums():
    """Parallel branches, a constant and a true skip, all written with `+`."""
    i = keras.Input((4, 4, 2))
    h = ops.relu(conv_bn(i, 3) + conv_bn(i, 3, 1) + 0.5)
    return keras.Model(i, head(conv_bn(h, 3) + h)), floats(4, 4, 2), labels()


@form
def user_code():
    """A custom activation, and a layer that branches on a tensor, both after a site."""
    stack = [keras.Input((5,)), L.Dense(6, activation=bent), Branching(), L.Dense(K)]
    return keras.Sequential(stack), floats(5), labels()


@form
def einsum_and_log_softmax():
    stack = [
        keras.Input((5,)),
        L.EinsumDense("ab,bc->ac", 6, activation="relu", bias_axes="c"),
        L.Dense(K, activation="log_softmax"),
    ]
    return keras.Sequential(stack), floats(5), labels()


@form
def single_logit():
    stack = [keras.Input((5,)), L.Dense(6, activation="relu"), L.Dense(1)]
    return keras.Sequential(stack), floats(5), np.arange(N) % 2 == 0
