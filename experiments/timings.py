"""The time that each method takes to make and validate m candidates, for Table 1."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import keras

from baselines.retraining import retrain
from experiments.data import Data
from experiments.networks import references
from experiments.networks.experiment import Experiment, hardware
from experiments.scales import STRONGER, Recipe

LATENT_DIMS = {162: 2, 640: 8}
AS_THE_PAPER, COMPILED = "Retrain", "Retrain, compiled (ours)"

_TEST_ROWS = 8  # predicting them is not timed


class Timing(NamedTuple):
    """`timed` candidates took `seconds`, after a `setup` that does not grow with their number.

    With `epochs`, only that many of each stage were timed.
    """

    timed: int
    seconds: float
    setup: float = 0.0
    epochs: int | None = None
    hardware: str | None = None

    def scaled_to(self, m: int) -> float:
        return self.setup + self.seconds * m / self.timed


def methods(recipe: Recipe) -> list[str]:
    return [AS_THE_PAPER, COMPILED, "Dropout", "DIVERSE", *recipe.stronger]


def timing(experiment: Experiment, method: str, m: int) -> Timing:
    """Each timed sample is kept, so cells that share one measure it once."""
    recipe = experiment.recipe
    samples = dict.fromkeys((AS_THE_PAPER, COMPILED), recipe.timed_retrainings)
    samples |= dict.fromkeys(STRONGER, recipe.timed_stronger)
    count = min(m, samples.get(method, recipe.timed) or m)

    def measure() -> Timing:
        experiment.say(f"timing {method}, for m = {m}")
        if method in (AS_THE_PAPER, COMPILED):
            return (_compiled if method == COMPILED else _fit)(experiment, count)
        data = experiment.compared.sample(None, None, _TEST_ROWS)
        if method in STRONGER:
            search = partial(experiment.search, data, method=STRONGER[method])
            return _sampled(lambda n: search(candidates=n).summary["search_seconds"], count, m)
        if method == "Dropout":
            return _sampled(
                lambda n: experiment.dropout(data, n).candidates["seconds"].sum(), count, m
            )
        search = partial(experiment.search, data, latent_dim=LATENT_DIMS[m])
        growth = _seen(experiment.data) / _seen(data)
        return _sampled(lambda n: search(candidates=n).summary["search_seconds"], count, m, growth)

    def placed() -> Timing:
        return measure()._replace(hardware=hardware())

    return Timing(*experiment.kept(f"timings/{method} {count}", placed))


def _sampled(seconds_for: Callable[[int], float], count: int, m: int, growth: float = 1) -> Timing:
    """A run of one candidate tells the fixed costs apart. The rest takes `growth` times as long."""
    whole = seconds_for(count)
    if (count, growth) == (m, 1):
        return Timing(count, whole)
    each = max(whole - seconds_for(1), 0) / (count - 1)
    fixed = max(whole - each * (count + 1), 0)  # the reference has a pass too
    return Timing(count, each * growth * count, fixed + each * growth)


def _seen(data: Data) -> int:
    """The rows that a candidate of DIVERSE passes over."""
    return len(data.train[1]) + len(data.val[1])


def _compiled(experiment: Experiment, count: int) -> Timing:
    models = experiment.retraining(count).candidates
    return Timing(count, models["seconds"].sum(), models["setup_seconds"].iloc[0])


def _fit(experiment: Experiment, count: int) -> Timing:
    """A stage that is cut short is scaled to the mean epochs of the compiled retrainings."""
    recipe, data = experiment.recipe, experiment.data.sample(None, None, _TEST_ROWS)
    if not recipe.timed_epochs:
        train = partial(references.fit, experiment.network, recipe, data)
        pool = retrain(experiment.reference, train, data.val, data.test, seeds=range(1, count + 1))
        return Timing(count, pool.candidates["seconds"].sum())
    usual = experiment.retraining(count).candidates.filter(like="epochs_").mean()
    clock, began = LastEpochs(), time.perf_counter()
    short = replace(recipe, epochs=recipe.timed_epochs)
    references.fit(experiment.network, short, data, 1, [clock])
    rest = ((usual - recipe.timed_epochs) * clock.seconds).sum()
    return Timing(1, time.perf_counter() - began + rest, epochs=recipe.timed_epochs)


class LastEpochs(keras.callbacks.Callback):
    """The seconds of each stage's last epoch, which has no tracing to do."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = time.perf_counter()

    def on_train_end(self, logs: Any = None) -> None:
        self.seconds.append(time.perf_counter() - self._began)
