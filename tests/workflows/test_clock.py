import json
import time

import numpy as np
import pandas as pd
import pytest

from diverse_tf.data.readers import table_files
from diverse_tf.runs import folder
from tests.cli.test_commands import diverse


@pytest.mark.usefixtures("undrawn")
def test_a_commands_seconds_run_from_reading_to_its_last_file(tmp_path, monkeypatch):
    now = [0.0]

    def taking(seconds, function):
        def slowed(*args, **kwargs):
            now[0] += seconds
            return function(*args, **kwargs)

        return slowed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(table_files, "_format", taking(100, table_files._format))
    monkeypatch.setattr(folder, "_write_set", taking(7, folder._write_set))
    scores = np.random.default_rng(0).random((50, 2))
    pd.DataFrame(scores, columns=["a", "b"]).to_csv("scores.csv", index=False)
    assert diverse("compare", "scores.csv", "--out", "run").exit_code == 0
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["seconds"] == 107
