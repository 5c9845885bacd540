"""All that the figures need from one network, and the command that each network's script is."""

import json
from collections.abc import Callable
from functools import partial

import click
import pandas as pd

import diverse_tf as dv
from diverse_tf.search.cma_es import paper_budget
from experiments import results
from experiments.networks.experiment import Experiment
from experiments.scales import BASE, EPSILONS, STRONGER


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


def run_study(experiment: Experiment, scheduler: str | None) -> None:
    """Each part is kept with the experiment's work, so that a second call goes on from there."""
    recipe, out = experiment.recipe, results.folder(experiment.scale, experiment.name)
    tables = {"sweep": sweeps(experiment, scheduler), "contested": contested(experiment)}
    if experiment.name != "vit":  # the paper has only Figure 9 for it
        ablate = partial(experiment.audit().sensitivity, members=recipe.ablated)
        tables["sensitivity"] = _kept(experiment, f"sensitivity_{recipe.ablated}", ablate)
        tables["baselines"], tables["stronger"] = baselines(experiment), stronger(experiment)
    for name, table in tables.items():
        results.write_table(out / f"{name}.csv", table)
    results.write_text(out / "about.json", json.dumps(experiment.about, indent=2))
    click.echo(f"\nSaved in {out}. `make figures` draws them.")


def sweeps(experiment: Experiment, scheduler: str | None) -> pd.DataFrame:
    """`grids` lists the figures that a run belongs to, by the setting that they vary."""
    recipe, tables = experiment.recipe, []
    for varied, grid in recipe.grids.items():
        for latent_dim in grid.get("latent_dim", [BASE["latent_dim"]]):
            click.echo(f"Sweeping for the figure on {varied}, at d = {latent_dim}", err=True)
            budget = paper_budget(latent_dim)
            table = dv.sweep(
                experiment.reference,
                **vars(experiment.data),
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


def baselines(experiment: Experiment) -> pd.DataFrame:
    recipe = experiment.recipe
    draws = recipe.swept or recipe.retrainings
    pools: dict[str, tuple[Callable[[int], dv.RashomonSet], int]] = {
        "Retraining": (experiment.retraining, recipe.retrainings),
        "Dropout": (experiment.dropout, draws),
        "Dropout on weights": (partial(experiment.dropout, on="weights"), draws),
    }
    tables = [
        _kept(experiment, f"{method}_{count}", partial(_by_epsilon, method, make, count))
        for method, (make, count) in pools.items()
    ]
    return pd.concat(tables)


def stronger(experiment: Experiment) -> pd.DataFrame:
    """Their members lie at the edge of the set, so each ε needs a search of its own."""
    count, lines = experiment.recipe.stronger or experiment.recipe.retrainings, []
    for title, method in STRONGER.items():
        for epsilon in EPSILONS[::2]:
            found = experiment.stronger(method, count, epsilon).rashomon_set
            lines.append({"method": title, "epsilon": epsilon, **found.metrics()})
    return pd.DataFrame(lines).assign(reference_accuracy=experiment.about["accuracy"])


def contested(experiment: Experiment) -> pd.DataFrame:
    """The votes on the test row that splits the members most evenly (Figure 3)."""
    found = experiment.audit().rashomon_set
    votes = found.votes()
    row = int(votes.max(axis=1).argmin())
    facts = {"row": row, "label": experiment.data.test[1][row]}
    return pd.DataFrame({**facts, "class": range(votes.shape[1]), "votes": votes[row]})


def _by_epsilon(method: str, make: Callable[[int], dv.RashomonSet], count: int) -> pd.DataFrame:
    found = make(count)
    return pd.DataFrame(
        {"method": method, "epsilon": epsilon, **found.within(epsilon).metrics()}
        for epsilon in EPSILONS
    )


def _kept(experiment: Experiment, name: str, make: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    path = experiment.folder / "tables" / f"{name}.csv"
    if not path.exists():
        click.echo(f"Measuring {name}", err=True)
        results.write_table(path, make())
    return pd.read_csv(path)
