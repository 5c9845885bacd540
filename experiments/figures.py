"""Figures 2 to 9, Table 3 and the verdicts on the paper's claims, from the stored results."""

from collections.abc import Iterator

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from diverse_tf.errors import DiverseError
from diverse_tf.report.figures import save_figure, sensitivity_panels, vote_panels
from diverse_tf.report.sweep_figures import metric_lines
from diverse_tf.search.cma_es import STARTS
from experiments import results
from experiments.claims_page import claims_page
from experiments.data import load_images
from experiments.scales import BASE, SCALES
from experiments.stored import Stored, best_settings

MAIN_NETWORKS = ("mnist", "pneumoniamnist", "cifar10")

_SPREAD = (
    "Medians and interquartile ranges over runs. An empty set has ratio 0 and no other mark. "
    "All metrics but the ratio are lower bounds."
)


def budgets(table: pd.DataFrame, by: str = "network") -> str:
    spans = table.groupby(by, sort=False)["candidates"].agg(["min", "max"])
    parts = [f"{k} {a}" if a == b else f"{k} {a} to {b}" for k, a, b in spans.itertuples()]
    return ", ".join(parts)


def sweep_figure(stored: Stored, number: int, varied: str, subject: str) -> Figure:
    runs = stored.grid(varied)
    if varied == "z0":  # so that a start has one colour in every figure
        runs = runs.sort_values("z0", key=lambda z0: z0.map(STARTS.index), kind="stable")
    notes = [_SPREAD, f"Candidates in a run: {budgets(runs)}."]
    if varied == "lam":
        runs = runs[runs["epsilon"] == BASE["epsilon"]]
        figure = metric_lines(runs, "method", x="lam", row="network")
    else:
        figure = metric_lines(runs, varied, row="network")
    if (runs["epsilon"] != runs["search_epsilon"]).any():
        notes[-1] += f" Each searched at ε = {BASE['epsilon']}, and is admitted again at each ε."
    counts = runs.groupby(["network", "epsilon", varied]).size()
    notes[-1] += f" Runs behind a mark: {counts.min()}."
    return stored.finished(figure, f"Figure {number}: {subject}", *notes)


def figure3(stored: Stored) -> Figure:
    votes, images = stored.table("contested"), dict[str, np.ndarray]()
    for name, about in stored.abouts.items():
        try:
            data = load_images(about["data"])
        except DiverseError as error:
            click.echo(f"Figure 3 has no image for {about['title']}. {error}", err=True)
            continue
        x, y = (
            data.sample(*SCALES[stored.scale][name].rows).sample(*about["swept_rows"].values()).test
        )
        first = votes[votes["network"] == about["title"]].iloc[0]
        if len(y) > first["row"] and y[first["row"]] == first["label"]:
            images[about["title"]] = x[first["row"]]
        else:
            click.echo(
                f"Figure 3 has no image for {name}: the results are of other rows.", err=True
            )
    title = "Figure 3: the test image on which the members disagree most (true class in green)"
    return stored.finished(vote_panels(votes, "network", images), title)


def figure4(stored: Stored) -> Figure:
    table = stored.table("comparison")
    notes = [
        f"Medians and ranges over {table['seed'].nunique()} seeds. Every method has the same "
        f"number of candidates, m: {budgets(table)}. An empty set has ratio 0 and no other mark. "
        f"Ours ran at ε = {BASE['epsilon']} alone.",
        "A search of so few candidates has hardly adapted, so DIVERSE is also shown by m that are "
        "drawn at random from a search as long as the sweep's.",
    ]
    title = "Figure 4: DIVERSE at the settings of Table 3, the baselines, and our two searches"
    figure = metric_lines(table, "method", row="network", covered=100)
    return stored.finished(figure, title, *notes, rows="compared_rows")


def figure8(stored: Stored) -> Figure:
    recipes = {about["title"]: SCALES[stored.scale][name] for name, about in stored.abouts.items()}
    used = ", ".join(f"{title} {recipe.ablated or 'all'}" for title, recipe in recipes.items())
    note = f"Means over the seeds at d = 2, on validation rows. Members of each: {used}."
    figure = sensitivity_panels(stored.table("sensitivity"), "network")
    return stored.finished(figure, "Figure 8: ΔTVD by FiLM site", note)


def table3(stored: Stored) -> str:
    best = best_settings(stored.table("sweep"))
    form = "d = {latent_dim}, σ0 = {sigma0}, {z0}".format_map
    best["setting"] = [form(r) if r["score"] else "no set" for r in best.to_dict("records")]
    wide = best.pivot(index="epsilon", columns="network", values="setting").rename_axis("ε")
    notes = [
        "The best mean of the five metrics on validation rows, each divided by its largest value. "
        "A setting has the mean of its seeds.",
        *results.provenance(stored.abouts.values(), "swept_rows"),
    ]
    body = wide[best["network"].unique()].sort_index(ascending=False).to_markdown()
    return f"# Table 3, at {stored.scale} scale\n\n{body}\n\n" + "\n".join(f"- {n}" for n in notes)


def figures(networks: Stored, vit: Stored) -> Iterator[tuple[int, Figure]]:
    if networks.abouts:
        yield 2, sweep_figure(networks, 2, "latent_dim", "multiplicity by latent dimension")
        yield 3, figure3(networks)
        yield 4, figure4(networks)
        yield 5, sweep_figure(networks, 5, "lam", "multiplicity by mixing weight, at ε = 0.05")
        yield 6, sweep_figure(networks, 6, "sigma0", "multiplicity by first step size")
        yield 7, sweep_figure(networks, 7, "z0", "multiplicity by starting point")
        yield 8, figure8(networks)
    if vit.abouts:
        yield 9, sweep_figure(vit, 9, "z0", "the Vision Transformer at d = 2, by starting point")


@click.command(help=__doc__)
@results.scale_option
def main(scale: str) -> None:
    networks, vit = Stored(scale, MAIN_NETWORKS), Stored(scale, ["vit"])
    for name in SCALES[scale].keys() - {*networks.abouts, *vit.abouts}:
        script = f"python -m experiments.{name} --scale {scale} --study"
        click.echo(f"{name} has no results, and is left out. Run: {script}", err=True)
    if not (networks.abouts or vit.abouts):
        raise click.ClickException("There is nothing to draw.")
    for number, figure in figures(networks, vit):
        save_figure(figure, results.folder(scale, f"figure{number}.png"))
    if networks.abouts:
        results.write_text(results.folder(scale, "table3.md"), table3(networks))
        results.write_text(results.folder(scale, "claims.md"), claims_page(scale))
    click.echo(f"Saved in {results.folder(scale)}.")


if __name__ == "__main__":
    main()
