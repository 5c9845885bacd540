import json

import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.search import register
from tests import naive, toy
from tests.digits import VAL, small_audit

NUDGES = {"method": "nudges", "candidates": 12}


def test_a_search_from_outside_is_admitted_saved_reloaded_and_reported(mlp, tmp_path):
    result = small_audit(mlp, **NUDGES, size=0.15, out=tmp_path)
    assert 0 < result.summary["members"] < 12
    stored = dv.load(tmp_path)
    assert stored.provenance["settings"]["size"] == 0.15
    pd.testing.assert_frame_equal(stored.candidates, result.candidates)
    loss = naive.loss(np.asarray(stored.export(0)(VAL[0]), float), VAL[1])
    assert stored.candidates.query("member")["val_loss"].iloc[0] == pytest.approx(loss, abs=1e-5)
    assert "nudges, 12 candidates" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("undrawn")
def test_it_resumes_without_knowing_of_checkpoints(mlp, tmp_path, monkeypatch):
    run = toy.Nudges.run

    def interrupted(*args):
        yield next(run(*args))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(toy.Nudges, "run", interrupted)
        small_audit(mlp, **NUDGES, out=tmp_path)
    resumed = small_audit(mlp, **NUDGES, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.candidates, small_audit(mlp, **NUDGES).candidates)


@pytest.mark.usefixtures("undrawn")
def test_a_setting_that_a_run_lacks_counts_as_its_default(mlp, tmp_path):
    first = small_audit(mlp, **NUDGES, out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_bytes())
    del record["settings"]["size"], record["settings"]["precision"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert small_audit(mlp, **NUDGES, out=tmp_path).summary == first.summary
    with pytest.raises(dv.DiverseError, match="differs in 'size'"):
        small_audit(mlp, **NUDGES, size=0.2, out=tmp_path)


def test_a_taken_name_and_an_unknown_setting_are_refused(mlp):
    with pytest.raises(dv.DiverseError, match="named 'rays' already"):
        register("rays", toy.Nudges)
    with pytest.raises(dv.DiverseError, match="Unknown option 'size'"):
        small_audit(mlp, size=0.2)
    with pytest.raises(dv.DiverseError, match="Did you mean 'epsilon'"):
        small_audit(mlp, epsilom=0.2)
