"""How each reference model is trained."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import keras
from keras.optimizers import Adam, AdamW

from experiments.data import Data
from experiments.networks import architectures
from experiments.scales import Recipe

Phases = Iterator[keras.Optimizer]


@dataclass(frozen=True)
class Network:
    """`phases` yields an optimiser for each phase of training, after freezing what it must."""

    title: str
    build: Callable[[tuple[int, ...], int, Recipe], keras.Model]
    sites: tuple[str, ...]
    phases: Callable[[keras.Model, Recipe, int], Phases]
    patience: int = 5
    batch_size: int = 64
    jit_compile: bool | str = "auto"


def _mlp_phases(model: keras.Model, recipe: Recipe, steps: int) -> Phases:
    yield Adam()


def _vgg_phases(model: keras.Model, recipe: Recipe, steps: int) -> Phases:
    if not recipe.weights:
        yield Adam(keras.optimizers.schedules.CosineDecay(2e-4 / recipe.width, steps))
        return
    for prefix, rate in (("none", 1e-4), ("block5", 1e-5)):
        for layer in model.get_layer("backbone").layers:
            layer.trainable = layer.name.startswith(prefix)
        yield Adam(rate)


def _resnet_phases(model: keras.Model, recipe: Recipe, steps: int) -> Phases:
    if recipe.weights:
        for layer in model.get_layer("backbone").layers[:-30]:
            layer.trainable = False
    yield Adam(1e-3)


def _vit_phases(model: keras.Model, recipe: Recipe, steps: int) -> Phases:
    yield AdamW(1e-3, weight_decay=1e-4)


NETWORKS = {
    # XLA trains the MLP faster even on a CPU, and retraining deserves that as the search does.
    "mnist": Network("MNIST (MLP)", architectures.mlp, ("dense",), _mlp_phases, 3, 64, True),
    "pneumoniamnist": Network(
        "PneumoniaMNIST (ResNet50)", architectures.resnet50, ("conv", "res"), _resnet_phases
    ),
    "cifar10": Network("CIFAR-10 (VGG16)", architectures.vgg16, ("conv", "dense"), _vgg_phases),
    "vit": Network("CIFAR-10 (ViT)", architectures.vit, ("dense",), _vit_phases, 75, 256),
}


def train(network: Network, recipe: Recipe, data: Data, seed: int, verbose: int = 0) -> keras.Model:
    """With early stopping on the validation loss, and the best weights restored."""
    # A script owns its process, and Keras offers no other seed for the order of the batches.
    keras.utils.set_random_seed(seed)
    model = network.build(data.train[0].shape[1:], int(data.train[1].max()) + 1, recipe)
    steps = recipe.epochs * math.ceil(len(data.train[1]) / network.batch_size)
    for optimizer in network.phases(model, recipe, steps):
        model.compile(
            optimizer,
            "sparse_categorical_crossentropy",
            metrics=["accuracy"],
            jit_compile=network.jit_compile,
            steps_per_execution=64 if network.jit_compile is True else 1,
        )
        stop = keras.callbacks.EarlyStopping(patience=network.patience, restore_best_weights=True)
        model.fit(
            *data.train,
            validation_data=data.val,
            batch_size=network.batch_size,
            epochs=recipe.epochs,
            callbacks=[stop],
            verbose=verbose,
        )
    return keras.Model(model.inputs[0], model.outputs[0], name=model.name)  # drops the optimiser
