"""Models with none of the paper's sites, added to `zoo.MODELS` on import."""

import keras
from keras import layers as L
from keras import ops

from tests.zoo import K, floats, form, head, labels, string_input, tokens


@keras.saving.register_keras_serializable("zoo")
class Positions(L.Layer):
    def build(self, shape):
        self.words, self.places = L.Embedding(20, 6, mask_zero=True), L.Embedding(shape[1], 6)
        self.words.build(shape)
        self.places.build(shape)

    def call(self, x):
        return self.words(x) + self.places(ops.arange(x.shape[1]))

    def compute_mask(self, x, mask=None):
        return ops.not_equal(x, 0)


@keras.saving.register_keras_serializable("zoo")
class Encoder(L.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.supports_masking = True
        self.attention = L.MultiHeadAttention(2, 4, name="attention")
        self.norm = L.LayerNormalization()
        self.wide, self.narrow = L.Dense(8, "gelu", name="wide"), L.Dense(6, name="narrow")

    def build(self, shape):
        self.attention.build(shape, shape)
        self.norm.build(shape)
        self.wide.build(shape)
        self.narrow.build((*shape[:-1], 8))

    def call(self, x):
        x = self.norm(x + self.attention(x, x))
        return x + self.narrow(self.wide(x))


@form
def recurrent():
    """The mask has to pass a site, and one layer also returns its state."""
    i = keras.Input((7,), dtype="int32")
    h = L.Embedding(20, 4, mask_zero=True)(i)
    ends = L.Bidirectional(L.LSTM(3))(h), L.GRU(4, return_state=True)(h)[1]
    return keras.Model(i, head(L.Concatenate()(ends))), tokens(), labels()


@form
def attention_and_norms():
    i = keras.Input((5, 4))
    h = L.LayerNormalization()(L.MultiHeadAttention(2, 3)(i, i))
    return keras.Model(i, head(L.GroupNormalization(2)(h))), floats(5, 4), labels()


@form
def own_transformer():
    i = keras.Input((7,), dtype="int32")
    h = Encoder(name="encoder")(Positions(name="positions")(i))
    return keras.Model(i, head(L.GlobalAveragePooling1D()(h))), tokens(), labels()


@form
def frames():
    """A convolution for each frame of a clip."""
    i = keras.Input((2, 4, 4, 1))
    h = L.TimeDistributed(L.Conv2D(2, 3, activation="relu"))(i)
    return keras.Model(i, head(h)), floats(2, 4, 4, 1), labels()


@form
def sentences():
    """A row is one string, with no axis of its own."""
    _, x, y = string_input()
    words = L.TextVectorization(vocabulary=["good", "bad", "film"], output_sequence_length=3)
    i = keras.Input((), dtype="string")
    return keras.Model(i, head(L.Embedding(5, 4)(words(i)))), x[:, 0], y


@form
def no_hidden_layer():
    return keras.Sequential([keras.Input((5,)), L.Dense(K, "softmax")]), floats(5), labels()
