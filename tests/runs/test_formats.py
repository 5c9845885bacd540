"""Runs as each format saved them. The folders here are never written again."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.readers.table_files import read_table
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.files.loading import load_model
from diverse_tf.runs.migrations import FORMAT
from tests import loans, torch_zoo
from tests.models import ordinary
from tests.released import numbers
from tests.runs.test_folder import contents

HERE = Path(__file__).parent
TABLES = {name: table[:120].drop(columns="region") for name, table in loans.TABLES.items()}
SEARCHES = ["format_1/diverse", "format_1/rays", "format_2/rays"]
REVIEWS = ["format_2/review", "format_3/review", "format_4/review"]
COMPARISONS = ["format_2/keras", "format_2/predictions", "format_3/thresholds"]


def test_there_is_a_saved_run_of_each_format():
    saved = {
        json.loads((HERE / name / "run.json").read_bytes())["format"] for name in SEARCHES + REVIEWS
    }
    assert saved == set(range(1, FORMAT + 1))


@pytest.mark.parametrize("name", [*SEARCHES, *COMPARISONS, *REVIEWS])
@pytest.mark.usefixtures("undrawn")
def test_its_summary_and_tables_are_those_that_it_wrote(name, loans, tmp_path):
    dv.load(HERE / name).save(tmp_path)
    for stored in (dv.load(HERE / name), dv.load(tmp_path)):
        assert (
            json.loads((HERE / name / "summary.json").read_bytes()).items()
            <= stored.summary.items()
        )
        assert stored.summary.keys() == loans.summary.keys()
        assert stored.summary["ranking_measured"] == (1 if len(stored.features) else None)
        assert not stored.features["importance_error"].any()
        measured = stored.rashomon_set.metrics()
        assert measured == pytest.approx({key: stored.summary[key] for key in measured}, abs=1e-4)
        for path in (HERE / name).glob("*.csv"):
            written = pd.read_csv(path)
            again = pd.read_csv(io.StringIO(getattr(stored, path.stem).to_csv(index=False)))
            if path.stem == "gaps":  # format 1 offered members that were not fairer, or not as good
                again = written[["grouping", "measure"]].merge(again)
                written.loc[again["member"].isna(), written.filter(like="member").columns] = np.nan
            if "expected_churn_high" in written:  # before format 4 it could be too low on few rows
                least = 1 - 0.025 ** (1 / written["rows"])
                written["expected_churn_high"] = written["expected_churn_high"].clip(least)
            pd.testing.assert_frame_equal(
                again[written.columns], written, atol=1e-4, check_dtype=False
            )


@pytest.mark.parametrize("name", [*SEARCHES, "format_2/keras", *REVIEWS[1:]])
def test_its_members_run(name, tmp_path):
    stored, new = dv.load(HERE / name), TABLES["test"]
    expected = stored.rashomon_set.probabilities[1, :, 1:]
    np.testing.assert_allclose(stored.export(1)(new[loans.NUMBERS].values), expected, atol=1e-5)
    assert stored.score(new)["disagreement"].equals(stored.samples["disagreement"])
    if name in SEARCHES:
        assert stored.flip([0]).table["row"].tolist() == [0]
        stored.report(tmp_path / "report.html")
        assert "film_1" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", REVIEWS)
def test_a_review_opens_with_its_steps(name):
    forecast, better = (stored := dv.load(HERE / name)).steps.values()
    chances = forecast.score(TABLES["test"])["flip_probability"]
    np.testing.assert_allclose(chances, stored.samples["flip_probability"], atol=1e-3)
    ranges = ["score_low", "score_high", "score_change"]
    np.testing.assert_allclose(
        forecast.score(TABLES["test"])[ranges], stored.samples[ranges], atol=1e-4
    )
    selected = np.mean(np.asarray(better.model(TABLES["test"][loans.NUMBERS].values)) > 0.5)
    rate = selected if stored.summary["favourable"] is None else 1 - selected
    assert rate == pytest.approx(better.groups["selection_rate_after"][0])
    is_rarer = (
        stored.samples["reference_class"] == stored.samples["decision"].eq("no").mean().round()
    )
    assert stored.summary["withdrawn"] == pytest.approx(
        forecast.samples["disagreement"][is_rarer].mean()
    )


@pytest.mark.usefixtures("undrawn")
def test_a_pass_that_format_3_gave_without_a_forecast_is_taken_back_and_kept_on_record(tmp_path):
    folder = HERE / "format_3/passed"
    saved = json.loads((folder / "summary.json").read_bytes())
    with pytest.warns(dv.DiverseWarning, match="does not pass by this version's rules"):
        stored = dv.load(folder)
    limits = stored.summary["limits"]
    assert saved["limits"]["passed"] and not limits["passed"] and not stored.check()
    assert limits["as_saved"] == saved.pop("limits") | {"verdict": saved.pop("verdict")}
    assert saved.items() <= stored.summary.items()
    stored.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Hold this model for now" in page and '"reason 0"' not in page and stored._run.reasons


def test_a_review_of_a_pytorch_module_goes_into_a_fresh_one():
    folder, x = HERE / "format_3/pytorch", torch_zoo.tensors("test")[0][:120]
    stored = dv.load(folder, model=torch_zoo.mlp())
    assert stored.summary == stored.summary | json.loads((folder / "summary.json").read_bytes())
    found = stored.rashomon_set
    assert len(found.retrainings)
    for member, expected in enumerate(found.probabilities[..., 1]):
        np.testing.assert_allclose(torch_zoo.chances(stored.export(member), x), expected, atol=1e-5)
    assert stored.score(TABLES["test"])["disagreement"].equals(stored.samples["disagreement"])
    steadier = stored.steps["stability"]
    selected = np.mean(torch_zoo.chances(steadier.model, x) > 0.5)
    assert selected == pytest.approx(steadier.groups["selection_rate_after"][0])


def test_a_raced_ranking_opens_with_what_it_measured():
    stored = dv.load(folder := HERE / "format_2/raced")
    assert stored.summary == stored.summary | json.loads((folder / "summary.json").read_bytes())
    assert stored.summary["ranking_measured"] < 0.5
    assert stored.features["importance_error"].any()
    written = pd.read_csv(folder / "features.csv")
    pd.testing.assert_frame_equal(
        stored.features[written.columns], written, atol=1e-4, check_dtype=False
    )


def test_format_1_says_that_its_caveats_were_not_kept():
    summary = dv.load(HERE / "format_1/rays").summary
    assert [caveat["code"] for caveat in summary["caveats"]] == ["unrecorded"]
    assert summary["pairwise_disagreement"] > 0


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("name", SEARCHES)
def test_repeating_its_call_returns_it_untouched(name, tmp_path):
    folder = shutil.copytree(HERE / name, tmp_path / "run")
    model, before = load_model(folder / "reference.keras"), contents(folder)
    options = {"groups": "sex", "candidates": 5, "method": Path(name).name, "out": folder}
    assert loans.loan_audit(model, **TABLES, **options).summary == dv.load(folder).summary
    assert before.items() <= contents(folder).items()


def unfinished(method, tmp_path):
    folder = shutil.copytree(HERE / f"format_1/unfinished_{method}", tmp_path / "run")
    return folder, dict(np.load(folder / "checkpoint.npz"))


@pytest.mark.parametrize("method", ["diverse", "rays"])
@pytest.mark.usefixtures("undrawn")
def test_an_interrupted_format_1_run_resumes_to_the_released_figures(method, tmp_path):
    folder, done = unfinished(method, tmp_path)
    numbers.check(method, out=folder)
    stored = dv.load(folder)
    assert stored.candidates["val_loss"].tolist()[: len(done["val_loss"])] == [*done["val_loss"]]
    assert stored.summary["search_seconds"] > done["seconds"]
    assert stored.summary["caveats"] == []


def test_a_run_that_other_versions_must_finish_is_left_as_it_was(tmp_path):
    folder, done = unfinished("diverse", tmp_path)
    np.savez(folder / "checkpoint.npz", **done | {"z": -done["z"]})
    before = contents(folder)
    with pytest.raises(dv.DiverseError, match=r"versions in its run\.json"):
        numbers.figures("diverse", out=folder)
    assert before.items() <= contents(folder).items()


def test_a_newer_format_is_refused_before_any_work(result, tmp_path, monkeypatch):
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    monkeypatch.delattr(Engine, "load")
    before = contents(tmp_path)
    for write in (result.save, lambda out: numbers.figures("rays", out=out)):
        with pytest.raises(dv.DiverseError, match="Upgrade"):
            write(tmp_path)
    assert contents(tmp_path) == before


def test_a_run_of_a_booster_reads_a_file_by_its_columns_types(tmp_path):
    result = dv.load(HERE / "format_4/booster")
    ordinary.TABLES["test"][:100].to_csv(tmp_path / "rows.csv", index=False)
    scored = result.score(read_table(tmp_path / "rows.csv", Reading()))
    np.testing.assert_allclose(scored["score"], result.rashomon_set.reference[:, 1], atol=1e-6)
    assert result.explain(row=3).data["score"] == pytest.approx(scored["score"][3])


def test_a_review_that_has_lost_a_step_says_what_to_do(tmp_path):
    folder = shutil.copytree(HERE / "format_4/review", tmp_path / "run")
    shutil.rmtree(folder / "forecast")
    with pytest.raises(dv.DiverseError, match=r"lost its folder forecast\. Restore"):
        dv.load(folder)


@pytest.mark.parametrize("name", REVIEWS)
def test_a_review_lists_the_models_that_it_tried(name):
    stored = dv.load(HERE / name)
    searches = [step for step in stored.steps.values() if isinstance(step, dv.Improvement)]
    assert len(stored.alternatives) == 1 + sum(len(step.trade_off) for step in searches)
    assert (stored.recommended is not None) == any(step.found for step in searches)
