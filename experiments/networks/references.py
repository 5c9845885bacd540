"""How each reference model is trained."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras.optimizers import Adam, AdamW

from baselines.compiled import CompiledRecipe
from experiments.data import Data
from experiments.networks import architectures
from experiments.retrainings import reshuffled
from experiments.scales import Recipe

Stages = Iterator[keras.Optimizer]


@dataclass(frozen=True)
class Network:
    """`stages` yields an optimiser for each stage of training, after freezing what it must."""

    title: str
    build: Callable[[tuple[int, ...], int, Recipe], keras.Model]
    sites: tuple[str, ...]
    stages: Callable[[keras.Model, Recipe], Stages]
    patience: int = 5
    batch_size: int = 64


def _mlp_stages(model: keras.Model, recipe: Recipe) -> Stages:
    yield Adam()


def _vgg_stages(model: keras.Model, recipe: Recipe) -> Stages:
    if not recipe.weights:
        yield Adam(1e-3)
        return
    for prefix, rate in (("none", 1e-4), ("block5", 1e-5)):
        for layer in model.get_layer("backbone").layers:
            layer.trainable = layer.name.startswith(prefix)
        yield Adam(rate)


def _resnet_stages(model: keras.Model, recipe: Recipe) -> Stages:
    for layer in model.get_layer("backbone").layers[:-30]:
        layer.trainable = not recipe.weights
    yield Adam(1e-3)


def _vit_stages(model: keras.Model, recipe: Recipe) -> Stages:
    yield AdamW(1e-3, weight_decay=1e-4)


NETWORKS = {
    "mnist": Network("MNIST (MLP)", architectures.mlp, ("dense",), _mlp_stages, 3),
    "pneumoniamnist": Network(
        "PneumoniaMNIST (ResNet50)", architectures.resnet50, ("conv", "res"), _resnet_stages
    ),
    "cifar10": Network("CIFAR-10 (VGG16)", architectures.vgg16, ("conv", "dense"), _vgg_stages),
    "vit": Network("CIFAR-10 (ViT)", architectures.vit, ("dense",), _vit_stages, 75, 256),
}


def compiled(network: Network, recipe: Recipe, data: Data) -> CompiledRecipe:
    model = _untrained(network, recipe, data, seed=0)
    backbones = [layer for layer in model.layers if layer.name == "backbone" and recipe.weights]
    return CompiledRecipe(
        model,
        _stages(network, recipe, model),
        data.train,
        data.val,
        epochs=recipe.epochs,
        batch_size=network.batch_size,
        patience=network.patience,
        pretrained=[weight for backbone in backbones for weight in backbone.weights],
    )


def fit(
    network: Network, recipe: Recipe, data: Data, seed: int, callbacks: Sequence[Any] = ()
) -> keras.Model:
    """The same training as the paper ran it: `model.fit` on the whole network."""
    model = _untrained(network, recipe, data, seed)
    for _ in _stages(network, recipe, model):
        stop = keras.callbacks.EarlyStopping(patience=network.patience, restore_best_weights=True)
        model.fit(
            reshuffled(data.train, network.batch_size),
            validation_data=data.val,
            validation_batch_size=network.batch_size,
            epochs=recipe.epochs,
            shuffle=False,
            callbacks=[stop, *callbacks],
            verbose=0,
        )
    return model


def _untrained(network: Network, recipe: Recipe, data: Data, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)  # a script owns its process
    return network.build(data.train[0].shape[1:], int(data.train[1].max()) + 1, recipe)


def _stages(network: Network, recipe: Recipe, model: keras.Model) -> Iterator[None]:
    for optimizer in network.stages(model, recipe):
        model.compile(optimizer, "sparse_categorical_crossentropy")
        yield
