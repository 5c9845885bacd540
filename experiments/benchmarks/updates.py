"""Negative flips of an update from half of the training rows to all, beside the usual remedies."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.networks.experiment import hardware
from experiments.retrainings import EPOCHS, Case
from experiments.table_models import LIBRARIES, Frames

_TABLES = ("bank", "wine", "compas", "adult")
_SEEDS = 3
_OLD, _PLAIN = "the old model", "plain retraining"


class Bench(NamedTuple):
    """Holds one table and one kind of model.

    `fit` takes a seed, and whether to use only half of the rows. `scores` gives a model's on the
    test rows, whose `labels` these are. Only a network has a `case`.
    """

    fit: Callable[[int, bool], Any]
    scores: Callable[[Any], np.ndarray]
    labels: np.ndarray
    arguments: dict[str, Any]
    case: Case | None = None

    @classmethod
    def of_a_network(cls, name: str) -> "Bench":
        """Return the bench on which the seed starts the network, and the half is the first."""
        case = Case(name, same_order=True)
        data = case.data

        def fit(seed: int, is_half: bool) -> Any:
            x, y = (array[: len(array) // (1 + is_half)] for array in data.train)
            return _fitted(case, case.untrained(seed), x, y)

        return cls(fit, lambda model: np.ravel(model(data.test[0])), data.test[1], vars(data), case)

    @classmethod
    def of_a_pipeline(cls, library: str, name: str) -> "Bench":
        """Return the bench on which the seed draws the half, since many learners ignore a seed."""
        frames = Frames.of(name)

        def fit(seed: int, is_half: bool) -> Any:
            rows = frames.train.sample(frac=0.5, random_state=seed) if is_half else frames.train
            return frames._replace(train=rows).fitted(library)

        def scores(model: Any) -> np.ndarray:
            return model.predict_proba(frames.test[frames.columns])[:, 1]

        return cls(fit, scores, frames.test["y"].to_numpy(), frames.arguments)


@command(__doc__)
@click.argument(
    "library", type=click.Choice(["keras", *LIBRARIES, "histogram", "forest", "logistic"])
)
@click.argument("names", nargs=-1, type=click.Choice(_TABLES))
def main(library: str, names: tuple[str, ...]) -> None:
    for name in names or _TABLES:
        is_network = library == "keras"
        bench = Bench.of_a_network(name) if is_network else Bench.of_a_pipeline(library, name)
        table = pd.DataFrame(line for seed in range(_SEEDS) for line in _lines(bench, seed))
        click.echo(f"{name}\n{_means(table).round(4).to_string()}")
        # The file keeps the lines of the other tables.
        path = results.folder("improve", f"flips_{library}.csv")
        others = [pd.read_csv(path).query("data != @name")] if path.exists() else []
        table = table.assign(data=name, hardware=hardware())
        results.write_table(path, pd.concat([*others, table]))


def _lines(bench: Bench, seed: int) -> Iterator[dict[str, Any]]:
    """Yield each method's test figures, and its CPU time in units of one fit."""
    old = bench.fit(_SEEDS + seed, True)
    new, fit_seconds = _timed(bench.fit, seed, False)
    was_right = (bench.scores(old) > 0.5) == bench.labels
    for method, make in _remedies(bench, old, new, seed):
        scores, seconds = _timed(make)
        is_right = (scores > 0.5) == bench.labels
        yield {
            "method": method,
            "seed": seed,
            "fits": seconds / fit_seconds,
            "flips": np.mean(was_right & ~is_right),
            "accuracy": is_right.mean(),
            "loss": log_loss(bench.labels, scores),
        }


def _means(table: pd.DataFrame) -> pd.DataFrame:
    """Return each method's means over the seeds, and how they compare with plain retraining's."""
    means = table.drop(columns="seed").groupby("method", sort=False).mean()
    gains = means["loss"][_OLD] - means["loss"]
    return means.assign(
        of_plain_flips=means["flips"] / means["flips"][_PLAIN],
        gain_kept=gains / gains[_PLAIN] if gains[_PLAIN] > 0 else np.nan,
    )


def _remedies(bench: Bench, old: Any, new: Any, seed: int) -> Iterator[tuple[str, Any]]:
    """Yield each method's name, and a function that gives its scores on the test rows."""

    def improved(**rule: Any) -> np.ndarray:
        options = {"goal": "negative_flips", "previous": old, "seed": seed, **rule}
        better = dv.improve(new, **bench.arguments, **options)
        return bench.scores(better.model if better.found else new)

    yield _OLD, lambda: bench.scores(old)
    yield _PLAIN, lambda: bench.scores(new)
    yield "the mean of the two", lambda: (bench.scores(old) + bench.scores(new)) / 2
    yield "dv.improve", improved
    if (case := bench.case) is None:
        yield "dv.improve, epsilon 0.05 and no guards", lambda: improved(epsilon=0.05, guards=None)
        return
    x, y = case.data.train
    warm, fresh = (case.untrained(seed, steps_per_execution=64) for _ in range(2))
    warm.set_weights(old.get_weights())
    yield "a warm start", lambda: bench.scores(_fitted(case, warm, x, y))
    blended = (y + np.ravel(old(x))) / 2
    yield "distillation", lambda: bench.scores(_fitted(case, fresh, x, blended))


def _fitted(case: Case, model: Any, x: np.ndarray, y: np.ndarray) -> Any:
    model.fit(x, y, epochs=EPOCHS[case.name], verbose=0)
    return model


def _timed(call: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    began = time.process_time()
    return call(*args), time.process_time() - began


if __name__ == "__main__":
    main()
