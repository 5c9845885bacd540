"""Every aggregator on 5,120 rankings of 500 features, and exact Kemeny against corankco's."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import click
import numpy as np

from diverse_tf import ranking
from experiments.benchmarks.memory import peak_gigabytes

T = TypeVar("T")


def noisy_rankings(models: int, features: int, noise: float, seed: int = 0) -> np.ndarray:
    """True importances evenly spaced from 1 to 0, each seen with normal noise."""
    seen = np.random.default_rng(seed).normal(
        np.linspace(1, 0, features), noise, (models, features)
    )
    return ranking.to_ranks(seen).to_numpy()


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def by_corankco(ranks: np.ndarray) -> float:
    """By its exact algorithm on PuLP; its other one needs a CPLEX licence."""
    import corankco
    from corankco.algorithms.exact.exactalgorithmpulp import ExactAlgorithmPulp

    dataset = corankco.Dataset.from_raw_list([[{int(f)} for f in np.argsort(r)] for r in ranks])
    scheme = corankco.ScoringScheme.get_unifying_scoring_scheme()
    return ExactAlgorithmPulp().compute_consensus_rankings(dataset, scheme, True).kemeny_score


@click.command(help=__doc__)
@click.option("--corankco", metavar="DIR", help="Where corankco is installed.")
def main(corankco: str | None) -> None:
    large = noisy_rankings(5120, 500, noise=0.3)
    for method in ranking.METHODS:
        seconds, found = timed(partial(ranking.consensus, large, method))
        click.echo(f"5,120 × 500, {method}: {seconds:.2f} s{', proved' * bool(found.optimal)}")
    click.echo(f"Peak memory of the process: {peak_gigabytes():.2f} GB\n")
    if corankco is None:
        return
    sys.path.append(corankco)
    by_corankco(noisy_rankings(5, 4, noise=0.3))  # its import and its compiled functions are free
    for noise in (0.1, 0.3, 1.0):
        ranks = noisy_rankings(200, 50, noise)
        ours, found = timed(partial(ranking.consensus, ranks))
        theirs, cost = timed(partial(by_corankco, ranks))
        click.echo(
            f"200 × 50, noise {noise}: {ours:.3f} s against corankco's {theirs:.1f} s, "
            f"{theirs / ours:.0f} times; costs {found.cost:g} and {cost:g}"
        )


if __name__ == "__main__":
    main()
