"""Adversarial weight perturbation (Hsu and Calmon, 2022), for chosen rows."""

import time
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from baselines.judging import Candidate, Judge, Pair, prepared, timed_set
from diverse_tf.errors import check_choice, check_integer, check_number
from diverse_tf.film.graph.inputs import take_rows
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.graph.strided import unstrided
from diverse_tf.film.network import FilmNetwork
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule

_MOMENTUM = 0.9


def awp(
    model: keras.Model,
    val: Pair,
    rows: Pair,
    *,
    toward: str = "all",
    learning_rate: float = 1e-3,
    max_steps: int = 200,
    epsilon: float = 0.01,
) -> RashomonSet:
    """For each row and class, raise that logit by SGD, and keep the last step within `epsilon`.

    `rows` is (x, y) or (x, None), and the set's predictions are on them. `toward` is "all"
    classes or each row's "runner_up". These members aim at the rows on which they are measured,
    so their metrics are not held out, unlike those of the other methods.
    """
    began = time.perf_counter()
    check_choice("toward", toward, ("all", "runner_up"))
    check_integer("max_steps", max_steps, 1, 10**6)
    network, checked_val, checked_rows = prepared(model, val, rows)
    judge = Judge(network, checked_val, checked_rows, max_steps * len(checked_rows))
    ascent = _Ascent(network, check_number("learning_rate", learning_rate, 0))

    def candidates() -> Iterator[Candidate]:
        rule, reference = Rule(judge.validate().loss, epsilon), judge.predict()
        for row, probs in enumerate(reference):
            x = to_tensors(network.graph, take_rows(network.graph, checked_rows.inputs, [row]))
            for target in range(len(probs)) if toward == "all" else np.argsort(-probs)[1:2]:
                ascent.restart()
                steps = 0
                while steps < max_steps:
                    before = ascent.step(x, tf.constant(target, tf.int32))
                    if not rule.admits(judge.validate().loss):
                        ascent.assign(before)
                        break
                    steps += 1
                yield judge.candidate(row=row, target=int(target), steps=steps)

    return timed_set(judge, candidates(), epsilon, began)


class _Ascent:
    """SGD with momentum on the weights of the network's private layers, frozen ones included."""

    def __init__(self, network: FilmNetwork, learning_rate: float) -> None:
        self.network, self.learning_rate = network, learning_rate
        self.weights = [
            weight.value
            for step in network.graph.steps
            for weight in ([] if step.shared else step.weights)
            if "float" in weight.dtype and not weight.name.startswith("moving_")
        ]
        self.originals = [tf.identity(weight) for weight in self.weights]
        self.velocities = [tf.Variable(tf.zeros_like(weight)) for weight in self.weights]
        self.step = tf.function(self._step, autograph=False)

    def assign(self, values: list[Any]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.assign(value)

    def restart(self) -> None:
        self.assign(self.originals)
        for velocity in self.velocities:
            velocity.assign(tf.zeros_like(velocity))

    def _step(self, x: list[Any], target: Any) -> list[Any]:
        """Returns the weights as they were."""
        network, before = self.network, [tf.identity(weight) for weight in self.weights]
        with tf.GradientTape() as tape, unstrided(step.op for step in network.graph.steps):
            tape.watch(self.weights)
            logits = network.suffix(network.prefix(x), ops.convert_to_tensor(network.identity))[0]
            # With one output unit, the other class's logit is a constant 0.
            raised = logits[target] - (logits[1 - target] if network.head.width == 1 else 0.0)
        gradients = tape.gradient(raised, self.weights, unconnected_gradients="zero")
        for weight, velocity, gradient in zip(
            self.weights, self.velocities, gradients, strict=True
        ):
            moved = velocity.assign(_MOMENTUM * velocity + tf.convert_to_tensor(gradient))
            weight.assign_add(self.learning_rate * moved)
        return before
