"""Whole audits of the MNIST MLP at ten times the rows and the members, and `diverse --help`."""

import subprocess
import sys
import tempfile
import time
import timeit

import click

import diverse_tf as dv
from experiments.benchmarks import command
from experiments.benchmarks.memory import in_own_process, peak_gigabytes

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
    for candidates, divisor in (_MEMBERS, 10), (_MEMBERS, 1), (10 * _MEMBERS, 1):
        members, seconds, memory = in_own_process(audit, candidates, divisor)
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
