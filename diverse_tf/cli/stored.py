"""Define the commands that work on a stored run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from diverse_tf.cli.inputs import audit_in, defined_in, named_in, taken_reading
from diverse_tf.cli.options import (
    PATH,
    new_rows_options,
    progress_option,
    run_options,
)
from diverse_tf.cli.output import emit, json_option, say
from diverse_tf.cli.quiet import quieten_tensorflow, start_keras
from diverse_tf.cli.values import listed
from diverse_tf.errors import DiverseError

if TYPE_CHECKING:
    from diverse_tf.workflows.results.audit import Audit

_OPENERS = {
    ".keras": "keras.saving.load_model",
    ".params": "json.load",
    ".safetensors": "module.load_state_dict(safetensors.torch.load_file(...))",
    ".skops": "skops.io.load",
}


@click.command()
@click.argument("run", type=PATH)
@click.option("--members", type=int, help="Use only this many members.  [default: all]")
@run_options
@progress_option
@json_option
def sensitivity(run: Path, members: int | None, progress: bool | None, **loading: Any) -> None:
    """Show which FiLM sites cause the disagreement in RUN."""
    from diverse_tf.data.tables import write_table
    from diverse_tf.report.figures import save_figure, sensitivity_bars

    result = loaded_run(run, **loading)
    table = result.sensitivity(members=members, progress=progress)
    result.save(run)
    emit(table)
    say(table.to_string(index=False, float_format="{:.5f}".format))
    write_table(run / "sensitivity.csv", table)
    save_figure(sensitivity_bars(table), run / "sensitivity.png")
    site, layer = table.loc[table["delta_tvd"].idxmax(), ["site", "layer"]]
    say(f"\nSwitching off {site}, at {layer}, brings the members closest to your model.")
    say(f"Saved sensitivity.csv and sensitivity.png in {run}, and updated the report.")


@click.command()
@click.argument("run", type=PATH)
@click.option("--member", type=int, required=True, metavar="K", help="As numbered in samples.csv.")
@click.option("--out", "saved", type=PATH, metavar="FILE", help="[default: RUN/member_K.keras]")
@click.option("--overwrite", is_flag=True, help="Replace the file that --out names.")
@run_options
def export(run: Path, member: int, saved: Path | None, overwrite: bool, **loading: Any) -> None:
    """Save one member of RUN as a plain model of your own library.

    A PyTorch module's weights are a .safetensors file, and an estimator is a .skops file. A booster
    or CatBoost model may also be one of its own library. The coefficients of a statsmodels model
    are JSON, in a .params file.
    """
    if saved is not None and saved.exists() and not overwrite:
        raise DiverseError(f"{saved} exists. Choose another name, or pass --overwrite.")
    model = loaded_run(run, **loading).export(member)
    saved = _save_model(model, saved or run / f"member_{member}", has_suffix=saved is not None)
    opener = _OPENERS.get(saved.suffix)
    click.echo(f"Saved member {member} as {saved}. {opener or 'Its library'} opens it.")


@click.command()
@click.argument("run", type=PATH)
@click.option("--ids", "row_ids", metavar="A,B", help="Test rows, by the audit's --id column.")
@click.option(
    "--rows", "row_numbers", metavar="A,B", help="Or by their row in samples.csv, from 0."
)
@click.option("--epsilon", type=float, help="[default: the run's]")
@click.option("--export", "exported", is_flag=True, help="Save each model too, as flip_ROW.")
@click.option("--out", "saved", type=PATH, metavar="DIR", help="[default: RUN/flips]")
@run_options
@progress_option
@json_option
def flip(
    run: Path,
    row_ids: str | None,
    row_numbers: str | None,
    epsilon: float | None,
    exported: bool,
    saved: Path | None,
    progress: bool | None,
    **loading: Any,
) -> None:
    """Find the model that changes each chosen decision of RUN at the least cost."""
    from diverse_tf.data.tables import write_table

    result = loaded_run(run, **loading)
    saved = saved or run / "flips"
    numbers = None if row_numbers is None else listed(row_numbers, int)
    names = None if row_ids is None else listed(row_ids, str)
    flips = result.flip(numbers, ids=names, epsilon=epsilon, progress=progress)
    table = flips.table
    emit(table)
    say(f"{table.to_string(index=False, float_format='{:.5f}'.format)}\n\n{flips}")
    write_table(saved / "flips.csv", table)
    if exported:
        for row in table.query("flipped")["row"]:
            _save_model(flips.export(row), saved / f"flip_{row}", has_suffix=False)
    say(f"\nSaved in {saved}.")


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", type=PATH)
@click.option("--id", "ids", metavar="COLUMN", help="What names a row.  [default: the run's]")
@click.option(
    "--out", "saved", type=PATH, metavar="FILE", help="[default: DATA-scores.csv, beside DATA]"
)
@new_rows_options
def score(
    run: Path,
    data: Path,
    ids: str | None,
    saved: Path | None,
    overwrite: bool,
    progress: bool | None,
    **options: Any,
) -> None:
    """Apply the members of RUN to the new rows in DATA.

    That is a table, an .npy or .npz file, or a folder of images.
    """
    from diverse_tf.data.readers.npz import read_rows
    from diverse_tf.data.readers.table_files import TableFile
    from diverse_tf.data.tables import write_table
    from diverse_tf.steps.progress import progress_bar

    data = data.resolve() if data.is_dir() else data  # so that "." has a name
    saved = table_file_for(data, "scores", saved, overwrite)
    reading = taken_reading(options)
    is_array = data.suffix.lower() in (".npy", ".npz")
    parts: Iterable[Any] = [data]
    if not data.is_dir():
        parts = [read_rows(data) if is_array else TableFile(data, reading)]
    result = loaded_run(run, **options)
    scored = result._scored(parts, ids)
    counts = Counter[str]()

    def counted() -> Iterator[Any]:
        """Pass on each scored part, and add its totals to `counts` while the file is written."""
        with progress_bar("Scoring", None, progress, unit="rows") as advance:
            for table in scored:
                counts.update(rows=len(table))
                if "flip_probability" in table:
                    counts.update(expected_flips=table["flip_probability"].sum())
                elif "disagreement" in table:
                    counts.update(contested=int((table["disagreement"] > 0).sum()))
                advance(len(table))
                yield table

    write_table(saved, counted())
    emit(counts)
    rows, contested = counts["rows"], counts["contested"]
    if "expected_flips" in counts:
        flips = counts["expected_flips"]
        say(
            f"Retraining will change about {flips:,.0f} of {rows:,} decisions ({flips / rows:.1%})."
        )
    elif "contested" in counts:
        say(f"At least {contested:,} of {rows:,} rows ({contested / rows:.1%}) are contested.")
    else:
        say(f"Each of the {rows:,} rows has its lowest and highest prediction.")
    say(f"Saved as {saved}.")


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", "saved", type=PATH, metavar="FILE", help="[default: RUN/report.html]")
@click.option("--rows/--no-rows", default=True, help="Without, it shows no case and can be shared.")
def report(run: Path, saved: Path | None, rows: bool) -> None:
    """Write the report of RUN again."""
    from diverse_tf.runs.folder import REPORT

    saved = saved or run / REPORT
    if saved.suffix.lower() not in (".html", ".htm"):
        raise DiverseError(f"--out must name an .html file, not {saved}.")
    audit_in(run).report(saved, rows=rows)
    click.echo(f"Open {saved}.")


def table_file_for(data: Path, kind: str, saved: Path | None, overwrite: bool) -> Path:
    """Return the .csv file to write: `saved`, or else DATA-KIND.csv beside the data.

    Refuse the data file itself, and an existing file unless `overwrite` is set.
    """
    saved = saved or data.with_name(f"{Path(data.name.removesuffix('.gz')).stem}-{kind}.csv")
    if saved.resolve() == data.resolve() or saved.suffix.lower() != ".csv":
        raise DiverseError(f"--out must name a .csv file other than the data, not {saved}.")
    if saved.exists() and not overwrite:
        raise DiverseError(f"{saved} exists. Choose another name, or pass --overwrite.")
    return saved


def _save_model(model: Any, path: Path, has_suffix: bool) -> Path:
    """Save a model and return its path, which gets its library's suffix unless it `has_suffix`."""
    from diverse_tf.data.files.atomic import writing
    from diverse_tf.models.registry import adapter_for

    files = adapter_for(model).files
    suffix = files.suffix_of(model)
    # These libraries have one format. An estimator's adapter checks the suffix itself.
    if has_suffix and suffix in (".keras", ".safetensors") and suffix != path.suffix:
        raise DiverseError(f"--out must name a {suffix} file, not {path}.")
    if not has_suffix:
        path = path.with_suffix(suffix)
    with writing(path) as partial:
        files.save(model, partial)
    return path


def loaded_run(
    run: Path,
    custom_objects: Sequence[Path],
    unsafe: bool,
    models: Sequence[str],
    preprocess: str | None = None,
) -> "Audit":
    """Load a run's audit, with the models and the Python files that `run_options` name."""
    quieten_tensorflow()
    if any(run.glob("*.keras")):
        start_keras()
    objects = defined_in(custom_objects)
    preprocessor = named_in(preprocess)
    named_models = [named_in(reference, "--model") for reference in models]
    model = named_models if len(named_models) > 1 else next(iter(named_models), None)
    return audit_in(
        run, custom_objects=objects, safe_mode=not unsafe, model=model, preprocess=preprocessor
    )
