"""What the engine assumes of the device and of tracing."""

import keras
import numpy as np
import pytest
from keras import layers as L

import diverse_tf as dv
from diverse_tf.models.keras.engine.fusion import Fused
from tests.digits import TEST, small_audit

only_tensorflow = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="TensorFlow's")


@only_tensorflow
def test_products_are_not_rounded_to_tf32_and_the_users_choice_is_kept(mlp, result, monkeypatch):
    import tensorflow as tf

    matmul, is_on = tf.matmul, tf.config.experimental.tensor_float_32_execution_enabled

    def rounded(x):
        return tf.bitcast(
            tf.bitwise.bitwise_and(tf.bitcast(tf.convert_to_tensor(x), tf.int32), -(2**13)),
            tf.float32,
        )

    def as_on_a_gpu(a, b, **options):
        return matmul(*map(rounded, (a, b)) if is_on() else (a, b), **options)

    exact = np.asarray(mlp(TEST[0]))
    monkeypatch.setattr(tf, "matmul", as_on_a_gpu)
    assert np.abs(mlp(TEST[0]) - exact).max() > 1e-3
    found = small_audit(mlp)
    assert found.summary["ambiguity"] == result.summary["ambiguity"]
    np.testing.assert_allclose(found.rashomon_set.reference, exact, atol=1e-5)
    assert all(isinstance(found.export(member), keras.Model) for member in range(3))
    assert is_on() and found.provenance["devices"]


def test_a_kernel_that_differs_from_the_model_is_refused(mlp, monkeypatch):
    logits = Fused.logits
    monkeypatch.setattr(Fused, "logits", lambda *args: 0.5 * logits(*args))
    with pytest.raises(dv.DiverseError, match="Compiled, the model's predictions differ"):
        small_audit(mlp)


@only_tensorflow
@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_so_is_a_layer_that_computes_otherwise_when_it_is_traced(mlp):
    import tensorflow as tf

    class Moody(L.Layer):
        def call(self, x):
            return x if tf.executing_eagerly() else -x

    with pytest.raises(dv.DiverseError, match="compute otherwise when it is traced"):
        small_audit(keras.Sequential([keras.Input((64,)), Moody(), mlp]))
