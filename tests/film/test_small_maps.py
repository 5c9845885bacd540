import keras
import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from diverse_tf.film.graph import small_maps

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(st.tuples(st.integers(1, 5), st.integers(1, 5)), pairs, pairs, st.booleans())
def test_the_products_are_the_convolution(size, taps, strides, is_padded):
    assume(is_padded or min(np.subtract(size, taps)) >= 0)
    padding = "same" if is_padded else "valid"
    layer = keras.layers.Conv2D(
        2, taps, strides, padding, activation="tanh", bias_initializer="ones"
    )
    x = np.random.default_rng(0).normal(size=(2, *size, 3)).astype("float32")
    expected = layer(x)
    found = small_maps.called(layer, keras.ops.convert_to_tensor(x))
    np.testing.assert_allclose(found, expected, atol=1e-5)
