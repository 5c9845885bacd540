"""All that the figures need from one network, and the command that each network's script is."""

import json
from functools import partial
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from diverse_tf.search.cma_es import paper_budget
from experiments import results
from experiments.causes import causes
from experiments.comparison import comparison
from experiments.networks.experiment import Experiment
from experiments.scales import BASE, EPSILONS


def command(name: str, description: str | None) -> click.Command:
    @click.command(help=description)
    @results.scale_option
    @click.option("--study", is_flag=True, help="Also run all that the figures need.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run the sweeps on this Dask cluster.")
    def main(scale: str, study: bool, scheduler: str | None) -> None:
        experiment = Experiment(name, scale)
        try:
            click.echo(f"{results.provenance([experiment.about])[0]}\n\n{experiment.audit()}")
            if study:
                run_study(experiment, scheduler)
        except dv.DiverseError as error:
            raise click.ClickException(str(error)) from error

    return main


def run_study(experiment: Experiment, scheduler: str | None = None) -> None:
    """Each part is kept with the experiment's work, so that a second call goes on from there."""
    out = results.folder(experiment.scale, experiment.name)
    tables = {"sweep": sweeps(experiment, scheduler), "contested": contested(experiment)}
    if experiment.name != "vit":  # the paper has only Figure 9 for it
        tables["sensitivity"] = sensitivity(experiment)
        tables["comparison"] = comparison(experiment, tables["sweep"])
    if experiment.name == "mnist":
        tables["causes"] = causes(experiment)
    for name, table in tables.items():
        results.write_table(out / f"{name}.csv", table)
    results.write_text(out / "about.json", json.dumps(experiment.about, indent=2))
    click.echo(f"\nSaved in {out}. `make figures` draws them.")


def sweeps(experiment: Experiment, scheduler: str | None) -> pd.DataFrame:
    """`grids` lists the figures that a run belongs to, by the setting that they vary."""
    recipe, tables = experiment.recipe, []
    for varied, grid in recipe.grids.items():
        for latent_dim in grid.get("latent_dim", [BASE["latent_dim"]]):
            experiment.say(f"sweeping for the figure on {varied}, at d = {latent_dim}")
            budget = paper_budget(latent_dim)
            table = dv.sweep(
                experiment.reference,
                **vars(experiment.swept),
                **{**BASE, **grid, "latent_dim": latent_dim},
                candidates=min(budget, recipe.swept or budget),
                tighter=() if "epsilon" in grid else EPSILONS,
                sites=experiment.network.sites,
                out=experiment.folder / ("sweep" if "epsilon" in grid else "sweep_readmitted"),
                keep_runs=False,
                scheduler=scheduler,
            )
            tables.append(table.assign(grids=varied))
    table = pd.concat(tables)
    table["grids"] = table.groupby(["run", "epsilon"])["grids"].transform(" ".join)
    # Sweeps share the processor with whatever else runs, so their times mean nothing.
    return table.drop_duplicates(["run", "epsilon"]).drop(columns=["run", "search_seconds"])


def contested(experiment: Experiment) -> pd.DataFrame:
    """The votes on the test row that splits the members most evenly (Figure 3)."""
    found = experiment.audit().rashomon_set
    votes = found.votes()
    row = int(votes.max(axis=1).argmin())
    facts = {"row": row, "label": experiment.swept.test[1][row]}
    return pd.DataFrame({**facts, "class": range(votes.shape[1]), "votes": votes[row]})


def sensitivity(experiment: Experiment) -> pd.DataFrame:
    """The mean over the seeds whose set is not empty, and the ΔTVD of each."""
    members = experiment.recipe.ablated

    def ablated(seed: int) -> Any:
        experiment.say(f"switching sites off, seed {seed}")
        result = experiment.audit(seed=seed)
        return result.sensitivity(members=members).to_dict("list") if result.rashomon_set else {}

    kept = (
        experiment.kept(f"sensitivity/{members}_{seed}", partial(ablated, seed))
        for seed in range(experiment.recipe.seeds)
    )
    if not (runs := {seed: pd.DataFrame(run) for seed, run in enumerate(kept) if run}):
        return pd.DataFrame(columns=["site", "kind", "delta_tvd"])
    mean = (
        pd.concat(runs).groupby(["site", "kind"], sort=False).mean(numeric_only=True).reset_index()
    )
    return mean.assign(**{f"seed_{seed}": run["delta_tvd"] for seed, run in runs.items()})
