"""Time each method on one network, and test whether bfloat16 can guide the search.

The times are CPU seconds, so other work on the machine hardly moves them. With an accelerator they
are by the clock. They leave out compiling, and go to results/SCALE/NETWORK/costs.csv.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click
import keras
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import diverse_tf as dv
from baselines.dropout import LARGEST_RATES, noisy_judge
from baselines.judging import Judge, prepared
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.rows import Rows
from diverse_tf.search.cma_es import population_size
from diverse_tf.search.fitness import log_fitness
from experiments import results
from experiments.networks import references
from experiments.networks.experiment import Experiment, hardware
from experiments.scales import BASE, SITE_DEPTHS
from experiments.verdicts import LEAST_SEEDS

_PASSES = 162  # for which the engine chooses its compiler
_STEPS = 2  # of `fit`, in each repeat


def clock() -> float:
    return time.perf_counter() if backend.accelerators() else time.process_time()


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = clock()
    return work(*arguments), clock() - began


def search_costs(experiment: Experiment) -> pd.DataFrame:
    """Score some first generations in both precisions, on the rows of the sweeps.

    Each has a line with the seconds of a candidate on all training and validation rows, and the
    rank correlation of its fitness in the two precisions. CMA-ES reads nothing but those ranks.
    """
    data, latent_dim = experiment.swept, BASE["latent_dim"]
    options = {"latent_dim": latent_dim, "sites": experiment.network.sites}
    judge = Judge(*prepared(experiment.reference, data.train, data.test, **options), _PASSES)
    exact, coarse = (judge.engine.load(judge.val, "train", p) for p in ("float32", "bfloat16"))
    whole = experiment.data.rows()
    size = population_size(latent_dim)
    scale = (whole["train"] + whole["val"]) / (len(exact) * size)

    def fitness(rows: Rows, modulations: np.ndarray) -> np.ndarray:
        scores = judge.engine.score(rows, modulations)
        settings = {"reference_loss": rows.loss, "epsilon": BASE["epsilon"], "lam": 0.5}
        return log_fitness(scores.loss, scores.tvd, scores.disagreement, **settings)

    lines = []
    for seed in range(LEAST_SEEDS):
        z = np.random.default_rng(seed).normal(0, BASE["sigma0"], (size, latent_dim))
        modulations = judge.network.modulations(z)
        in_exact, seconds = timed(fitness, exact, modulations)
        in_coarse, coarse_seconds = timed(fitness, coarse, modulations)
        lines.append(
            {
                "DIVERSE": scale * seconds,
                "DIVERSE in bfloat16": scale * coarse_seconds,
                "rank_correlation": spearmanr(in_exact, in_coarse).statistic,
            }
        )
    return pd.DataFrame(lines)


def dropout_costs(experiment: Experiment) -> list[float]:
    """Return, for each repeat, the seconds of a dropout candidate on all validation rows."""
    data = experiment.swept
    judge = noisy_judge(*prepared(experiment.reference, data.val, data.test), "gaussian", _PASSES)
    rows = judge.validate()
    draws = np.array([[LARGEST_RATES["gaussian"], seed] for seed in range(2)], np.float32)
    scale = experiment.data.rows()["val"] / (len(rows) * len(draws))
    return [scale * timed(judge.engine.score, rows, draws)[1] for _ in range(LEAST_SEEDS)]


def least_fit_costs(experiment: Experiment) -> list[float]:
    """Return, for each repeat, a lower bound on the seconds of one retraining by `fit`.

    It counts only the training steps, of the fewest epochs that early stopping allows.
    """
    network, recipe = experiment.network, experiment.recipe
    data, steps = experiment.data.sample(_STEPS * network.batch_size, 1, 1), _StepClock()
    # The first epoch of each stage compiles, and each later one is a repeat.
    never_stops = replace(network, patience=1 + LEAST_SEEDS)
    references.fit(never_stops, replace(recipe, epochs=1 + LEAST_SEEDS), data, 1, [steps])
    by_stage = np.reshape(steps.seconds, (-1, 1 + LEAST_SEEDS, _STEPS))
    step = by_stage[:, 1:].min(axis=2).sum(axis=0)
    steps_in_all = least_epochs(experiment) * experiment.data.rows()["train"] / network.batch_size
    return (step * steps_in_all).tolist()


def least_epochs(experiment: Experiment) -> int:
    return min(experiment.network.patience + 1, experiment.recipe.epochs)


def whole_retraining_cost(experiment: Experiment) -> tuple[float, int]:
    """Return the seconds of one compiled retraining, and the epochs of its shortest stage."""
    (_, epochs), seconds = timed(experiment.compiled.train, 1)
    return seconds, min(epochs)


class _StepClock(keras.callbacks.Callback):
    """Keeps the seconds of each training step."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.seconds.append(-clock())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.seconds[-1] += clock()


def measure(experiment: Experiment, whole_retraining: bool) -> pd.DataFrame:
    """Return a line for each repeat, with the seconds of one candidate by each method."""

    def kept(name: str, make: Callable[[], Any]) -> Any:
        experiment.say(f"timing {name}")
        return experiment.kept(f"costs/{name}", make)

    table = pd.DataFrame(kept("DIVERSE", lambda: search_costs(experiment).to_dict("list")))
    table["Dropout"] = kept("dropout", lambda: dropout_costs(experiment))
    table["fit"] = kept("fit", lambda: least_fit_costs(experiment))
    if whole_retraining:
        seconds, epochs = kept("retraining", lambda: whole_retraining_cost(experiment))
        table = table.assign(compiled=seconds, epochs=epochs)
        table["fit"] *= epochs / least_epochs(experiment)
    return table.assign(hardware=hardware())


@click.command(help=__doc__)
@click.argument("network", type=click.Choice(list(SITE_DEPTHS)))
@results.scale_option
@click.option("--whole-retraining", is_flag=True, help="Time one, and scale `fit` to its epochs.")
def main(network: str, scale: str, whole_retraining: bool) -> None:
    try:
        table = measure(Experiment(network, scale), whole_retraining)
    except dv.DiverseError as error:
        raise click.ClickException(str(error)) from error
    results.write_table(results.folder(scale, network, "costs.csv"), table)
    click.echo(table.to_string(index=False))


if __name__ == "__main__":
    main()
