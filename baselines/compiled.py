"""Retraining on the compiled trainer, which runs a frozen front once for all epochs and seeds."""

import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

import keras
import numpy as np
from keras import ops

from baselines.judging import Pair
from diverse_tf.data.splits import Split
from diverse_tf.film.graph.head import HeadOptions
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import without_sites
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.network import joined
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.keras.training.retrainer import compilers_for
from diverse_tf.models.keras.training.trainer import Pass, Trainer

Weights = Mapping[int, np.ndarray]  # by the id of the model's variable

_DRAWING = Lock()  # initialisers use the global generators


class CompiledRecipe:
    """Stages of `fit`, each with early stopping on the validation loss and the best weights kept.

    Args:
        stages: before each item, it sets what `model` trains and compiles it. A stage trains all
            that the one before it did.
        pretrained: the weights that start as `model` has them. The others are drawn anew.
    """

    def __init__(
        self,
        model: keras.Model,
        stages: Iterable[Any],
        train: Pair,
        val: Pair,
        *,
        epochs: int,
        batch_size: int,
        patience: int,
        pretrained: Collection[keras.Variable] = (),
    ) -> None:
        began = time.perf_counter()
        plain = without_sites(model, HeadOptions(), train[0], "train x")
        self.model, self.epochs = model, epochs
        self.pretrained = {id(weight): weight.numpy() for weight in pretrained}
        self.stages = [_Stage(model, plain, train, val, batch_size, patience) for _ in stages]
        self.setup_seconds = time.perf_counter() - began

    def train(self, seed: int, start: Weights | None = None) -> tuple[Weights, list[int]]:
        """The weights, and the epochs of each stage. `start` takes the place of `pretrained`."""
        rng = np.random.default_rng(seed)
        weights, epochs = dict(start or self.pretrained), []
        for stage in self.stages:
            changed, done = stage.train(weights, self.epochs, rng)
            weights |= changed
            epochs.append(done)
        return weights, epochs

    def as_model(self, weights: Weights) -> keras.Model:
        copy = keras.models.clone_model(self.model)
        copy.set_weights([weights.get(id(own), own.numpy()) for own in self.model.weights])
        return copy

    def judged(self, seeds: Sequence[int], test: Pair) -> Iterator[dict[str, Any]]:
        """Each model's scores and test probabilities. Several train at once, so `seconds` is the
        time since the one before."""
        last = self.stages[-1]
        engine, rows = last.engine, last.engine.load(Split(test[:1], None), "test")
        began = time.perf_counter()
        with ThreadPoolExecutor(engine.parallel_calls) as pool:
            try:
                for seed, (weights, epochs) in zip(seeds, pool.map(self.train, seeds), strict=True):
                    flat = joined([weights[id(own)] for own in last.learner.changing])[None]
                    scores = engine.score(last.val, flat)
                    [on_test] = engine.evaluate(rows, flat)
                    seconds = -began + (began := time.perf_counter())
                    yield {
                        "seed": seed,
                        "val_loss": scores.loss[0],
                        "val_accuracy": scores.accuracy[0],
                        **{f"epochs_{number}": count for number, count in enumerate(epochs, 1)},
                        "setup_seconds": self.setup_seconds,
                        "seconds": seconds,
                        "test": on_test.predictions,
                    }
            finally:
                pool.shutdown(wait=False, cancel_futures=True)


class _Stage:
    """Everything is traced here, while the model is still set up for this stage."""

    def __init__(
        self,
        model: keras.Model,
        plain: FilmNetwork,
        train: Pair,
        val: Pair,
        batch_size: int,
        patience: int,
    ) -> None:
        self.learner = learner = Learner.of(model, plain, most_growth=math.inf)
        self.engine = Engine(learner.network(plain)).planned([train[:1], val[:1]], 1, "auto")
        rows = self.engine.load(Split(train[:1], train[1]), "train")
        self.val, self.count = self.engine.load(Split(val[:1], val[1]), "val"), len(rows)
        optimizer = Optimizer(model.optimizer, learner.trainable)
        self.trainer = Trainer(learner, self.engine, rows, optimizer, batch_size)
        self.trainer.compile(compilers_for(learner, "auto"))
        self.stopping = self.trainer.stopping(self.val, patience)

    def train(self, given: Weights, epochs: int, rng: np.random.Generator) -> tuple[Weights, int]:
        learner, steps = self.learner, self.trainer.steps
        with _DRAWING:
            fresh = self.trainer.start(rng)

        def kept(variables: Sequence[keras.Variable], drawn: Sequence[Any]) -> list[Any]:
            pairs = zip(variables, drawn, strict=True)
            return [ops.convert_to_tensor(given.get(id(own), value)) for own, value in pairs]

        start = fresh._replace(
            trainable=kept(learner.trainable, fresh.trainable),
            carried=kept(learner.carried, fresh.carried),
        )
        places = np.arange(epochs * steps).reshape(epochs, steps)
        passes = (Pass(rng.permutation(self.count), own, np.ones(steps)) for own in places)
        flat, done = self.trainer.train(start, passes, self.stopping)
        ends = np.cumsum([math.prod(own.shape) for own in learner.changing])
        pairs = zip(learner.changing, np.split(flat[0], ends[:-1]), strict=True)
        return {id(own): part.reshape(own.shape) for own, part in pairs}, done
