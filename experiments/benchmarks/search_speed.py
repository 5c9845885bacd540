"""The MNIST search at d = 2 against a `model.predict` loop over the same candidates."""

import tempfile
import time

import click
import numpy as np

import diverse_tf as dv
from diverse_tf.result import latent_columns
from experiments.benchmarks.memory import peak_gigabytes
from experiments.networks.experiment import Experiment

LATENT_DIM = 2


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


@click.command(help=__doc__)
@click.option("--timed", default=162, show_default=True, help="Candidates to time in the loop.")
def main(timed: int) -> None:
    experiment = Experiment("mnist")
    try:
        data = experiment.data
    except dv.DiverseError as error:
        raise click.ClickException(str(error)) from error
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
