"""`flip` against AWP toward the runner-up, on the first test rows of MNIST."""

import time

import click

import diverse_tf as dv
from experiments.benchmarks import command
from experiments.networks.experiment import Experiment

_EPSILON = 0.01


@command(__doc__)
@click.option("--rows", default=200, show_default=True)
def main(rows: int) -> None:
    from baselines.awp import awp

    experiment = Experiment("mnist")
    data, model = experiment.data, experiment.reference
    x, flip = data.test[0][:rows], dv.flip
    began = time.perf_counter()
    table = flip(model, x, data.train, data.val, epsilon=_EPSILON).table
    ours = time.perf_counter() - began
    click.echo(f"flip: {table['flipped'].sum()} of {rows} rows in {ours:.1f} s")
    click.echo(f"Median rise of the loss: {table['loss_increase'].median():.4f}")
    for rate in (1e-3, 1e-4):
        found = awp(
            model, data.val, (x, None), toward="runner_up", learning_rate=rate, epsilon=_EPSILON
        )
        own = found.probabilities[range(len(found)), found.candidates["row"][found.members]]
        flipped = (own.argmax(axis=1) != table["from_class"][found.members]).sum()
        seconds = found.candidates["seconds"].sum()
        click.echo(
            f"AWP at rate {rate:g}: {flipped} in {seconds:.1f} s, {seconds / ours:.1f} times"
        )


if __name__ == "__main__":
    main()
