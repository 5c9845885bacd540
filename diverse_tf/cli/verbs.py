"""Define the commands that take a model and its data."""

from pathlib import Path
from typing import Any

import click

import diverse_tf as dv
from diverse_tf.cli.inputs import loaded, short_name
from diverse_tf.cli.options import flags, model_and_data
from diverse_tf.cli.output import emit, say, show_audit
from diverse_tf.workflows.options import AuditCall, ForecastCall, ImproveCall, ReviewCall, SweepCall

_SWEPT = ("epsilon", "method", "latent_dim", "sigma0", "z0", "lam", "seed")
_REQUIRED = {"required": True}


@click.command()
@model_and_data
@flags(ReviewCall)
def review(out: Path | None, name: str | None, **options: Any) -> None:
    """Start here: one page on which decisions of MODEL are arbitrary, and for whom.

    It also forecasts retraining, looks for fairer models, and ranks the features. A step that
    cannot run is skipped, with its reason. The data is given as for `diverse audit`, or DATA is
    the one table that MODEL was fitted to. Without validation rows, the training rows are
    cross-validated. --sites defaults to trainable, and --out to MODEL-review. Repeat an
    interrupted command to resume it.

    With --previous, it also tells what replacing that model changes, for whom, and whether
    ordinary retraining explains it.
    """
    file = options["model"]
    arguments = loaded(**options, compiled=None, is_a_review=True)
    out = out or Path(f"{short_name(file)}-review")
    show_audit(dv.review(**arguments, name=name or file.name, out=out), out)


@click.command()
@model_and_data
@flags(AuditCall, out=_REQUIRED, latent_dim={"default": 8, "show_default": False})
def audit(**options: Any) -> None:
    """Audit MODEL, and write a report.

    MODEL is a file of Keras (.keras, .h5), skops (.skops), LightGBM (.txt), XGBoost (.json, .ubj)
    or CatBoost (.cbm); or FILE.py:NAME, for a PyTorch module or any other model that a Python file
    makes or loads.

    The data is three tables (CSV, TSV, Parquet or Excel), or DATA: one table with a --split column,
    or an .npz file with Keras's key names (x_train, y_train, x_val, ..., y_test) or MedMNIST's
    (train_images, train_labels, ...), or a folder of .npy files with those names, which may be
    larger than memory. Images are a folder for each split with a folder for each class, or DATA
    with those of train, val and test. Repeat an interrupted command to resume it.
    """
    arguments = loaded(**options)
    show_audit(dv.audit(**arguments), options["out"])


@click.command()
@model_and_data
@flags(ForecastCall)
def forecast(**options: Any) -> None:
    """Forecast which decisions of MODEL the next retraining will change.

    Without --refit, a Keras MODEL must have been saved with its optimizer. The data is given as
    for `diverse audit`, or DATA is the one table that MODEL was fitted to.
    Repeat an interrupted command to resume it.
    """
    arguments = loaded(**options, compiled=True)
    show_audit(dv.forecast(**arguments), options["out"])


@click.command()
@model_and_data
@flags(ImproveCall, out=_REQUIRED)
def improve(out: Path, **options: Any) -> None:
    """Look for a model that is as good as MODEL, and better in one respect.

    The data is given as for `diverse audit`. Finding none is a result too, and exits with 0.
    """
    # These goals may retrain the model, for which a Keras model needs its optimizer.
    needs_training = options["goal"].strip() in ("stability", "negative_flips", "churn")
    arguments = loaded(**options, compiled=None if needs_training else False)
    from diverse_tf.data.files.storage import read_json
    from diverse_tf.improving.record import model_file
    from diverse_tf.runs.record import PAGE, RECORD

    improvement = dv.improve(**arguments, out=out)
    emit(read_json(out / RECORD))
    file = model_file(improvement.provenance)
    model_note = f" The new model is {out / file}." if file and improvement.found else ""
    say(f"{improvement}\n\nOpen {out / PAGE} for all that was tried.{model_note}")


@click.command()
@model_and_data
@flags(SweepCall, out=_REQUIRED)
def sweep(**options: Any) -> None:
    """Audit MODEL on DATA for every combination of settings.

    A list is separated by commas: --latent-dim 2,4,8. Repeat the command to go on with it;
    finished runs are skipped. It exits with 1 if a run failed.
    """
    arguments = loaded(**options)
    from diverse_tf.runs.sweep_folder import TABLE

    table = dv.sweep(**arguments)
    emit(table)
    # Print only the settings that vary. The ε of the search is left out if it is always the ε at
    # which the set was measured.
    columns = [name for name in ("search_epsilon", *_SWEPT) if table[name].nunique() > 1]
    if table["search_epsilon"].equals(table["epsilon"]) and columns[:1] == ["search_epsilon"]:
        columns.pop(0)
    metrics = ("ambiguity", "discrepancy", "vpr", "capacity", "prediction_range")
    columns += ["members", "rashomon_ratio", *(name for name in metrics if name in table)]
    say(table[columns].to_string(index=False, na_rep="-", float_format="{:.4g}".format))
    say(f"\nThe multiplicity figures are lower bounds. Saved as {options['out'] / TABLE}.")
    if table["error"].notna().any():
        click.get_current_context().exit(1)
