"""Every step of the paper's scale, at full size on a few rows, and what the whole would take."""

import math
import time
import timeit
from dataclasses import replace
from itertools import product
from typing import Any

import click
import pandas as pd

from baselines.judging import Judge, prepared
from diverse_tf.models.keras.engine.plan import measure_row
from diverse_tf.search.cma_es import paper_budget
from experiments import figures, results, table1
from experiments.benchmarks.memory import in_own_process, peak_gigabytes
from experiments.networks import references
from experiments.networks.experiment import Experiment, hardware
from experiments.scales import BASE, PAPER, Recipe
from experiments.study import run_study
from experiments.timings import LATENT_DIMS, LastEpochs

SCALE = "rehearsal"

_CIFAR = (45_000, 5_000, 10_000), 32 * 32 * 3
# The training, validation and test rows of the whole data sets, and the numbers in an image.
_WHOLE = {
    "mnist": ((54_000, 6_000, 10_000), 28 * 28),
    "pneumoniamnist": ((4_708, 524, 624), 224 * 224),
    "cifar10": _CIFAR,
    "vit": _CIFAR,
}
_NOTES = (
    "Only the first two columns are measured. The others are extrapolated from the time of one "
    "row, and leave out fixed costs and test rows.",
    "That time is from 64 rows, where the cost of a call swamps a small network. So the MLP has "
    "no estimates: Table 1 at laptop scale measures it on all its rows.",
    "A retraining is taken to use all its epochs, which early stopping rarely allows. Table 1 has "
    f"{max(LATENT_DIMS)} of them by `fit`; its other methods add little to that.",
    "Memory is the peak of the rehearsal, with two copies of the images and of what the frozen "
    "front makes of them.",
    "ResNet50 and VGG16 are Keras's, with random weights. The 28 px X-rays are enlarged to 224.",
    "Rays and aimed, which are not the paper's, are rehearsed on the MLP alone.",
)


def rehearsed(name: str) -> dict[str, Any]:
    experiment = Experiment(name, SCALE)

    def measure() -> dict[str, Any]:
        began = time.perf_counter()
        list(table1.cells(experiment, {}))
        run_study(experiment)
        run = {"seconds": time.perf_counter() - began, "gigabytes": peak_gigabytes()}
        return run | _per_row(experiment)

    return experiment.kept("rehearsal", measure)


def _per_row(experiment: Experiment) -> dict[str, float]:
    """The seconds of a candidate and of an epoch of every stage, and the numbers in the fronts."""
    data, clock = experiment.data, LastEpochs()
    rows = len(data.train[1])
    judge = Judge(*prepared(experiment.reference, data.train, data.test), 1)
    loaded, identity = judge.validate(), judge.network.identity[None]
    passes = timeit.repeat(lambda: judge.engine.score(loaded, identity), number=1, repeat=3)
    references.fit(experiment.network, replace(experiment.recipe, epochs=2), data, 1, [clock])
    fronts = [stage.engine.network for stage in experiment.compiled.stages]
    return {
        "candidate": min(passes) / rows,
        "epoch": sum(clock.seconds) / rows,
        "front": sum(measure_row(network, data.train[:1]).hidden for network in fronts),
    }


def swept_candidates(recipe: Recipe) -> int:
    runs: set[tuple[Any, ...]] = set()
    for grid in recipe.grids.values():
        axes = {name: [value] for name, value in (BASE | {"lam": 0.5}).items()} | dict(grid)
        runs |= set(product(*axes.values()))
    return sum(paper_budget(latent_dim) for latent_dim, *_ in runs)


def estimate(name: str, found: dict[str, Any]) -> dict[str, str]:
    (train, val, test), pixels = _WHOLE[name]
    candidate = found["candidate"] * (train + val)
    retraining = found["epoch"] * train * PAPER[name].epochs
    extra = 2 * 4 * (pixels + found["front"]) * (train + val + test) / 1e9
    timed = retraining if name != "vit" else candidate
    times = {
        "A candidate": candidate,
        "A retraining": retraining,
        "Table 1": timed * max(LATENT_DIMS),
        "The sweeps": candidate * swept_candidates(PAPER[name]),
    }
    return {
        "Network": references.NETWORKS[name].title,
        "Rehearsal": _duration(found["seconds"]),
        "Its memory": f"{found['gigabytes']:.1f} GB",
        **{k: "" if name == "mnist" else _duration(seconds) for k, seconds in times.items()},
        "Memory": f"{math.ceil(found['gigabytes'] + extra)} GB",
    }


def _duration(seconds: float) -> str:
    units = (("years", 31_557_600), ("days", 86_400), ("h", 3_600), ("min", 60))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


@click.command(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    lines = [estimate(name, in_own_process(rehearsed, name)) for name in PAPER]
    for step in (table1.main, figures.main):
        context.invoke(step, scale=SCALE)
    table = pd.DataFrame(lines).to_markdown(index=False)
    notes = "\n".join(f"- {note}" for note in (*_NOTES, f"On {hardware()}."))
    click.echo(text := f"# What the paper's scale would take\n\n{table}\n\n{notes}")
    results.write_text(results.folder(SCALE, "estimate.md"), text)


if __name__ == "__main__":
    main()
