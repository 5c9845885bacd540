"""Add seeds to the runs that the paper's claims are judged on, in results/SCALE/NETWORK/trials.csv.

Each run is saved as it ends, so the command can be stopped and started again. On another machine,
whose reference model differs, it adds new seeds.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from baselines.judging import Judge, prepared
from diverse_tf.models.keras.engine.stages import Stages
from experiments import results
from experiments.comparison import drawn_from
from experiments.data import Data
from experiments.networks.experiment import Experiment, hardware
from experiments.scales import BASE, EPSILONS, SITE_DEPTHS, Trials, is_where_claimed
from experiments.verdicts import FOLDS

# A line has a metric's value, and then its value with each fold of the rows left out.
Lines = Mapping[str, list[float]]


@dataclass(frozen=True)
class Trial:
    """All methods for one seed, on one reference model and the same validation and test rows."""

    experiment: Experiment
    seed: int

    @property
    def plan(self) -> Trials:
        return self.experiment.recipe.trials

    @cached_property
    def data(self) -> Data:
        """Each seed draws its own search rows, so that the seeds' spread covers that choice."""
        data = self.experiment.data
        guide = data.sample(self.plan.search_rows, None, None, seed=self.seed).train
        return replace(data.sample(None, None, self.plan.test_rows), train=guide)

    def runs(self) -> dict[str, Callable[[], Lines]]:
        """Return the runs by name, with the costliest last."""
        searches = {name: partial(self.search, name) for name in self.plan.searches}
        others = {"Dropout": self.dropout, "sites": self.sites, "Retraining": self.retraining}
        return searches | others

    def search(self, name: str) -> Lines:
        """Measure m candidates that are drawn from a search with the plan's settings `name`."""
        options = {**BASE, **self.plan.searches[name], "seed": self.seed}
        found = drawn_from(self.experiment, self.data, self.plan.m, options)
        z = found.candidates.filter(regex="^z_").iloc[found.members]
        self.experiment.kept(self._members_of(name), lambda: z.to_numpy().tolist())
        return set_lines(found)

    def dropout(self) -> Lines:
        return set_lines(self.experiment.dropout(self.data, self.plan.m, seed=self.seed))

    def retraining(self) -> Lines:
        return set_lines(self.experiment.retraining(self.plan.m, self.seed, self.data))

    def sites(self) -> Lines:
        """Measure the largest ΔTVD where the paper has it, and the largest elsewhere."""
        experiment = self.experiment
        if not experiment.has_kept(name := self._members_of("DIVERSE")):
            self.search("DIVERSE")
        z = np.array(experiment.kept(name, list))[: experiment.recipe.ablated]
        if not len(z):
            return {"members": [0]}
        val = experiment.swept.val
        options = {"latent_dim": z.shape[1], "seed": self.seed, "sites": experiment.network.sites}
        judge = Judge(*prepared(experiment.reference, val, val, **options), len(z))
        effects = left_out(site_effects(judge, z))
        there = is_where_claimed(experiment.name, len(effects))
        return {
            "members": [len(z)],
            "there": effects[there].max(axis=0).tolist(),
            "elsewhere": effects[~there].max(axis=0).tolist(),
        }

    def _members_of(self, search: str) -> str:
        return f"trials/{search} {self.seed}"


def site_effects(judge: Judge, z: np.ndarray) -> np.ndarray:
    """Return ΔTVD (Eq. 12) as (sites, rows), averaged over the members `z`."""
    rows, stages = judge.validate(), Stages(judge.engine)
    effects = []
    for modulation in judge.network.modulations(z):
        predictions = stages.without_each_site(rows, modulation)
        distances = np.abs(predictions - rows.reference).sum(axis=-1) / 2
        effects.append(distances[0] - distances[1:])
    return np.mean(effects, axis=0)


def left_out(by_row: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis, followed by the mean with each fold left out."""
    fold = np.arange(by_row.shape[-1]) % FOLDS
    kept = fold != np.arange(-1, FOLDS)[:, None]
    return by_row @ (kept / kept.sum(axis=1, keepdims=True)).T


def set_lines(found: dv.RashomonSet) -> Lines:
    """Return a set's metrics, and its size and ambiguity at the least ε. No members count as 0."""
    lines = _metrics(found)
    tight = _metrics(found.within(EPSILONS[0]))
    return lines | {f"tight_{name}": tight[name] for name in ("members", "ambiguity")}


def _metrics(found: dv.RashomonSet) -> dict[str, list[float]]:
    lines = {"members": [float(len(found))]}
    if not len(found):
        names = "ambiguity", "discrepancy", "vpr", "capacity_bits"
        return lines | {name: [0.0] * (1 + FOLDS) for name in names}
    differs = np.array([*found.member_decisions()]) != found.reference_decisions
    return lines | {
        "ambiguity": left_out(differs.any(axis=0)).tolist(),
        "discrepancy": left_out(differs).max(axis=0).tolist(),
        "vpr": left_out(found.samples["vpr"].to_numpy()).tolist(),
        "capacity_bits": left_out(found.samples["capacity_bits"].to_numpy()).tolist(),
    }


def pending(
    stored: pd.DataFrame, reference: str, seeds: int, runs: Iterable[str]
) -> Iterator[tuple[int, str]]:
    """Yield each seed and run that is missing from the first `seeds` seeds.

    A seed that another reference model began is passed over, since its runs would be no pairs.
    """
    runs = list(runs)
    for seed in range(seeds):
        begun = stored[stored["seed"] == seed]
        if (begun["reference"] == reference).all():
            yield from ((seed, run) for run in runs if run not in set(begun["run"]))


def append(path: Path, facts: Mapping[str, Any], lines: Lines) -> None:
    """Add a run's lines to the table at `path`."""
    columns = ["value", *(f"without_{fold}" for fold in range(FOLDS))]
    new = [
        {**facts, "metric": metric, **dict(zip(columns, figures, strict=False))}
        for metric, figures in lines.items()
    ]
    old = results.read_trials(path).to_dict("records")
    results.write_table(path, pd.DataFrame([*old, *new]))


def add_seeds(experiment: Experiment, seeds: int, only: Iterable[str] = ()) -> None:
    """Make the missing runs of the first `seeds` seeds, or of them those named in `only`."""
    path = results.folder(experiment.scale, experiment.name, "trials.csv")
    known = list(Trial(experiment, 0).runs())
    if unknown := set(only) - set(known):
        raise dv.DiverseError(f"There is no run {unknown.pop()!r}. Choose from {known}.")
    reference = {
        "reference": experiment.digest,
        "accuracy": experiment.about["accuracy"],
        "hardware": hardware(),
    }
    for seed, run in pending(results.read_trials(path), experiment.digest, seeds, only or known):
        experiment.say(f"{run}, seed {seed}")
        began = time.process_time()
        lines = Trial(experiment, seed).runs()[run]()
        facts = {"seed": seed, "run": run, "reference": experiment.digest}
        append(path, facts, {**lines, "cpu_seconds": [time.process_time() - began]})
        results.note_reference(path.with_name("references.csv"), reference)


@click.command(help=__doc__)
@click.argument("network", type=click.Choice(list(SITE_DEPTHS)))
@results.scale_option
@click.option("--seeds", type=click.IntRange(1), default=5, help="How many seeds, in all.")
@click.option("--only", multiple=True, metavar="RUN", help="Such as DIVERSE, Dropout or sites.")
def main(network: str, scale: str, seeds: int, only: tuple[str, ...]) -> None:
    try:
        add_seeds(Experiment(network, scale), seeds, only)
    except dv.DiverseError as error:
        raise click.ClickException(str(error)) from error
    click.echo(f"Saved in {results.folder(scale, network)}. `make figures` judges the claims.")


if __name__ == "__main__":
    main()
