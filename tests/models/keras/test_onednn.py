from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import ops

from diverse_tf.models.keras.backends.chosen import backend

if keras.config.backend() != "tensorflow":
    pytest.skip("oneDNN is TensorFlow's", allow_module_level=True)

import tensorflow as tf

from diverse_tf.models.keras.backends import onednn

RNG = np.random.default_rng(0)
X, KERNEL, BIAS = (
    tf.constant(RNG.normal(size=shape), "float32") for shape in [(2, 4, 4, 8), (3, 3, 8, 8), (8,)]
)


def convolved(x):
    return backend.add_bias(ops.conv(x, KERNEL, padding="same"), BIAS)


def residual(x):
    return ops.relu(convolved(x) + x)


def looped(x):
    return backend.loop(tf.constant(2), lambda _, x: residual(x), x)


def with_a_site(x):
    return ops.relu(convolved(x) + (x * x + x))


@pytest.mark.parametrize("function", [residual, with_a_site])
def test_calls_side_by_side_give_a_residual_sum_as_a_lone_call_does(function):
    kernel, expected = backend.compiled(function, [], xla=False), function(X).numpy()
    with ThreadPoolExecutor(4) as pool:
        found = np.array(list(pool.map(kernel, [X] * 4000)))
    assert np.abs(found - expected).max() < 1e-4


@pytest.mark.parametrize(
    ("function", "waits"),
    [
        (residual, True),
        (looped, True),
        (lambda x: convolved(x) + (x + 0.0), True),
        (convolved, False),
        (with_a_site, False),
    ],
)
def test_a_graph_takes_turns_only_if_it_adds_a_shared_tensor_to_a_convolution(
    function, waits, monkeypatch
):
    monkeypatch.setattr(onednn, "uses_onednn", lambda: True)
    graph = tf.function(function, autograph=False).get_concrete_function(X).graph
    assert onednn.needs_turns(graph) == waits
