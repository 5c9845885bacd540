"""The compiled trainer as a `Retrainer`. A modulation is the weights that training changes."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.plan import measure_row
from diverse_tf.models.keras.training.effort import schedule, usual_retrainings
from diverse_tf.models.keras.training.fit_order import fit_orders
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.keras.training.recipe import Recipe, compiled_as
from diverse_tf.models.keras.training.trainer import Pass, State, Stopping, Trainer
from diverse_tf.models.retrainer import Retrainer, Training
from diverse_tf.models.rows import Columns, Rows

MAX_WEIGHT_BYTES = 2**32
MAX_ROW_BYTES = 2**33
_RECIPE = ("epochs", "batch_size", "patience", "learning_rate", "resample")


def compilers_for(learner: Learner, asked: str) -> tuple[str, ...]:
    """To try in turn. XLA's loop is far faster, except for its convolutions on a CPU."""
    if len(backend.COMPILERS) == 1 or asked != "auto":
        return backend.COMPILERS if len(backend.COMPILERS) == 1 else (asked,)
    return ("graph",) if learner.convolves and not backend.accelerators() else ("xla", "graph")


class KerasRetrainer(Engine, Retrainer):
    def __init__(
        self, model: keras.Model, plain: FilmNetwork, data: Data, options: Mapping[str, Any]
    ) -> None:
        self.learner, train = Learner.of(model, plain), data.splits["train"]
        super().__init__(self.learner.network(plain))
        self._count, self._cost = len(train), measure_row(self.network, train.inputs)
        self._recipe = Recipe.of(model, len(train), **{name: options[name] for name in _RECIPE})
        self._compilers = compilers_for(self.learner, options["compile"])
        self._by_class = data.by_class
        self._compiled: tuple[Trainer, Stopping | None] | None = None

    def recipe(self) -> dict[str, Any]:
        own = {name: value for name, value in asdict(self._recipe).items() if name != "derived"}
        return own | compiled_as(self.learner.model)

    def facts(self) -> dict[str, Any]:
        return {"forecast": asdict(self._recipe) | {"derived": list(self._recipe.derived)}}

    def usual_runs(self) -> float:
        batch, steps = (
            min(self._recipe.batch_size, self._count),
            self._recipe.usual_steps(self._count),
        )
        is_xla = self._compilers[0] == "xla"
        return usual_retrainings(self._cost, self.identity.size, batch, steps, is_xla)

    def check_budget(self, runs: int, share: float) -> None:
        for what, needed, most in (
            (f"The weights of {runs:,} runs", runs * self.identity.nbytes, MAX_WEIGHT_BYTES),
            ("The training rows", 4 * self._cost.hidden * self._count, MAX_ROW_BYTES),
        ):
            if needed > most:
                raise DiverseError(
                    f"{what} need {needed / 2**30:,.1f} GiB; the limit is {most // 2**30} GiB. Use "
                    "fewer, or retrain the model yourself and pass the models to dv.compare."
                )

    def has_fit_order(self) -> bool:
        return self._orders is not None

    def sizes(self, modulations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each trained weight's root mean square, around the mean of its initialiser."""
        fresh, _ = self.learner.start(np.random.default_rng(0))
        ends = np.cumsum([math.prod(own.shape) for own in fresh])
        sizes: dict[bool, list[np.ndarray]] = {True: [], False: []}
        for start, own in zip(fresh, np.split(modulations[:, 0], ends, axis=1), strict=False):
            size = np.sqrt(np.square(own - np.mean(np.asarray(start, float))).mean(axis=1))
            sizes[len(start.shape) > 1].append(size)
        matrices, vectors = (np.reshape(own, (-1, len(modulations))).T for own in sizes.values())
        return matrices, vectors

    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        """Several train at once. The rows must be the same in every call."""
        if self._compiled is None:
            self._compiled = self._compile(train, val, how)
        trainer, stopping = self._compiled
        with ThreadPoolExecutor(self.parallel_calls) as pool:
            try:
                running = []
                for rng in map(how.stream, numbers):
                    start = self._start(trainer, how, rng)
                    running.append(pool.submit(self._train, trainer, stopping, how, start, rng))
                    if len(running) > self.parallel_calls:
                        yield running.pop(0).result()
                yield from (run.result() for run in running)
            except BaseException:
                trainer.halt()
                self._compiled = None
                raise

    @cached_property
    def _orders(self) -> Any:
        return fit_orders(self._count, self._recipe.epochs)

    def _compile(self, train: Rows, val: Rows, how: Training) -> tuple[Trainer, Stopping | None]:
        learner, recipe = self.learner, self._recipe
        optimizer = Optimizer(learner.model.optimizer, learner.trainable, recipe.learning_rate)
        trainer = Trainer(learner, self, train, optimizer, recipe.batch_size)
        trainer.compile(self._compilers)
        if recipe.patience is None or how.share < 1:
            return trainer, None
        return trainer, trainer.stopping(self._as_fit_weighs(val), recipe.patience)

    def _as_fit_weighs(self, val: Rows) -> Rows:
        """It leaves the class weights out of its validation loss."""
        if self._by_class is None:
            return val
        weights, of_class = val.weights * val.mean_weight, self._by_class[val.labels]
        own = np.divide(weights, of_class, out=np.ones(len(val)), where=of_class > 0)
        return replace(val, weights=own, mean_weight=1.0)

    def _start(self, trainer: Trainer, how: Training, rng: np.random.Generator) -> State:
        fresh = trainer.start(rng)
        if not how.continued:
            return fresh
        weights, carried = set(map(id, self.learner.changing)), self.learner.carried
        pairs = zip(carried, fresh.carried, strict=True)
        return fresh._replace(
            trainable=[ops.convert_to_tensor(v) for v in self.learner.trainable],
            carried=[ops.convert_to_tensor(v) if id(v) in weights else seed for v, seed in pairs],
        )

    def _train(
        self,
        trainer: Trainer,
        stopping: Stopping | None,
        how: Training,
        start: State,
        rng: np.random.Generator,
    ) -> Columns:
        count = self._count
        rows = rng.integers(count, size=count) if how.resample else np.arange(count)
        steps = self._recipe.steps(count) if stopping else self._recipe.usual_steps(count)
        places, boosts = schedule(how, steps)

        def passes(boosts: np.ndarray) -> Iterator[Pass]:
            for epoch, first in enumerate(range(0, len(places), trainer.steps)):
                part = slice(first, first + trainer.steps)
                order = self._orders[epoch] if how.in_fit_order else rng.permutation(rows)
                order = order[: len(places[part]) * trainer.batch_size]
                yield Pass(order, places[part], boosts[part])

        for factors in (boosts, np.ones(len(boosts)))[: 1 + (how.share < 1)]:
            weights, epochs = trainer.train(start, passes(factors), stopping)
            if np.isfinite(weights).all():
                return {"epochs": np.array([epochs]), "modulation": weights[None]}
        raise DiverseError(
            "A retraining diverged to NaN or infinity. Check the recipe: the learning rate, the "
            "batch size, and the scale of the data."
        )
