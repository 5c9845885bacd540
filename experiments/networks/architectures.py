"""The paper's four networks, untrained or with ImageNet weights. They read pixels in [0, 1]."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from diverse_tf.errors import DiverseError, brief
from experiments.scales import Recipe

_VGG_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_RESNET_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])
_KERAS_BGR_MEAN = [103.939, 116.779, 123.68]
_AS_KERAS = ("keras", "keras_random")
_PATCH = 6


def mlp(shape: tuple[int, ...], classes: int, recipe: Recipe) -> keras.Model:
    model = keras.Sequential([keras.Input(shape), layers.Flatten()], name="mlp")
    for _ in range(3):
        model.add(layers.Dense(round(128 * recipe.width), activation="elu"))
        model.add(layers.Dropout(0.2))
    model.add(layers.Dense(classes, activation="softmax"))
    return model


def vgg16(shape: tuple[int, ...], classes: int, recipe: Recipe) -> keras.Model:
    inputs = keras.Input(shape)
    h = _prepared(inputs, recipe)
    if recipe.weights in _AS_KERAS:
        h = _application(keras.applications.VGG16, h, recipe)
    else:
        h = timm_vgg16(h.shape[1:], recipe)(h)
    h = layers.Dropout(0.5)(layers.Dense(256, activation="relu")(layers.Flatten()(h)))
    return keras.Model(inputs, layers.Dense(classes, activation="softmax")(h), name="vgg16")


def resnet50(shape: tuple[int, ...], classes: int, recipe: Recipe) -> keras.Model:
    inputs = keras.Input(shape)
    h = _prepared(inputs, recipe)
    if recipe.weights in _AS_KERAS:
        h = _application(keras.applications.ResNet50, h, recipe)
    else:
        h = timm_resnet50(h.shape[1:], recipe)(h)
    h = layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(h))
    return keras.Model(inputs, layers.Dense(classes, activation="softmax")(h), name="resnet")


def vit(shape: tuple[int, ...], classes: int, recipe: Recipe) -> keras.Model:
    def feed_forward(h: Any, sizes: tuple[int, ...], rate: float) -> Any:
        for size in sizes:
            h = layers.Dropout(rate)(layers.Dense(round(size * recipe.width), "gelu")(h))
        return h

    inputs, width = keras.Input(shape), round(64 * recipe.width)
    h = layers.RandomFlip("horizontal")(_prepared(inputs, recipe))
    # A convolution with the patch as its stride is the Dense embedding of each patch.
    h = Positions()(layers.Reshape((-1, width))(layers.Conv2D(width, _PATCH, _PATCH)(h)))
    for _ in range(8)[: recipe.blocks]:
        normed = layers.LayerNormalization(epsilon=1e-6)(h)
        h = layers.Add()([h, layers.MultiHeadAttention(4, width, dropout=0.1)(normed, normed)])
        normed = layers.LayerNormalization(epsilon=1e-6)(h)
        h = layers.Add()([h, feed_forward(normed, (128, 64), 0.1)])
    h = layers.Flatten()(layers.LayerNormalization(epsilon=1e-6)(h))
    h = feed_forward(layers.Dropout(0.5)(h), (2048, 1024), 0.5)
    return keras.Model(inputs, layers.Dense(classes, activation="softmax")(h), name="vit")


@keras.saving.register_keras_serializable("experiments")
class Positions(keras.Layer):
    """Adds a learned vector to each patch."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(name="table", shape=shape[1:], initializer="uniform")

    def call(self, patches: Any) -> Any:
        return patches + self.table


def timm_vgg16(shape: tuple[int, ...], recipe: Recipe) -> keras.Model:
    """Under the names of Keras's VGG16."""
    h = inputs = keras.Input(shape)
    tensors = _timm_tensors(recipe.weights) if recipe.weights else None
    place = 0  # timm numbers the activations and the poolings too
    for block, (filters, depth) in enumerate(_VGG_BLOCKS, 1):
        for number in range(1, depth + 1):
            width, name = round(filters * recipe.width), f"block{block}_conv{number}"
            conv = layers.Conv2D(width, 3, padding="same", activation="relu", name=name)
            channels, h = h.shape[-1], conv(h)
            if tensors:
                kernel, bias = (tensors[f"features.{place}.{part}"] for part in ("weight", "bias"))
                conv.set_weights([kernel.transpose(2, 3, 1, 0), bias])
            elif channels > 3:
                _move_toward_identity(conv)
            place += 2
        h = layers.MaxPool2D(padding="same")(h)  # the padding admits images under 32 pixels
        place += 1
    return keras.Model(inputs, h, name="backbone")


def timm_resnet50(shape: tuple[int, ...], recipe: Recipe) -> keras.Model:
    """ResNet-50 as timm has it: unlike Keras's, it takes its strides in the 3×3 convolutions."""
    tensors, width = _timm_tensors(recipe.weights) if recipe.weights else None, recipe.width

    def conv_norm(h: Any, names: tuple[str, str], filters: int, size: int, stride: int = 1) -> Any:
        # Keras's "same" pads unevenly at stride 2, and the weights expect even padding.
        padded = layers.ZeroPadding2D(size // 2)(h) if stride > 1 and size > 1 else h
        padding = "valid" if stride > 1 else "same"
        conv = layers.Conv2D(round(filters * width), size, stride, padding, use_bias=False)
        # From scratch, a block trains far sooner if it starts as the identity.
        scale = "zeros" if names[1].endswith("bn3") else "ones"
        norm = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, gamma_initializer=scale)
        h = norm(conv(padded))
        if tensors:
            conv.set_weights([tensors[f"{names[0]}.weight"].transpose(2, 3, 1, 0)])
            parts = ("weight", "bias", "running_mean", "running_var")
            norm.set_weights([tensors[f"{names[1]}.{part}"] for part in parts])
        return h

    inputs = keras.Input(shape)
    h = layers.ReLU()(conv_norm(inputs, ("conv1", "bn1"), 64, 7, 2))
    h = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(h))
    for stage, (filters, depth) in enumerate(_RESNET_STAGES, 1):
        for block in range(depth)[: recipe.blocks]:
            at, skip = f"layer{stage}.{block}", h
            stride = 2 if stage > 1 and block == 0 else 1
            if block == 0:
                names = f"{at}.downsample.0", f"{at}.downsample.1"
                skip = conv_norm(h, names, 4 * filters, 1, stride)
            h = layers.ReLU()(conv_norm(h, (f"{at}.conv1", f"{at}.bn1"), filters, 1))
            h = layers.ReLU()(conv_norm(h, (f"{at}.conv2", f"{at}.bn2"), filters, 3, stride))
            h = conv_norm(h, (f"{at}.conv3", f"{at}.bn3"), 4 * filters, 1)
            h = layers.ReLU()(layers.Add()([skip, h]))
    return keras.Model(inputs, h, name="backbone")


def _move_toward_identity(conv: layers.Conv2D) -> None:
    """Thirteen random convolutions without BatchNorm take many more epochs to train."""
    kernel = 0.5 * conv.kernel.numpy()
    kernel[1, 1] += np.eye(*kernel.shape[2:], dtype=np.float32)
    conv.kernel.assign(kernel)


def _timm_tensors(repository: str) -> dict[str, np.ndarray]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:
        raise DiverseError(
            f"Cannot get {repository} from Hugging Face ({brief(error)})."
        ) from error


def _application(build: Any, h: Any, recipe: Recipe) -> Any:
    weights = "imagenet" if recipe.weights == "keras" else None
    try:
        backbone = build(
            include_top=False, weights=weights, input_shape=h.shape[1:], name="backbone"
        )
    except Exception as error:
        raise DiverseError(f"Cannot get Keras's ImageNet weights ({brief(error)}).") from error
    return backbone(h)


def _prepared(h: Any, recipe: Recipe) -> Any:
    """Resized, in three channels, and scaled as the weights expect."""
    if h.shape[1] != recipe.pixels:
        h = layers.Resizing(recipe.pixels, recipe.pixels)(h)
    if h.shape[-1] == 1:
        h = layers.Concatenate()([h, h, h])
    if recipe.weights in _AS_KERAS:
        return layers.Rescaling(255.0, [-mean for mean in _KERAS_BGR_MEAN])(ops.flip(h, -1))
    scale, offset = 1 / _IMAGENET_STD, -_IMAGENET_MEAN / _IMAGENET_STD
    return layers.Rescaling(scale.tolist(), offset.tolist())(h)
