"""Keras's own architectures, with random weights."""

import keras
import numpy as np
import pytest
from keras import layers as L

import diverse_tf as dv
from tests.zoo import floats, randomised


@pytest.mark.parametrize(
    ("name", "rebuild", "sites"),
    [
        ("VGG16", dv.rebuild_vgg16, {"film_conv": 13, "film": 1}),
        pytest.param(
            "ResNet50",
            dv.rebuild_resnet50,
            {"film_conv": 49, "film_res": 16},
            marks=pytest.mark.long,
        ),
        # A skip that comes straight from a convolution's site gets no second one.
        ("MobileNetV2", dv.modulate, {"film_conv": 52, "film_res": 5}),
        pytest.param(
            "EfficientNetB0", dv.modulate, {"film_conv": 81, "film_res": 4}, marks=pytest.mark.long
        ),
    ],
)
@pytest.mark.slow
def test_wraps_matches_and_exports(name, rebuild, sites):
    keras.utils.set_random_seed(0)
    options = {"weights": None, "include_top": False, "pooling": "avg", "input_shape": (32, 32, 3)}
    hidden = [L.Dense(256, "relu")] if name == "VGG16" else []
    base = getattr(keras.applications, name)(**options)
    model = randomised(keras.Sequential([base, *hidden, L.Dense(5, "softmax")]))
    x, z = floats(32, 32, 3)[:4], np.array([0.3, -0.2])
    # Random deep networks saturate the softmax, which would make any two of them agree.
    kernel = model.layers[-1].kernel
    kernel.assign(kernel / max(1, np.abs(base(x)).mean()))

    m = rebuild(model, latent_dim=2)
    kinds = [site.rpartition("_")[0] for site in m.sites]
    assert {kind: kinds.count(kind) for kind in kinds} == sites
    at_zero, at_z = m.predict(x, [np.zeros(2), z])
    np.testing.assert_allclose(at_zero, model(x), atol=1e-4)
    assert np.abs(at_z - at_zero).max() > 1e-2
    np.testing.assert_allclose(m.export(z)(x), at_z, atol=1e-4)
