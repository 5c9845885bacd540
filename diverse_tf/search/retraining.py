"""The candidates of a forecast: the model, trained again by its own recipe."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from keras import ops

from diverse_tf.engine.backend import backend
from diverse_tf.engine.evaluation import Engine
from diverse_tf.engine.optimizer import Optimizer
from diverse_tf.engine.rows import Rows
from diverse_tf.engine.trainer import Pass, State, Stopping, Trainer
from diverse_tf.errors import DiverseError
from diverse_tf.film.learner import Learner
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.budget import Budget
from diverse_tf.search.judge import Columns
from diverse_tf.search.recipe import Recipe
from diverse_tf.sets.rules import Rule

_STREAM = 10


def compilers_for(learner: Learner, asked: str) -> tuple[str, ...]:
    """To try in turn. XLA's loop is far faster, except for its convolutions on a CPU."""
    if len(backend.COMPILERS) == 1 or asked != "auto":
        return backend.COMPILERS if len(backend.COMPILERS) == 1 else (asked,)
    return ("graph",) if learner.convolves and not backend.accelerators() else ("xla", "graph")


@dataclass(frozen=True, kw_only=True, eq=False)
class Retraining(Search):
    """It needs the user's own model, so no `method=` names it. `by_class` are its class weights."""

    learner: Learner
    recipe: Recipe
    budget: Budget
    compile: str
    by_class: np.ndarray | None = None

    scores_on_train = True

    def run(self, engine: Engine, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """A generation is one run. Each has its own stream, whatever the thread."""
        done = len(data.done.get("generation", ()))
        yield from map(data.stored, range(done))
        if done == self.candidates:
            return
        model, recipe = self.learner.model, self.recipe
        optimizer = Optimizer(model.optimizer, self.learner.trainable, recipe.learning_rate)
        trainer = Trainer(self.learner, engine, data.train, optimizer, recipe.batch_size)
        trainer.compile(compilers_for(self.learner, self.compile))
        stopping = None
        if recipe.patience is not None and self.budget.share == 1:
            stopping = trainer.stopping(self._as_fit_weighs(data.judge.val), recipe.patience)
        train = partial(self._train, trainer, len(data.train), stopping)
        with ThreadPoolExecutor(engine.parallel_calls) as pool:
            try:
                running = []
                for number in range(done, self.candidates):
                    rng = np.random.default_rng([self.seed, _STREAM, number])
                    running.append(pool.submit(train, self._start(trainer, rng), rng))
                    if len(running) > engine.parallel_calls:
                        yield _columns(engine, data, *running.pop(0).result())
                yield from (_columns(engine, data, *run.result()) for run in running)
            finally:
                trainer.halt()

    def _as_fit_weighs(self, val: Rows) -> Rows:
        """It leaves the class weights out of its validation loss."""
        if self.by_class is None:
            return val
        weights, of_class = val.weights * val.mean_weight, self.by_class[val.labels]
        own = np.divide(weights, of_class, out=np.ones(len(val)), where=of_class > 0)
        return replace(val, weights=own, mean_weight=1.0)

    def _start(self, trainer: Trainer, rng: np.random.Generator) -> State:
        fresh = trainer.start(rng)
        if not self.budget.continued:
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
        count: int,
        stopping: Stopping | None,
        start: State,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, int]:
        rows = rng.integers(count, size=count) if self.recipe.resample else np.arange(count)
        steps = self.recipe.steps(count) if stopping else self.recipe.usual_steps(count)
        places, boosts = self.budget.schedule(steps)

        def passes(boosts: np.ndarray) -> Iterator[Pass]:
            for first in range(0, len(places), trainer.steps):
                part = slice(first, first + trainer.steps)
                order = rng.permutation(rows)[: len(places[part]) * trainer.batch_size]
                yield Pass(order, places[part], boosts[part])

        for factors in (boosts, np.ones(len(boosts)))[: 1 + (self.budget.share < 1)]:
            weights, epochs = trainer.train(start, passes(factors), stopping)
            if np.isfinite(weights).all():
                return weights, epochs
        raise DiverseError(
            "A retraining diverged to NaN or infinity. Check the recipe: the learning rate, the "
            "batch size, and the scale of the data."
        )


def _columns(engine: Engine, data: SearchData, weights: np.ndarray, epochs: int) -> Columns:
    on_train = engine.score(data.train, weights[None])
    columns = {"epochs": np.array([epochs]), "train_loss": on_train.loss}
    return columns | {"train_accuracy": on_train.accuracy, "modulation": weights[None]}
