"""Distil another model's scores into the user's network."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from diverse_tf.film.graph.head import Head
from diverse_tf.film.graph.strided import unstrided
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.training.learner import Hidden, Learner
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.keras.training.trainer import Pass

BATCH_SIZE = 128
_BOOST = 5.0  # on the rate of a model that Adam trained, for the larger batch and the decay
_USUAL_RATE = 1e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class Student(Learner):
    """Trains the user's network as a student, on soft targets.

    Scores have no noise, and the training that made them was regularised already. So the student
    learns in inference mode, with no penalty and no class weights.
    """

    head: Head

    @classmethod
    def like(cls, learner: Learner, head: Head) -> "Student":
        """Return a student with the network and variables of `learner`."""
        inherited = {field.name: getattr(learner, field.name) for field in fields(Learner)}
        return cls(**inherited, head=head)

    def targets(self, scores: np.ndarray) -> np.ndarray:
        """Return the scores as soft targets, with as many columns as the network has outputs."""
        return scores[:, 1:] if self.head.width < self.head.task.width else scores

    def loss(
        self,
        trainable: Sequence[Any],
        carried: Sequence[Any],
        batch: tuple[Hidden, Any, Any],
        training: bool = True,
    ) -> tuple[Any, list[Any]]:
        """Return a batch's loss against its soft targets, and the `carried` values unchanged.

        It is the squared error for a regression, and otherwise the cross-entropy. The batch is
        (hidden, soft targets, row weights), and `training` is ignored.
        """
        hidden, y, weights = batch
        with self._scope(trainable, carried), unstrided([self.model], backend.convolved):
            [outputs] = tree.flatten(self._forward(hidden, False)[1])
        if not self.head.task.shape:
            losses = ops.square(ops.cast(outputs, "float32") - y)
        else:
            entropy = (
                ops.categorical_crossentropy if self.head.width > 1 else ops.binary_crossentropy
            )
            losses = entropy(ops.cast(y, outputs.dtype), outputs, self.head.kind == "logits")
        return ops.mean(ops.cast(ops.reshape(losses, (-1,)), "float32") * weights), list(carried)

    def optimizer(self, recipe_optimizer: Optimizer) -> Optimizer:
        """Return the student's Adam optimizer, at a rate that follows the recipe's.

        Fine-tuning, for one, needs the recipe's low rate.
        """
        rate = recipe_optimizer.highest_rate if recipe_optimizer.is_like_adam else _USUAL_RATE
        return Optimizer(
            keras.optimizers.Adam(), self.trainable, _BOOST * min(rate, 3 * _USUAL_RATE)
        )


def passes(rows: int, steps: int, rng: np.random.Generator) -> Iterator[Pass]:
    """Yield shuffled passes over the rows, with `steps` steps in all.

    The rate warms up and then falls to 0, so that the end owes little to the last batches.
    """
    batch_size = min(BATCH_SIZE, rows)
    progress = (np.arange(steps) + 0.5) / steps
    # A linear warm-up over the first twentieth of the steps, then a cosine decay.
    boosts = np.minimum(20 * progress, (1 + np.cos(np.pi * progress)) / 2)
    steps_per_pass = math.ceil(rows / batch_size)
    for first in range(0, steps, steps_per_pass):
        pass_boosts = boosts[first : first + steps_per_pass]
        order = rng.permutation(rows)[: len(pass_boosts) * batch_size]
        yield Pass(order, np.zeros(len(pass_boosts)), pass_boosts)
