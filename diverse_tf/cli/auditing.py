"""The commands that search."""

from pathlib import Path
from typing import Any

import click

from diverse_tf.cli.options import (
    PATH,
    for_a_search,
    model_and_data,
    ranking_options,
    search_options,
)
from diverse_tf.cli.output import emit, say, show_audit
from diverse_tf.cli.values import listed, number_or_name

_SWEPT = {"epsilon": float, "method": str, "latent_dim": int, "sigma0": float, "z0": str}
_SWEPT |= {"lam": float, "seed": int, "tighter": float}


@click.command()
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The run folder.")
@click.option(
    "--epsilon", default="0.01", metavar="NUMBER|auto", help="How far the validation loss may rise."
)
@click.option("--method", default="diverse", help="The search: diverse, rays or aimed.")
@click.option("--latent-dim", default=8, help="The size of z.")
@click.option("--sigma0", default="auto", metavar="NUMBER|auto", help="The first step size.")
@click.option("--z0", default="zeros", help="The start: zeros, ones, or seed_0 to seed_7.")
@click.option("--lambda", "--lam", "lam", default=0.5, help="Weight of TVD in the fitness.")
@click.option("--seed", default=0, help="Draws the projections and the candidates.")
@ranking_options
@search_options
@model_and_data
def audit(out: Path, **options: Any) -> None:
    """Audit MODEL (.keras or .h5), and write a report.

    The data is three tables (CSV, TSV, Parquet or Excel), or DATA: one table with a --split column,
    or an .npz file with Keras's key names (x_train, y_train, x_val, ..., y_test) or MedMNIST's
    (train_images, train_labels, ...), or a folder of .npy files with those names, which may be
    larger than memory. Images are a folder for each split with a folder for each class, or DATA
    with those of train, val and test. Repeat an interrupted command to resume it.
    """
    options |= {name: number_or_name(options[name], float) for name in ("epsilon", "sigma0")}
    arguments = for_a_search(**options)
    from diverse_tf.workflows import audit

    show_audit(audit.audit(**arguments, out=out), out)


@click.command()
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The sweep's folder.")
@click.option("--epsilon", default="0.01", metavar="LIST")
@click.option("--method", default="diverse", metavar="LIST")
@click.option("--latent-dim", default="8", metavar="LIST")
@click.option("--sigma0", default="auto", metavar="LIST")
@click.option("--z0", default="zeros", metavar="LIST")
@click.option("--lambda", "--lam", "lam", default="0.5", metavar="LIST")
@click.option("--seed", default="0", metavar="LIST")
@click.option("--tighter", default="", metavar="LIST", help="Also report each run at these ε.")
@click.option("--keep-runs/--no-keep-runs", default=True, help="Keep whole runs, or only metrics.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@search_options
@model_and_data
def sweep(out: Path, **options: Any) -> None:
    """Audit MODEL on DATA for every combination of settings.

    A LIST is separated by commas: --latent-dim 2,4,8. Repeat the command to go on with it;
    finished runs are skipped. It exits with 1 if a run failed.
    """
    options |= {name: listed(options[name], kind) for name, kind in _SWEPT.items()}
    arguments = for_a_search(**options)
    from diverse_tf.runs.sweep_folder import TABLE
    from diverse_tf.workflows import sweep

    emit(table := sweep.sweep(**arguments, out=out))
    varied = [name for name in ("search_epsilon", *_SWEPT) if name in table]
    shown = [name for name in varied if table[name].nunique() > 1]
    if table["search_epsilon"].equals(table["epsilon"]) and shown[:1] == ["search_epsilon"]:
        shown.pop(0)
    metrics = ("ambiguity", "discrepancy", "vpr", "capacity", "prediction_range")
    shown += ["members", "rashomon_ratio", *(name for name in metrics if name in table)]
    say(table[shown].to_string(index=False, na_rep="-", float_format="{:.4g}".format))
    say(f"\nThe multiplicity figures are lower bounds. Saved as {out / TABLE}.")
    if table["error"].notna().any():
        click.get_current_context().exit(1)
