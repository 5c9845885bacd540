"""Offer the compiled trainer as a `Retrainer`.

A refit is kept as its "weights": all those that training changes, joined into one array.
"""

import hashlib
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.data.weights import without_class_weights
from diverse_tf.errors import PASS_REFIT, DiverseError, brief
from diverse_tf.film.graph.copies import preserving_random_state
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.plan import measure_row
from diverse_tf.models.keras.ensemble import Part, compile_like, ensemble
from diverse_tf.models.keras.files.loading import packed
from diverse_tf.models.keras.training.effort import schedule, step_seconds
from diverse_tf.models.keras.training.fit_loss import reported_loss
from diverse_tf.models.keras.training.fit_order import fit_orders
from diverse_tf.models.keras.training.history import History, trained_rows
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.network import joined, parted
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.keras.training.pretrained import starting_weights
from diverse_tf.models.keras.training.recipe import Recipe, compiled_as
from diverse_tf.models.keras.training.student import BATCH_SIZE, Student, passes
from diverse_tf.models.keras.training.trainer import Pass, State, Stopping, Trainer
from diverse_tf.models.keras.variants import NetworkVariants
from diverse_tf.models.model import Model
from diverse_tf.models.retrainer import (
    Averager,
    Distiller,
    NetworkTrainer,
    Refit,
    Retrainer,
    SoftTargets,
    Training,
)
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.models.rows import Rows, Scored
from diverse_tf.models.variations import Variations

MAX_WEIGHT_BYTES = 2**32
MAX_ROW_BYTES = 2**33

_DISTIL_RUNS = 2  # a distillation takes as long as so many runs
_DISTIL_SECONDS = 0.25  # but at least so long
_DISTIL_STEPS = (200, 20_000)  # and its steps stay within these bounds
_PASSES_PER_ROW = 4  # how often a distillation sees each row


def compilers_for(learner: Learner, requested: str) -> tuple[str, ...]:
    """Return the compilers to try in turn.

    XLA's loop is far faster, except for its convolutions on a CPU.
    """
    if len(backend.COMPILERS) == 1:
        return backend.COMPILERS
    if requested != "auto":
        return (requested,)
    if learner.convolves and not backend.accelerators():
        return ("graph",)
    return ("xla", "graph")


class KerasRetrainer(Retrainer, NetworkTrainer, Averager, Distiller):
    """Retrains a Keras model by its recipe, in a compiled loop."""

    def __init__(
        self, adapted: Model, network: FilmNetwork, data: Data, options: Mapping[str, Any]
    ) -> None:
        """Work out the recipe that trained the `adapted` model, or refuse if it is not known.

        The recipe comes from the `options` of `forecast`, the optimizer and the history of the last
        `fit`. The training loop is not compiled until the first refit.
        """
        model = adapted.wrapped
        self._adapted = adapted
        self._splits = data.splits
        self._requested_compiler = options["compile"]
        self.learner = Learner.of(model, network)
        train = data.splits["train"]
        if (start := options["start_from"]) is not None:
            self.learner = replace(self.learner, starts=starting_weights(model, start))
        self.network = self.learner.network(network)
        self._identity = self.network.identity
        self._engine = self._test_engine = Engine(self.network)
        self._rows: dict[str, Rows] = {}
        history = History.of(getattr(model, "history", None))
        row_counts = {name: len(split) for name, split in data.splits.items()}
        loss_on = reported_loss(self.learner, self._engine, data.splits, data.by_class)
        # Match the logged validation losses, to learn the kept epoch and any `validation_split`.
        watched = history.watched(loss_on, row_counts, options["validation_split"])
        self._recipe = Recipe.of(model.optimizer, history, watched, len(train), options)
        self._train_count = trained_rows(len(train), watched.split)
        trained = (
            train if self._train_count == len(train) else train.take(np.arange(self._train_count))
        )
        self._row_draw = RowDraw.of(data, trained)
        self._cost = measure_row(self.network, train.inputs)
        self._compilers = compilers_for(self.learner, options["compile"])
        self._by_class = data.by_class
        self.mismatch_advice = self._what_was_trained(start is not None, train.weights is not None)
        self._compiled: tuple[Trainer, Stopping | None] | None = None

    def load(self, known: Mapping[str, Rows] | None, count: int) -> dict[str, Rows]:
        """Put the splits on the device for about `count` refits, and return the model's results.

        `known` has those results by split if the model has been run already. Call this before
        `fit`.
        """
        splits = self._splits
        inputs = [splits["train"].inputs, splits["val"].inputs]
        self._engine = self._engine.planned(inputs, count, self._requested_compiler)

        def loaded(engine: Engine, name: str) -> Rows:
            if known:
                return engine.on_device(known[name], name)
            return engine.load(splits[name], name)

        val = loaded(self._engine, "val")  # first, since the cache may not hold all the splits
        train = loaded(self._engine, "train")
        self._test_engine = self._engine.beside(splits["test"].inputs)
        self._rows = {"train": train, "val": val, "test": loaded(self._test_engine, "test")}
        return self._rows

    def evaluate(self, split: str, refits: Sequence[Refit]) -> Iterator[Scored]:
        engine = self._test_engine if split == "test" else self._engine
        return engine.evaluate(self._rows[split], (refit.arrays["weights"] for refit in refits))

    def models(self, refits: Sequence[Refit]) -> Variations:
        weights = self._weights_of(refits)
        variants = NetworkVariants(self.network)
        return Variations(self._adapted, variants, weights, self._requested_compiler)

    def restore(self, arrays: Mapping[str, np.ndarray], folder: Path) -> list[Refit]:
        all_weights = enumerate(arrays["modulations"])
        return [Refit(number, arrays={"weights": weights}) for number, weights in all_weights]

    def recipe(self) -> dict[str, Any]:
        settings = {name: value for name, value in self.facts().items() if name != "derived"}
        return settings | compiled_as(self.learner.model)

    def facts(self) -> dict[str, Any]:
        """Return the recipe as JSON, with a hash of any pretrained weights as "start_from"."""
        settings = {
            name: list(setting) if isinstance(setting, tuple) else setting
            for name, setting in asdict(self._recipe).items()
        }
        starts = b"".join(start.tobytes() for start in self.learner.starts.values())
        return settings | {"start_from": hashlib.sha256(starts).hexdigest() if starts else None}

    def run_seconds(self) -> float:
        batch_size = min(self._recipe.batch_size, self._train_count)
        steps = self._recipe.usual_steps(self._train_count)
        return steps * self._step_seconds(batch_size)

    def _step_seconds(self, batch_size: int) -> float:
        """Estimate a step's time on a CPU, so that the default sizes are the same everywhere."""
        requested = self._requested_compiler
        is_xla = requested == "xla" or (requested == "auto" and not self.learner.convolves)
        return step_seconds(self._cost, self._identity.size, batch_size, is_xla)

    def check_training(self, training: Training, count: int) -> None:
        """Refuse if the weights of `count` refits, or the training rows, need too much memory."""
        for subject, needed, limit in (
            (f"The weights of {count:,} runs", count * self._identity.nbytes, MAX_WEIGHT_BYTES),
            ("The training rows", 4 * self._cost.hidden * self._train_count, MAX_ROW_BYTES),
        ):
            if needed > limit:
                raise DiverseError(
                    f"{subject} need {needed / 2**30:,.1f} GiB; the limit is "
                    f"{limit // 2**30} GiB. Use fewer. {PASS_REFIT}"
                )

    def has_fit_order(self) -> bool:
        return self._orders is not None

    def weight_sizes(self, refits: Sequence[Refit]) -> tuple[np.ndarray, np.ndarray]:
        """Return each trained weight's root mean square, for the matrices and for the vectors.

        Both arrays are (1 + refits, weights), with the user's model first, so that it can be
        compared with the refits. A size is taken around the weight's start if that was pretrained,
        and otherwise around the mean of its initialiser.
        """
        fresh, _ = self.learner.start(np.random.default_rng(0))
        ends = np.cumsum([math.prod(start.shape) for start in fresh])
        sizes_by_is_matrix: dict[bool, list[np.ndarray]] = {True: [], False: []}
        weights = np.concatenate([self._identity[None], self._weights_of(refits)])
        # The last part holds statistics, such as BatchNorm's, and the zip leaves it out.
        parts = np.split(weights[:, 0], ends, axis=1)
        for weight, start, trained in zip(self.learner.trainable, fresh, parts, strict=False):
            centre = self.learner.starts.get(id(weight), np.mean(np.asarray(start, float)))
            size = np.sqrt(np.square(trained - centre.ravel()).mean(axis=1))
            sizes_by_is_matrix[len(start.shape) > 1].append(size)
        matrices, vectors = (
            np.reshape(group, (-1, len(weights))).T for group in sizes_by_is_matrix.values()
        )
        return matrices, vectors

    def fit(self, numbers: Sequence[int], training: Training) -> Iterator[Refit]:
        """Train the refits with these numbers, and yield each with its training scores and time."""
        began = time.perf_counter()
        with closing(self._trained(numbers, training)) as trained:
            for number, (weights, epochs) in zip(numbers, trained, strict=True):
                refit = self.measured(Refit(number, training, {"weights": weights}))
                refit.details = {"epochs": int(epochs)}
                refit.seconds = time.perf_counter() - began
                yield refit
                began = time.perf_counter()

    def measured(self, refit: Refit) -> Refit:
        """Return a copy of the refit with its loss and accuracy on the training rows."""
        scores = self._engine.score(self._rows["train"], self._weights_of([refit]))
        return replace(refit, train_loss=scores.loss[0], train_accuracy=scores.accuracy[0])

    def _trained(
        self, numbers: Sequence[int], training: Training
    ) -> Generator[tuple[np.ndarray, int], None, None]:
        """Yield each refit's weights and number of epochs in order, training several at once."""
        if not numbers:
            return
        if self._compiled is None:
            self._compiled = self._compile(self._rows["train"], self._rows["val"], training)
        trainer, stopping = self._compiled
        parallel_calls = self._engine.parallel_calls
        with ThreadPoolExecutor(parallel_calls) as pool:
            try:
                running = []
                for number in numbers:
                    rng = training.stream(number)
                    start = self._start(trainer, training, rng)
                    rows = self._row_draw.rows(training, number)
                    run = partial(self._train, trainer, stopping, training, rows, start, rng)
                    running.append(pool.submit(run))
                    if len(running) > parallel_calls:
                        yield running.pop(0).result()
                yield from (run.result() for run in running)
            # The pool waits for its threads, so stop them. A halted trainer cannot be reused.
            except BaseException:
                trainer.halt()
                self._compiled = None
                raise

    def check_averaging(self) -> None:
        """Refuse nothing: whatever can be trained here can be averaged."""

    def averaged(self, refits: Sequence[Refit]) -> keras.Model:
        network = self.network
        parts = (Part(network, network.changed_by(refit.arrays["weights"])) for refit in refits)
        return ensemble(self.learner.model, network, parts, network.front)

    @property
    def averages_logits(self) -> bool:
        return self.network.head.scores_are_logits

    def cost_of(self, count: int) -> float:
        front = self._cost.front_seconds
        rest = self._cost.seconds
        return (front + count * rest) / (front + rest)

    def check_distillation(self) -> None:
        if self.network.head.kind == "sigmoids":
            raise DiverseError("Several sigmoids for one class cannot learn from scores.")
        self._copy  # noqa: B018 (it refuses a model that cannot be copied)

    def distillation_rows(self) -> int:
        most = MAX_ROW_BYTES // (16 * self._cost.hidden)
        return min(self._distil_steps * BATCH_SIZE // _PASSES_PER_ROW, most)

    def teacher_scores(self, inputs: Sequence[np.ndarray], refits: Sequence[Refit]) -> np.ndarray:
        weights = self._weights_of(refits) if refits else self._identity[None]
        return self._engine.predict(inputs, weights)

    def distil(self, targets: Sequence[SoftTargets], seed: int) -> Iterator[Refit]:
        """Train and yield a student, a copy of the user's network, for each of the `targets`.

        Each learns to give its target's scores. All the targets have equally many rows, so the loop
        is compiled once, for the first, and shared.
        """
        engine = self._engine
        student = Student.like(self.learner, self.network.head)
        first = targets[0]
        rows = engine.load(Split(tuple(first.inputs), None), "train")
        rows = replace(rows, labels=student.targets(first.scores))
        trainer = Trainer(student, engine, rows, student.optimizer(self._optimizer()), BATCH_SIZE)
        trainer.compile(self._compilers)
        fresh = trainer.start(np.random.default_rng(seed))

        def train_student(soft: SoftTargets) -> Refit:
            other_rows = None
            if soft.inputs is not first.inputs:
                other_rows = engine.load(Split(tuple(soft.inputs), None), "train")
            relabelled = trainer.relabelled(student.targets(soft.scores), other_rows)
            steps = passes(len(rows), self._distil_steps, Training(seed).stream(soft.number))
            start = self._with_weights(fresh, self._starting_weights(soft.start))
            weights, _ = relabelled.train(start, steps)
            return Refit(soft.number, arrays={"weights": weights})

        with ThreadPoolExecutor(engine.parallel_calls) as pool:
            yield from pool.map(train_student, targets)

    def export_student(self, student: Refit) -> keras.Model:
        """Return a copy of the user's model with the student's weights, compiled for training."""
        with preserving_random_state():
            model = self._copy()
            values = parted(student.arrays["weights"], self.learner.changing)
        for index, array in zip(self._changing_indices, values, strict=True):
            model.weights[index].assign(array)
        compile_like(model, self.learner.model, self.network)
        return model

    def _starting_weights(self, start: Any) -> np.ndarray:
        """Return the joined weights from which a student starts.

        `start` is a `Refit` or a Keras model. If it is neither, or its weights have other shapes,
        the student starts from the user's model.
        """
        if isinstance(start, Refit):
            return start.arrays["weights"]
        weights = start.weights if isinstance(start, keras.Model) else []
        shapes = [weight.shape for weight in weights]
        if shapes != [weight.shape for weight in self.learner.model.weights]:
            return self._identity
        return joined([weights[index] for index in self._changing_indices])

    def _weights_of(self, refits: Sequence[Refit]) -> np.ndarray:
        weights = [refit.arrays["weights"] for refit in refits]
        return np.reshape(weights, (len(refits), *self._identity.shape))

    @cached_property
    def _changing_indices(self) -> list[int]:
        """The indices of the changing weights among all the model's weights."""
        indices = {id(weight): index for index, weight in enumerate(self.learner.model.weights)}
        return [indices[id(weight)] for weight in self.learner.changing]

    @cached_property
    def _copy(self) -> Callable[[], keras.Model]:
        """A function that copies the user's model. A model that cannot be copied is refused."""
        try:
            with preserving_random_state():
                copy = packed(self.learner.model)
                copy()  # fail here if it cannot be loaded
        except Exception as error:
            raise DiverseError(f"Keras cannot copy the model ({brief(error)}).") from error
        return copy

    @cached_property
    def _distil_steps(self) -> int:
        step = self._step_seconds(BATCH_SIZE)
        seconds = max(_DISTIL_RUNS * self.run_seconds(), _DISTIL_SECONDS)
        return int(np.clip(seconds / step, *_DISTIL_STEPS))

    def _what_was_trained(self, is_pretrained: bool, is_weighted: bool) -> str:
        """Say how the refits are trained, for the user to compare with their own training."""
        recipe = self._recipe
        length = f"{recipe.epochs:,} epochs"
        if recipe.patience is not None:
            length = f"up to {length} with a patience of {recipe.patience}"
        rate = recipe.learning_rate or self._optimizer().highest_rate
        start = "your pretrained" if is_pretrained else "fresh"
        rows = f"{self._train_count:,} {'weighted' if is_weighted else 'unweighted'} rows"
        return (
            f"They started from {start} weights, and took {length} over {rows}, in batches of "
            f"{recipe.batch_size:,}, at a learning rate of up to {rate:.3g}. If your training "
            "differed in any of that, pass it: diverse forecast --help lists how."
        )

    def _optimizer(self) -> Optimizer:
        learner = self.learner
        return Optimizer(learner.model.optimizer, learner.trainable, self._recipe.learning_rate)

    @cached_property
    def _orders(self) -> Any:
        return fit_orders(self._train_count, self._recipe.epochs)

    def _compile(
        self, train: Rows, val: Rows, training: Training
    ) -> tuple[Trainer, Stopping | None]:
        """Compile the training loop, and return its trainer with the early stopping, if any.

        A shortened run, whose `share` of the steps is below 1, never stops early.
        """
        learner = self.learner
        recipe = self._recipe
        trainer = Trainer(
            learner, self._engine, train, self._optimizer(), recipe.batch_size, self._train_count
        )
        trainer.compile(self._compilers)
        if recipe.patience is None or training.share < 1:
            return trainer, None
        # As in `fit`, a `validation_split` watches the last training rows, without class weights.
        rows, first = (train, self._train_count) if recipe.validation_split else (val, 0)
        weights = without_class_weights(
            rows.weights * rows.mean_weight, rows.labels, self._by_class
        )
        rows = replace(rows, weights=weights, mean_weight=1.0)
        return trainer, trainer.stopping(rows, recipe.patience, bool(recipe.keeps_last), first)

    def _start(self, trainer: Trainer, training: Training, rng: np.random.Generator) -> State:
        fresh = trainer.start(rng)
        return self._with_weights(fresh, self._identity) if training.continued else fresh

    def _with_weights(self, fresh: State, weights: np.ndarray) -> State:
        """Return the `fresh` state with its weights replaced by the joined `weights`.

        The optimizer's state and the layers' random seeds stay fresh.
        """
        learner = self.learner
        by_variable_id = dict(
            zip(map(id, learner.changing), parted(weights, learner.changing), strict=True)
        )
        trainable, carried = (
            [
                ops.convert_to_tensor(by_variable_id.get(id(variable), value), variable.dtype)
                for variable, value in zip(variables, values, strict=True)
            ]
            for variables, values in zip((learner.trainable, learner.carried), fresh, strict=False)
        )
        return fresh._replace(trainable=trainable, carried=carried)

    def _train(
        self,
        trainer: Trainer,
        stopping: Stopping | None,
        training: Training,
        drawn: np.ndarray | None,
        start: State,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, int]:
        """Train one refit from `start`, and return its joined weights and its number of epochs.

        It trains on the `drawn` rows, or else on all. A shortened run makes up for its fewer steps
        with *boosts*, which are factors on the learning rate; if it diverges, it is tried again
        without them. Any other divergence is an error.
        """
        count = self._train_count
        rows = np.arange(count) if drawn is None else drawn
        steps = self._recipe.steps(count) if stopping else self._recipe.usual_steps(count)
        positions, boosts = schedule(training, steps)

        def epochs_at(boosts: np.ndarray) -> Iterator[Pass]:
            """Yield the epochs, with the rows shuffled or in the order of Keras's own `fit`."""
            for epoch, first in enumerate(range(0, len(positions), trainer.steps)):
                part = slice(first, first + math.ceil(training.row_share * trainer.steps))
                order = self._orders[epoch] if training.in_fit_order else rng.permutation(rows)
                if training.in_fit_order and drawn is not None:
                    order = order[np.isin(order, drawn)]
                # The real retraining will have as many rows as now, so each epoch has too,
                # or its `row_share` of them.
                order = np.resize(order, count)[: len(positions[part]) * trainer.batch_size]
                yield Pass(order, positions[part], boosts[part])

        attempts = [boosts]
        if training.share < 1:
            attempts.append(np.ones(len(boosts)))
        for factors in attempts:
            by_callback = self._recipe.factors(positions // trainer.steps)
            weights, epochs = trainer.train(start, epochs_at(factors * by_callback), stopping)
            if np.isfinite(weights).all():
                return weights, epochs
        raise DiverseError(
            "A retraining diverged to NaN or infinity. Check the recipe: the learning rate, the "
            "batch size, and the scale of the data."
        )
