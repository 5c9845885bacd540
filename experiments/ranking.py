"""The consensus rankings of Hooker's, Friedman's and the Boston Housing data."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

import diverse_tf as dv
from diverse_tf.report import ranking_figures
from diverse_tf.report.figures import save_figure
from diverse_tf.report.words.findings import describe_agreement
from experiments import ranking_cases, results

CASES: dict[str, Callable[[], ranking_cases.Case]] = {
    "hooker_0.94": partial(ranking_cases.hooker, 0.94),
    "hooker_0.89": partial(ranking_cases.hooker, 0.89),
    "friedman": ranking_cases.friedman,
    "boston": ranking_cases.boston,
}


def report(case: ranking_cases.Case, out: Path) -> None:
    ranks = dv.ranking.to_ranks(case.importances)
    comparison, spread = dv.ranking.compare_methods(ranks), dv.ranking.rank_spread(ranks)
    kemeny, title = comparison.results["kemeny"], f"{case.title}: {len(case.found)} models"
    click.echo(f"{title} of {len(case.found.candidates)}\nKemeny: {kemeny}")
    click.echo(describe_agreement(spread))
    click.echo(f"The methods agree with τ ≥ {comparison.agreement.min().min():.2f}.\n")

    tables = {
        "models": case.found.candidate_table(),
        "importances": case.importances.reset_index(),
        "consensus": spread.beside(kemeny),
        "methods": comparison.ranks.reset_index(),
        **case.extras,
    }
    for name, table in tables.items():
        results.write_table(out / f"{name}.csv", table)
    cloud = ranking_figures.importance_spread(case.importances, case.measure, title)
    if case.noise_floor is not None:
        cloud.axes[0].axvline(case.noise_floor, color="grey", linestyle="--", label="noise floor")
    cloud.axes[0].legend(loc="lower right")
    figures = {
        "importances": cloud,
        "consensus": ranking_figures.consensus_ranks(tables["consensus"], f"{title}, by Kemeny"),
        "methods": ranking_figures.method_comparison(comparison, title),
    }
    for name, figure in figures.items():
        save_figure(figure, out / f"{name}.png")


@click.command(help=__doc__)
def main() -> None:
    for name, make in CASES.items():
        try:
            report(make(), results.folder("ranking", name))
        except dv.DiverseError as error:
            click.echo(f"{name} is left out. {error}\n")
    click.echo(f"Saved in {results.folder('ranking')}.")


if __name__ == "__main__":
    main()
