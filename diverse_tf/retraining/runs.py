"""The candidates of a forecast: the model, trained again by its own recipe."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from keras import ops

from diverse_tf.errors import DiverseError
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.fit_order import fit_orders
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.keras.training.recipe import Recipe
from diverse_tf.models.keras.training.trainer import Pass, State, Stopping, Trainer
from diverse_tf.models.rows import Rows
from diverse_tf.retraining.budget import Budget
from diverse_tf.retraining.likeness import stands_apart
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.judge import Columns
from diverse_tf.search.traits import distances
from diverse_tf.sets.rules import Rule

# Some runs by their numbers, in these orders of the rows or else reshuffled.
Runs = Callable[[range, np.ndarray | None], Iterator[Columns]]

IN_FIT_ORDER = "in_fit_order"
TRIAL_RUNS = 4  # no budget of full runs has fewer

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
    reshuffles: bool = False  # without a trial of the order of `fit`

    scores_on_train = True

    def run(self, engine: Engine, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """A generation is one run. The first few are made in the order of rows that `fit` gives
        arrays. If the model stands apart from them, all are made anew, and reshuffled."""
        done = len(data.done.get("generation", ()))
        yield from ({IN_FIT_ORDER: np.zeros(1, bool)} | data.stored(k) for k in range(done))
        if done == self.candidates:
            return
        runs, orders = self.runner(engine, data), None
        may_share = self.budget.share == 1 and not (self.recipe.resample or self.reshuffles)
        if may_share and (not done or data.done.get(IN_FIT_ORDER, [False])[0]):
            orders = fit_orders(len(data.train), self.recipe.epochs)
        if orders is not None and not done:
            first = list(runs(range(TRIAL_RUNS), orders))
            weights = np.array([engine.network.identity, *(own["modulation"][0] for own in first)])
            if stands_apart(distances(engine, data.judge.val, weights)):
                orders = None
            else:
                yield from first
                done = TRIAL_RUNS
        yield from runs(range(done, self.candidates), orders)

    def runner(self, engine: Engine, data: SearchData) -> Runs:
        """It compiles the training. Each run has its own stream, whatever the thread."""
        model, recipe = self.learner.model, self.recipe
        optimizer = Optimizer(model.optimizer, self.learner.trainable, recipe.learning_rate)
        trainer = Trainer(self.learner, engine, data.train, optimizer, recipe.batch_size)
        trainer.compile(compilers_for(self.learner, self.compile))
        stopping = None
        if recipe.patience is not None and self.budget.share == 1:
            stopping = trainer.stopping(self._as_fit_weighs(data.judge.val), recipe.patience)

        def runs(numbers: range, orders: np.ndarray | None) -> Iterator[Columns]:
            train = partial(self._train, trainer, len(data.train), stopping, orders)
            columns = partial(_columns, engine, data, orders is not None)
            with ThreadPoolExecutor(engine.parallel_calls) as pool:
                try:
                    running = []
                    for number in numbers:
                        rng = np.random.default_rng([self.seed, _STREAM, number])
                        running.append(pool.submit(train, self._start(trainer, rng), rng))
                        if len(running) > engine.parallel_calls:
                            yield columns(*running.pop(0).result())
                    yield from (columns(*run.result()) for run in running)
                except BaseException:
                    trainer.halt()
                    raise

        return runs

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
        orders: np.ndarray | None,
        start: State,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, int]:
        rows = rng.integers(count, size=count) if self.recipe.resample else np.arange(count)
        steps = self.recipe.steps(count) if stopping else self.recipe.usual_steps(count)
        places, boosts = self.budget.schedule(steps)

        def passes(boosts: np.ndarray) -> Iterator[Pass]:
            for epoch, first in enumerate(range(0, len(places), trainer.steps)):
                part = slice(first, first + trainer.steps)
                order = rng.permutation(rows) if orders is None else orders[epoch]
                order = order[: len(places[part]) * trainer.batch_size]
                yield Pass(order, places[part], boosts[part])

        for factors in (boosts, np.ones(len(boosts)))[: 1 + (self.budget.share < 1)]:
            weights, epochs = trainer.train(start, passes(factors), stopping)
            if np.isfinite(weights).all():
                return weights, epochs
        raise DiverseError(
            "A retraining diverged to NaN or infinity. Check the recipe: the learning rate, the "
            "batch size, and the scale of the data."
        )


def _columns(
    engine: Engine, data: SearchData, in_fit_order: bool, weights: np.ndarray, epochs: int
) -> Columns:
    on_train = engine.score(data.train, weights[None])
    columns = {"epochs": np.array([epochs]), "train_loss": on_train.loss}
    columns |= {IN_FIT_ORDER: np.array([in_fit_order])}
    return columns | {"train_accuracy": on_train.accuracy, "modulation": weights[None]}
