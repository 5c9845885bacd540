import keras
import numpy as np
import pytest
from keras import layers as L
from keras import ops

import diverse_tf as dv
from diverse_tf.models.keras.engine.fusion import Fused


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 4), (3, 1), (5, 5)])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (2, 1), ((1, 5), 2)])
def test_fused_steps_match_the_layers_one_by_one(shape, taps, stride):
    rng = np.random.default_rng(0)
    stack = [keras.Input((*shape, 2)), L.Conv2D(3, 1), L.BatchNormalization(), L.ReLU()]
    stack += [L.Conv2D(4, taps, stride, "same"), L.BatchNormalization(center=False), L.ReLU()]
    stack += [L.Flatten(), L.Dense(5, "tanh", use_bias=False), L.Dense(3)]
    model = keras.Sequential(stack)
    for weight in model.weights:
        weight.assign(rng.uniform(0.5 if "variance" in weight.name else -1, 1, weight.shape))
    network = dv.modulate(model)._network
    modulations = ops.convert_to_tensor(network.modulations(rng.normal(size=(2, 8))))
    # Many rows fold into the weights and few do not; two modulations share the rows.
    for rows, modulation in ((64, modulations[0]), (2, modulations[0]), (64, modulations)):
        hidden = network.prefix([ops.convert_to_tensor(rng.random((rows, *shape, 2), "float32"))])
        expected = network.suffix(hidden, modulation)
        np.testing.assert_allclose(Fused(network).logits(hidden, modulation), expected, atol=1e-4)
