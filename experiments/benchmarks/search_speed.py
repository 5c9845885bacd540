"""The MNIST search at m = 640 against a `model.predict` loop, and against its floor."""

import tempfile
import time

import click
import numpy as np

import diverse_tf as dv
from diverse_tf.film.rebuild import rebuild
from diverse_tf.search.members import latent_columns
from experiments.benchmarks import command
from experiments.benchmarks.floor import matrix_rates, operations
from experiments.benchmarks.memory import peak_gigabytes
from experiments.networks.experiment import Experiment

LATENT_DIM = 8


def predict_loop(experiment: Experiment, latents: np.ndarray) -> tuple[float, np.ndarray]:
    """Seconds per candidate, after a warm-up, and each candidate's validation loss."""
    modulated, data = dv.rebuild_mlp(experiment.reference, LATENT_DIM), experiment.data
    (x_train, _), (x_val, y_val) = data.train, data.val
    modulated.model.predict(x_val, verbose=0)
    losses = []
    began = time.perf_counter()
    for z in latents:
        modulated.z.assign(z)
        modulated.model.predict(x_train, verbose=0)
        probs = modulated.model.predict(x_val, verbose=0)
        losses.append(-np.log(probs[np.arange(len(y_val)), y_val].astype(float)).mean())
    return (time.perf_counter() - began) / len(latents), np.array(losses)


@command(__doc__)
@click.option("--timed", default=20, show_default=True, help="Candidates to time in the loop.")
def main(timed: int) -> None:
    experiment = Experiment("mnist")
    data = experiment.data
    model, audit = experiment.reference, dv.audit  # the import is not part of the audit
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        result = audit(
            model, data.train, data.val, data.test, latent_dim=LATENT_DIM, sigma0=0.2, out=out
        )
        whole = time.perf_counter() - began
    memory, search, count = (
        peak_gigabytes(),
        result.summary["search_seconds"],
        len(result.candidates),
    )
    click.echo(f"Search of {count} candidates, compilation included: {search:.1f} s")
    click.echo(f"Whole audit, saved: {whole:.1f} s; peak memory of the process: {memory:.2f} GB")
    click.echo(f"Compiler: {result.summary['compiler']}")
    rows = len(data.train[1]) + len(data.val[1])
    work = count * rows * operations(rebuild(model, latent_dim=2, seed=0), data.val[0])
    for name, rate in matrix_rates()._asdict().items():
        click.echo(
            f"Floor at the {name} rate of {rate / 1e9:.0f} GFLOP/s: {work / rate:.1f} s; "
            f"the search takes {search * rate / work:.2f} times that"
        )

    sample = result.candidates.iloc[:timed]
    each, losses = predict_loop(experiment, sample[latent_columns(LATENT_DIM)].to_numpy())
    note = "" if len(sample) == count else f" (extrapolated from {len(sample)} candidates)"
    click.echo(f"model.predict loop: {each * count:.0f} s{note}")
    click.echo(
        f"Largest difference in validation loss: {np.abs(losses - sample['val_loss']).max():.1e}"
    )
    click.echo(f"Speed-up: {each * count / search:.1f} times")


if __name__ == "__main__":
    main()
