"""The MNIST search at m = 640 against a `model.predict` loop."""

import tempfile
import time
from typing import Any

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from diverse_tf.search.base import latent_columns
from experiments.benchmarks import command
from experiments.benchmarks.memory import in_own_process, peak_gigabytes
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


def turn(timed: int) -> dict[str, Any]:
    experiment = Experiment("mnist")
    data = experiment.data
    model, audit = experiment.reference, dv.audit  # the import is not part of the audit
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        result = audit(
            model, data.train, data.val, data.test, latent_dim=LATENT_DIM, sigma0=0.2, out=out
        )
        whole = time.perf_counter() - began
    memory, search = peak_gigabytes(), result.summary["search_seconds"]
    count, sample = len(result.candidates), result.candidates.iloc[:timed]
    each, losses = predict_loop(experiment, sample[latent_columns(LATENT_DIM)].to_numpy())
    return {
        "Compiler": result.summary["compiler"],
        "Members": result.summary["members"],
        f"Search of {count} candidates, compilation included, s": search,
        "Whole audit, saved, s": whole,
        "Peak memory of the process, GB": memory,
        f"model.predict loop, from {len(sample)} candidates, s": each * count,
        "Speed-up over that loop": each * count / search,
        "Largest difference from it in validation loss": np.abs(losses - sample["val_loss"]).max(),
    }


@command(__doc__)
@click.option("--timed", default=10, show_default=True, help="Candidates to time in the loop.")
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
def main(timed: int, repeats: int) -> None:
    turns = pd.DataFrame([in_own_process(turn, timed) for _ in range(repeats)])
    turns.loc["median"] = turns.median(numeric_only=True)
    click.echo(turns.T.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
