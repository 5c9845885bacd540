"""The capacity of the MNIST set at m = 640, against Blahut–Arimoto run row by row."""

import time

import click
import numpy as np

import diverse_tf as dv
from experiments.benchmarks import command
from experiments.networks.experiment import Experiment

_GAP_BITS = 1e-4


def blahut_arimoto(probs: np.ndarray) -> float:
    """One row's capacity in bits, to the same certified gap. `probs` is (members, classes)."""
    probs = np.maximum(probs.astype(float), 1e-300)
    probs /= probs.sum(axis=1, keepdims=True)
    neg_entropy = (probs * np.log2(probs)).sum(axis=1)
    weights = np.full(len(probs), 1 / len(probs))
    while True:
        divergence = neg_entropy - probs @ np.log2(weights @ probs)
        lower = float(weights @ divergence)
        if divergence.max() - lower <= _GAP_BITS:
            return lower
        # The least weight keeps clear of subnormal numbers, which would slow the baseline down.
        weights = np.maximum(weights * np.exp2(divergence), 1e-100)
        weights /= weights.sum()


@command(__doc__)
@click.option("--timed", default=1000, show_default=True, help="Rows to time in the loop.")
def main(timed: int) -> None:
    probs = np.array(Experiment("mnist").audit(8).rashomon_set.probabilities)
    began = time.perf_counter()
    bits = dv.metrics.rashomon_capacity(probs, gap=_GAP_BITS)
    ours = time.perf_counter() - began
    rows = np.random.default_rng(0).permutation(len(bits))[:timed]
    began = time.perf_counter()
    expected = [blahut_arimoto(probs[:, row]) for row in rows]
    loop = (time.perf_counter() - began) * len(bits) / len(rows)
    click.echo(
        f"Capacity of {' × '.join(map(str, probs.shape))}: {ours:.1f} s. Blahut–Arimoto: "
        f"{loop:.0f} s (from {len(rows)} rows), {loop / ours:.0f} times as long. "
        f"Largest difference: {np.abs(bits[rows] - expected).max():.1e} bits"
    )


if __name__ == "__main__":
    main()
