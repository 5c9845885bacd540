"""Each private name of Keras and TensorFlow still means what the package takes it for."""

import importlib
import os
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers as L

from diverse_tf.data import internals

on_tensorflow = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="TensorFlow's")


def test_no_other_file_names_a_private_module():
    package = Path(internals.__file__).parents[1]
    sources = {path.name: path.read_text("utf-8") for path in package.rglob("*.py")}
    private = r"keras\.src|tensorflow\.python|_flatten_layers|\._(iterations|learning_rate)"
    assert [name for name, text in sources.items() if re.search(private, text)] == ["internals.py"]


def test_the_layers_inside():
    outer = L.TimeDistributed(inner := L.Bidirectional(L.GRU(2)))
    assert internals.layers_in(outer, deep=False) == [inner]
    assert {outer, inner, inner.forward_layer.cell} <= set(internals.layers_in(outer))
    assert internals.layers_in(keras.Operation()) == []


def test_the_choices_of_a_kernel_and_the_module_of_a_functional_model():
    for layer, name in zip(
        (L.GRU(2), L.MultiHeadAttention(1, 2)), internals.KERNEL_CHOICES, strict=True
    ):
        assert hasattr(layer, name)
    model = keras.Model(x := keras.Input((1,)), L.Dense(1)(x))
    assert importlib.import_module(internals.FUNCTIONAL_MODULE).Functional is type(model)


def test_a_variables_initialiser():
    with keras.StatelessScope():
        (layer := L.Dense(1, kernel_initializer="ones")).build((1, 2))
        assert isinstance(internals.initialiser_of(layer.kernel), keras.initializers.Ones)


def test_the_loss_of_fit_also_calls_an_older_compute_loss():
    class Older(keras.Model):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return x + y + y_pred + sample_weight

    assert internals.loss_of_fit(Older(), 1, 2, 4, 8, True) == 15


def test_the_global_seed_moves_with_a_draw():
    before = internals.global_seed().numpy().copy()
    keras.random.normal((1,))
    assert (internals.global_seed().numpy() != before).any()


def test_an_optimizers_batches_rate_and_decay():
    spared, decayed = keras.Variable([1.0], name="spared"), keras.Variable([1.0], name="other")
    optimizer = keras.optimizers.SGD(0.5, weight_decay=0.1, gradient_accumulation_steps=2)
    optimizer.exclude_from_weight_decay([spared])
    for _ in range(4):
        optimizer.apply([keras.ops.ones(1)] * 2, [spared, decayed])
    assert (
        int(internals.batches_counted(optimizer).numpy()),
        int(np.asarray(optimizer.iterations)),
    ) == (4, 2)
    assert [internals.is_spared_from_decay(optimizer, v) for v in (spared, decayed)] == [
        True,
        False,
    ]
    assert any(own is internals.rate_or_schedule(optimizer) for own in optimizer.variables)
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    assert internals.rate_or_schedule(keras.optimizers.SGD(schedule)) is schedule


@on_tensorflow
def test_an_optimizer_without_distribution_is_stateless():
    optimizer = internals.without_distribution(keras.optimizers.SGD, keras.optimizers.Optimizer)(
        0.5
    )
    optimizer.build([weight := keras.Variable([1.0])])
    state = [own.value for own in optimizer.variables]
    [after], _ = optimizer.stateless_apply(state, [keras.ops.ones(1)], [weight.value])
    assert (float(after[0]), float(weight[0])) == (0.5, 1)


@on_tensorflow
def test_tensorflows_devices_and_onednn():
    assert internals.local_devices()[0].memory_limit > 0
    assert internals.uses_onednn() == (os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1")


@on_tensorflow
def test_the_steps_of_a_pipeline():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(np.arange(4))
    kinds = internals.pipeline_steps(rows.shuffle(4).batch(2).unbatch())
    words = "Unbatch", "Batch", "Shuffle", "TensorSlice"
    assert re.search(".*".join(words), " ".join(kinds))
    endless = rows.repeat().filter(lambda x: x > 0)
    found = map(internals.repeats_for_ever, (endless, endless.take(3), rows.repeat(2)))
    assert list(found) == [True, False, False]
