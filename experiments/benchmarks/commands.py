"""Whole commands, from the start of the process to its end, by stage and with their peak memory."""

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command, command_inputs
from experiments.benchmarks.staged import WITH_PANDAS, timed
from experiments.networks.experiment import hardware

_ROLES = "--split part --target y --id id --out out"
_WIDE = f"audit wide.keras wide.csv {_ROLES}"
_IMAGES = "audit cnn.keras images.npz --candidates 160 --out out"
_GROUPS = ",".join(command_inputs.GROUP_COLUMNS)
_SCALED = {
    "audit": f"audit a.keras {{}}.csv {_ROLES} --candidates 160",
    "review": f"review a.keras {{}}.csv {_ROLES} --group sex --epochs 5 --batch-size 64",
    "compare": f"compare a.keras b.keras {{}}.csv {_ROLES} --group sex",
    "score": "score audited new_{}.csv --out scores.csv --overwrite",
}
CASES = {
    "wide": _WIDE,
    "wide_unranked": f"{_WIDE} --no-rank-features",
    "wide_exhaustive": f"{_WIDE} --exhaustive-ranking",
    "patches": f"{_IMAGES} --patch-size 4",
    "patches_exhaustive": f"{_IMAGES} --patch-size 4 --exhaustive-ranking",
    **{name: line.format("usual") for name, line in _SCALED.items()},
    **{f"{name}_tenfold": line.format("tenfold") for name, line in _SCALED.items()},
    "groups": f"{_SCALED['audit'].format('grouped')} --group {_GROUPS}",
    "pandas_tenfold": f"{WITH_PANDAS} audited new_tenfold.csv",
}
# What is set against what, and the most that the ratio should be.
RATIOS = {
    "With the ranking of 100 features, against without": ("wide", "wide_unranked", 2),
    "score, against the pandas route": ("score_tenfold", "pandas_tenfold", 1.3),
    "With eight group columns, against without": ("groups", "audit", 1.5),
    **{f"{name}, at ten times the rows": (f"{name}_tenfold", name, 11) for name in _SCALED},
}
_PATCHES_TO_SEARCH = 5
_LEADERS = 10


@command(__doc__)
@click.argument("cases", nargs=-1, type=click.Choice([*CASES]))
@click.option("--repeats", default=3, show_default=True, help="An exhaustive ranking runs once.")
@click.option("--keep", type=click.Path(path_type=Path), help="A folder for the models and data.")
def main(cases: Collection[str], repeats: int, keep: Path | None) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        command_inputs.write(folder)
        # Taking turns exposes all to the same changes in the machine's load.
        for turn in range(repeats):
            for name in (k for k in cases or CASES if not (turn and k.endswith("exhaustive"))):
                lines.append({"case": name, **_measured(name, folder)})
                click.echo(f"{name}: {lines[-1]['seconds']:.1f} s")
    table = pd.DataFrame(lines)
    medians = table.groupby("case", sort=False).median(numeric_only=True)
    click.echo(medians.round(1).to_string())
    click.echo((ratios := _ratios(medians, table)).round(2).to_string(index=False))
    if not cases:
        saved = {"stages": medians.round(2).reset_index(), "ratios": ratios}
        for name, own in saved.items():
            path = results.folder("commands") / f"{name}.csv"
            results.write_table(path, own.assign(repeats=repeats, hardware=hardware()))


def _measured(name: str, folder: Path) -> dict[str, Any]:
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    line: dict[str, Any] = timed(CASES[name].split(), folder)
    if out.exists():
        result, files = dv.load(out), [path for path in out.rglob("*") if path.is_file()]
        line["megabytes_written"] = sum(path.stat().st_size for path in files) / 1e6
        line |= {key: result.summary[key] for key in ("members", "search_seconds")}
        line["leaders"] = set(result.features["feature"][:_LEADERS])
    return line


def _ratios(medians: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    seconds, leaders = medians["seconds"], table.groupby("case").first().get("leaders", {})
    lines = [
        (title, seconds[one] / seconds[other], f"at most {most}")
        for title, (one, other, most) in RATIOS.items()
        if one in seconds and other in seconds
    ]
    if "patches" in seconds:
        ratio = medians["ranking"]["patches"] / medians["search_seconds"]["patches"]
        lines.append(("The patches, against the search", ratio, f"at most {_PATCHES_TO_SEARCH}"))
    for name in ("wide", "patches"):
        if name in seconds and f"{name}_exhaustive" in seconds:
            shared = len(leaders[name] & leaders[f"{name}_exhaustive"])
            lines.append((f"{name}: of the exhaustive top ten, it has", shared, "at least 9"))
    return pd.DataFrame(lines, columns=["figure", "measured", "target"])


if __name__ == "__main__":
    main()
