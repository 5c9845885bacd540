"""Whole commands on a Keras network, at two sizes, from the start of the process to its end."""

import tempfile
from pathlib import Path

import click
import pandas as pd

from experiments.benchmarks import command
from experiments.benchmarks.memory import in_own_process
from experiments.benchmarks.timing import save_times, timed

_ROLES = "--split part --target y --id id --out out"
_WIDE = f"audit wide.keras wide.csv {_ROLES}"
_SCALED = {
    "audit": f"audit a.keras {{}}.csv {_ROLES} --candidates 160",
    "review": f"review a.keras {{}}.csv {_ROLES} --group sex --epochs 5 --batch-size 64",
    "compare": f"compare a.keras b.keras {{}}.csv {_ROLES} --group sex",
    "score": "score audited new_{}.csv --out scores.csv --overwrite",
}
_CASES = {
    **{name: line.format("usual") for name, line in _SCALED.items()},
    **{f"{name}_tenfold": line.format("tenfold") for name, line in _SCALED.items()},
    "wide": _WIDE,
    "wide_exhaustive": f"{_WIDE} --exhaustive-ranking",
}
_LEADERS = 10


@command(__doc__)
def main() -> None:
    lines = []
    leaders = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_own_process(_write_inputs, folder)
        for name, arguments in _CASES.items():
            measured = timed(["-m", "diverse_tf", *arguments.split()], folder)
            lines.append({"case": name, **measured})
            if name.startswith("wide"):
                features = pd.read_csv(folder / "out/features.csv")["feature"]
                leaders.append(set(features[:_LEADERS]))
    save_times("commands", pd.DataFrame(lines))
    shared = set.intersection(*leaders)
    click.echo(f"The two rankings share {len(shared)} of their top {_LEADERS} features.")


def _write_inputs(folder: Path) -> None:
    # This imports TensorFlow, whose memory would count toward each later child's peak.
    from experiments.benchmarks import command_inputs

    command_inputs.write(folder)


if __name__ == "__main__":
    main()
