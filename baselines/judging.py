"""What the baselines share: the compiled engine, and the timing of candidates."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from diverse_tf.data.prepare import prepare
from diverse_tf.data.roles import Roles
from diverse_tf.data.splits import Split
from diverse_tf.errors import check_number, options_of
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.model import KerasModel
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.rows import Rows
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule

Pair = tuple[Any, Any]


class Candidate(NamedTuple):
    """`facts` is its line in the candidate table. `predict` gives its test probabilities."""

    facts: Mapping[str, Any]
    predict: Callable[[], np.ndarray]


class Judge:
    """Runs a private copy of a network with whatever weights that copy holds at the time."""

    def __init__(self, network: FilmNetwork, val: Split, test: Split, passes: int) -> None:
        self.network, self.val, self.test = network, val, test
        self.engine = Engine(network).planned([val.inputs, test.inputs], passes, "auto")

    def validate(self) -> Rows:
        return self.engine.load(Split(self.val.inputs, self.val.labels), "val")

    def predict(self) -> np.ndarray:
        return self.engine.predict(self.test.inputs, self.network.identity[None])[0]

    def candidate(self, **facts: Any) -> Candidate:
        rows = self.validate()
        scores = {"val_loss": rows.loss, "val_accuracy": rows.accuracy}
        return Candidate(facts | scores, self.predict)


def prepared(
    model: keras.Model, val: Pair, test: Pair, **options: Any
) -> tuple[FilmNetwork, Split, Split]:
    """A copy of the model, and the splits checked as an audit checks them.

    `options` are those of `modulate`.
    """
    data, ready = prepare(KerasModel(model, options), {"val": val, "test": test}, Roles())
    network = ready.knobs(options_of(KnobOptions, {"sites": ("dense", "conv"), **options})).network
    return network, data.splits["val"], data.splits["test"]


def timed_set(
    judge: Judge, candidates: Iterable[Candidate], epsilon: float, began: float
) -> RashomonSet:
    """`judge` still holds the reference. The time since `began` is charged to the first candidate.

    Predicting test rows is not timed, as it is not in an audit's `search_seconds`.
    """
    rule = Rule(judge.validate().loss, check_number("epsilon", epsilon, 0))
    setup = time.perf_counter() - began
    reference, table, members = judge.predict(), [], []
    began = time.perf_counter() - setup
    for facts, predict in candidates:
        table.append({"seconds": time.perf_counter() - began, **facts})
        if rule.admits(facts["val_loss"]):
            members.append(predict())
        began = time.perf_counter()
    probabilities = np.array(members, np.float32).reshape(-1, *reference.shape)
    return RashomonSet(pd.DataFrame(table), rule, reference, probabilities, judge.test.labels)
