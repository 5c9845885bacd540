"""Whole audits of the MNIST MLP at ten times the rows and the members, and `diverse --help`."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import click

import diverse_tf as dv
from experiments.benchmarks import command
from experiments.benchmarks.memory import peak_gigabytes

_MEMBERS = 512
_ROWS = 54_000, 6_000, 10_000


def audit(candidates: int, divisor: int) -> tuple[int, float, float]:
    """Members, seconds, and the peak memory of the process."""
    from experiments.networks.experiment import Experiment

    experiment, run = Experiment("mnist"), dv.audit
    splits = zip(vars(experiment.data).values(), _ROWS, strict=True)
    pairs = [(x[: rows // divisor], y[: rows // divisor]) for (x, y), rows in splits]
    model = experiment.reference
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        result = run(model, *pairs, epsilon=0.05, sigma0=0.1, candidates=candidates, out=out)
        return result.summary["members"], time.perf_counter() - began, peak_gigabytes()


@command(__doc__)
def main() -> None:
    times = []
    # A process for each, so that the peak memory is its own.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for candidates, divisor in (_MEMBERS, 10), (_MEMBERS, 1), (10 * _MEMBERS, 1):
            members, seconds, memory = pool.submit(audit, candidates, divisor).result()
            times.append(seconds)
            click.echo(
                f"{members:,} members of {candidates:,}, {_ROWS[-1] // divisor:,} test rows: "
                f"{seconds:.1f} s, {memory:.2f} GB"
            )
    click.echo(f"Ten times the rows: {times[1] / times[0]:.1f} times as long")
    click.echo(f"Ten times the members: {times[2] / times[1]:.1f} times as long")

    def show_help() -> None:
        arguments = [sys.executable, "-m", "diverse_tf", "--help"]
        subprocess.run(arguments, check=True, capture_output=True)

    click.echo(f"diverse --help: {timeit.timeit(show_help, number=5) / 5:.2f} s")


if __name__ == "__main__":
    main()
