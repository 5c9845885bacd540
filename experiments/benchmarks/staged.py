"""One `diverse` command in a process of its own, with its time by stage and its peak memory."""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from experiments.benchmarks.memory import peak_gigabytes

WITH_PANDAS = "score-with-pandas"

# A moment goes to the first stage that has one of its files on the stack.
STAGES = {
    "imports": ("<frozen importlib",),
    "forecast": ("workflows/forecast.py",),
    "improve": ("workflows/improve.py",),
    "ranking": ("diverse_tf/ranking/",),
    "files": ("results/saving.py",),
    "search": ("search/trial.py",),
    "predicting": ("keras/engine/", "fitted/pool.py"),
    "model": ("diverse_tf/film/", "models/keras/"),
    "reading": ("data/readers/", "data/prepare.py", "data/columns.py", "pandas/io/parsers/"),
    "metrics": ("diverse_tf/sets/", "diverse_tf/analysis/", "diverse_tf/runs/"),
    "writing": ("pandas/io/formats/",),
}
_TICK = 0.05
_RESULT = "stages.json"


def timed(arguments: Sequence[str], folder: Path) -> dict[str, float]:
    """`seconds` run from the start of the process to its end."""
    began = time.perf_counter()
    called = [sys.executable, "-m", "experiments.benchmarks.staged", str(folder), *arguments]
    done = subprocess.run(called, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(f"diverse {' '.join(arguments)} failed:\n{done.stderr}")
    found = json.loads((folder / _RESULT).read_text())
    return {"seconds": seconds, **found, "other": seconds - sum(found[name] for name in STAGES)}


def _watch(watched: int, seconds: dict[str, float]) -> None:
    """Looking at the stack needs no clock in the package."""
    last = time.perf_counter()
    while True:
        stack = traceback.walk_stack(sys._current_frames()[watched])
        files = " ".join(frame.f_code.co_filename for frame, _ in stack).replace("\\", "/")
        time.sleep(_TICK)
        passed = -last + (last := time.perf_counter())
        if stage := next((k for k, own in STAGES.items() if any(f in files for f in own)), None):
            seconds[stage] += passed


def _score_with_pandas(run: str, table: str) -> None:
    import pandas as pd

    import diverse_tf as dv

    dv.load(run).score(pd.read_csv(table)).to_csv("scores.csv", index=False)


def main(folder: str, *arguments: str) -> None:
    seconds = dict.fromkeys(STAGES, 0.0)
    threading.Thread(target=_watch, args=(threading.get_ident(), seconds), daemon=True).start()
    from diverse_tf import cli

    os.chdir(folder)
    if arguments[0] == WITH_PANDAS:
        _score_with_pandas(*arguments[1:])
    elif status := cli.main(arguments, standalone_mode=False):
        sys.exit(status)
    Path(_RESULT).write_text(json.dumps({"gigabytes": peak_gigabytes(), **seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
