import json
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.search import Improving
from diverse_tf.models.keras.engine.kernels import Kernels
from diverse_tf.models.keras.knobs import FilmKnobs
from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.verdict import verdict
from tests import loans
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, ROLES, TABLES, small_review
from tests.report.made import changed

pytestmark = pytest.mark.usefixtures("undrawn")

OPTIONS = {
    "groups": "income",
    "bins": {"income": [0]},
    "features": NUMBERS,
    "epsilon": 0.1,
    "guards": None,
}
UNCHANGED = {"rank_features": False, "candidates": 2}


class Interrupt(Exception):
    pass


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (40, 256)})
        yield


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory, few_steps):
    """It is cut off in its last step, and then resumed."""
    folder, calls = tmp_path_factory.mktemp("review"), []

    def steered(search, *args):
        calls.append(next(k for k, figure in GOALS.items() if figure is search.goal.figure))
        if calls[-1] == "equalized_odds" and calls.count(calls[-1]) == 1:
            raise Interrupt
        return run(search, *args)

    run = Improving.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("diverse_tf.workflows.schedule.usable_cores", lambda: 1)  # for the order
        patch.setattr(Improving, "run", steered)
        with pytest.raises(Interrupt):
            small_review(**OPTIONS, out=folder)
        patch.setattr("diverse_tf.search.steering.Steering.steer", None)
        patch.setattr("diverse_tf.models.keras.training.trainer.Trainer.train", None)
        return small_review(**OPTIONS, out=folder), folder, calls


def test_it_resumes_at_the_step_that_was_cut_off(reviewed):
    result, _, calls = reviewed
    # Each goal is steered on the real and on shuffled rows, and the first also for its limit.
    assert calls == ["selection_gap"] * 3 + ["equalized_odds"] * 3
    assert result.summary["review"]["steps"] == ["forecast", "stability", *calls[2:4]]
    assert [*result.summary["review"]["skipped"]] == ["learning_curve"]  # for so few retrainings


def test_its_parts_are_what_the_other_verbs_give(reviewed):
    result, given = reviewed[0], TABLES | ROLES | OPTIONS | {"compile": "graph"}
    own = {"method": "aimed", "sites": "trainable", "candidates": 6, "rank_features": False}
    searched = dv.audit(loans.compiled_lender(), **given, **own)
    del given["guards"]
    forecast = dv.forecast(loans.compiled_lender(), **given, retrainings=4)
    runs = forecast.rashomon_set.predictions[forecast.candidates["within_epsilon"]]
    members = np.concatenate([searched.rashomon_set.predictions, runs])
    np.testing.assert_array_equal(result.rashomon_set.predictions, members)
    flips = members.argmax(axis=2) != searched.samples["reference_class"].to_numpy()
    assert len(runs) and result.summary["ambiguity"] == flips.any(axis=0).mean()
    assert result.summary["discrepancy"] == flips.mean(axis=1).max()
    np.testing.assert_allclose(result.samples["disagreement"], flips.mean(axis=0))
    assert result.summary["expected_churn"] == forecast.summary["expected_churn"] > 0
    chances = forecast.samples["flip_probability"]
    assert result.samples["flip_probability"].equals(chances)
    assert result.groups["expected_churn"].equals(forecast.groups["expected_churn"])
    assert result.check(max={"expected_churn": 0.5, "worst_group.expected_churn": 0.5})
    explained = result.explain(row=chances.idxmax()).data
    assert explained["flip_probability"] == chances.max() and explained["flip"]


def test_it_opens_and_is_saved_again_with_its_steps(reviewed, tmp_path):
    result, folder, _ = reviewed
    dv.load(shutil.copytree(folder, tmp_path / "moved")).save(tmp_path / "copy")
    shutil.rmtree(tmp_path / "moved")
    stored = dv.load(tmp_path / "copy")
    assert repr(stored) == repr(result) and stored.steps.keys() == result.steps.keys()
    pages = ((own / "report.html").read_text("utf-8") for own in (tmp_path / "copy", folder))
    assert len({page.partition("Method</h2>")[0] for page in pages}) == 1
    pd.testing.assert_frame_equal(
        stored.steps["equalized_odds"].table, result.steps["equalized_odds"].table
    )
    chances = stored.steps["forecast"].score(TABLES["test"])["flip_probability"]
    np.testing.assert_allclose(chances, result.samples["flip_probability"], atol=1e-3)
    better = stored.steps["selection_gap"]
    selected = pd.Series(np.ravel(better.model(loans.arrays("test")[0]) > 0.5))
    gap = np.ptp(selected.groupby(TABLES["test"]["income"].to_numpy() >= 0).mean().to_numpy())
    line = better.table.query("split == 'test' and figure == 'selection_gap'").iloc[0]
    assert line["after"] == pytest.approx(gap) and gap < line["before"]


def test_its_retrainings_score_and_export_as_its_other_members_do(reviewed, monkeypatch):
    monkeypatch.setattr("diverse_tf.models.model_set._BATCH_FLOATS", 1500)  # unequal runs of rows
    stored, (x, _) = dv.load(reviewed[1]), loans.arrays("test")
    found, last = stored.rashomon_set, stored.summary["members"] - 1
    assert stored.candidates["is_retraining"].tolist() == [False] * 6 + [True] * 4
    np.testing.assert_allclose(stored.export(last)(x), found.predictions[last, :, 1:], atol=1e-5)
    assert stored.score(TABLES["test"])["disagreement"].equals(stored.samples["disagreement"])
    on_val = stored.on_validation()
    losses = [on_val.task.mean_loss(on_val.labels, own) for own in on_val.predictions]
    np.testing.assert_allclose(losses, found.candidates["val_loss"][found.members], atol=1e-5)


def test_its_folder_does_not_go_stale(reviewed, tmp_path):
    folder = shutil.copytree(reviewed[1], tmp_path / "run")
    deleted = ["samples.csv", "selection_gap/record.html", "selection_gap/table.csv"]
    for name in deleted:
        (folder / name).unlink()
    small_review(**OPTIONS, out=folder)
    for name in deleted:
        assert (folder / name).read_bytes()[:999] == (reviewed[1] / name).read_bytes()[:999]
    assert not [*folder.glob("forecast/*.csv"), *folder.glob("forecast/*.html")]
    loans.compiled_lender().save(folder / "selection_gap/improved.keras")
    with pytest.raises(dv.DiverseError, match="not the file that is on record"):
        _ = dv.load(folder).steps["selection_gap"].model
    with pytest.raises(dv.DiverseError, match="differs in 'train_groups'"):
        small_review(**OPTIONS, train_groups=np.ones(400), out=folder)
    recompiled = keras.saving.load_model(folder / "selection_gap/improved.keras")
    recompiled.compile(keras.optimizers.Adam(0.5), "binary_crossentropy")
    with pytest.raises(dv.DiverseError, match="'recipe'"):
        small_review(recompiled, **OPTIONS, out=folder)
    (folder / "summary.json").unlink()
    (folder / "selection_gap/record.json").write_text("{")
    with pytest.raises(dv.DiverseError, match=r"record\.json is missing or damaged"):
        small_review(**OPTIONS, out=folder)
    assert not (folder / "summary.json").exists()


def test_a_page_without_rows_has_no_id_value_or_small_group(reviewed, tmp_path):
    done = diverse("report", reviewed[1], "--no-rows", "--out", tmp_path / "shared.html")
    full, shared = (
        p.read_text("utf-8") for p in (reviewed[1] / "report.html", tmp_path / "shared.html")
    )
    private = [f'"{own}"' for own in TABLES["test"]["id"]] + [f'"{TABLES["test"]["debt"].iloc[0]}"']
    assert done.exit_code == 0 and all(text in full for text in private)
    assert not any(text in shared for text in private) and "<script" not in shared
    assert reviewed[0].summary["verdict"].rpartition(". ")[2] in shared and "Other models" in shared


def test_the_page_has_each_step_and_advises_one_model(reviewed):
    result, folder, _ = reviewed
    page = (folder / "report.html").read_text("utf-8")
    order = ["For whom", "Which cases", "Other models", "Which inputs matter", "Method"]
    assert sorted(order, key=lambda title: page.index(f">{title}</h2>")) == order
    assert "Rashomon" not in page.partition("Method</h2>")[0]
    assert result.provenance["date"][:10] in page and "selection_gap/improved.keras" in page
    file = result.summary["review"]["recommended"]["file"]
    assert [file in piece.step for piece in advice(result._run)].count(True) == 1
    assert (folder / file).exists()
    assert "limits. Retraining on the same rows will change" in result.summary["verdict"]
    assumed = changed(result, caveats=[{"code": "assumed_recipe", "message": "It is a guess."}])
    assert "gives no verdict" in verdict(assumed)  # as a stored run may have it


def test_page_summary_and_check_agree_on_the_limits(reviewed):
    result, folder, _ = reviewed
    limits, done = result.summary["limits"], diverse("check", folder, "--json")
    checks = json.loads(done.stdout)["checks"][1:]
    assert limits["are_defaults"] and not limits["passed"] and done.exit_code == 1
    assert [(k["value"], k["passed"]) for k in checks] == [
        (k["value"], k["passed"]) for k in limits["lines"]
    ]
    failed = sum(check["status"] == "failed" for check in checks)
    outcome = f"The model fails {failed} of its 5 standard limits"
    for name in ("report.html", "summary.md", "summary.json"):
        assert outcome in (folder / name).read_text("utf-8")
    assert "differ too much between groups" in (folder / "summary.md").read_text("utf-8")
    settings = result.provenance["settings"] | {"max": {"expected_churn": 0.9}}
    stated = replace(result._run, provenance=result.provenance | {"settings": settings})
    assert verdict(stated).startswith("Release this model, if it needs no check of fairness.")
    assert "The model meets its limit." in verdict(stated)
    with pytest.raises(dv.DiverseError, match="Did you mean 'expected_churn'"):
        small_review(max={"expected_chrun": 0.1})


def test_a_limit_that_chance_may_have_failed_asks_for_more_rows(reviewed):
    run = reviewed[0]._run
    settings = run.provenance["settings"] | {"min": {"ratio.selection_rate": 0.999}}
    for p_value, step in ((0.3, "Measure the groups on more"), (np.nan, "Whoever is responsible")):
        own = replace(run, provenance=run.provenance | {"settings": settings}, steps={})
        vars(own)["gaps"] = run.gaps.assign(p_value=p_value)
        assert verdict(own).startswith("Hold this model") and advice(own)[0].step.startswith(step)


def test_the_page_has_the_leading_reasons_that_explain_gives(reviewed, opened):
    result = dv.load(reviewed[1])
    stored = result._run.reasons
    assert len(stored["rows"]) == 400
    page = opened(reviewed[1] / "report.html")
    for row in stored["rows"][[0, 200, 399]]:
        page.fill("#find", TABLES["test"]["id"].iloc[row])
        shown = re.findall(r"(\w+) (raises|lowers) it by (0\.\d+)", page.inner_text(".inside"))
        effects = {k: float(size) * (1 if way == "raises" else -1) for k, way, size in shown}
        reasons = result.explain(case=TABLES["test"].iloc[row]).data["reasons"]
        expected = {own["feature"]: own["effect"] for own in reasons if own["is_leading"]}
        assert effects == pytest.approx(expected, rel=0.05)
        assert [*effects] == sorted(expected, key=lambda name: -abs(expected[name]))


def test_the_steps_trace_nothing_of_the_searched_network_again(monkeypatch):
    made, init = [], Kernels.__init__

    def remembered(kernels, network):
        init(kernels, network)
        made.extend([kernels] if network.sites else [])

    monkeypatch.setattr(Kernels, "__init__", remembered)
    monkeypatch.setattr("diverse_tf.steps.reasons.leading_reasons", lambda *_: {})
    monkeypatch.setattr("diverse_tf.steps.gap_reasons._split_gaps", lambda *_: {})
    # The effect of a group that the model reads would be measured on other rows.
    options = OPTIONS | UNCHANGED | {"groups": "sex", "bins": None}
    result = small_review(**options, goals="selection_gap")
    assert "selection_gap" in result.steps
    assert [kernels.traces for kernels in made] == [1]


def test_a_step_that_cannot_run_is_skipped_with_its_reason(lender):
    frozen = keras.models.clone_model(lender)
    frozen.set_weights(lender.get_weights())
    frozen.trainable = False
    once = (batch for batch in [loans.arrays("train")])
    splits = once, loans.arrays("val"), loans.arrays("test")
    result = dv.review(frozen, *splits, groups=TABLES["test"]["sex"].to_numpy(), **UNCHANGED)
    skipped = result.summary["review"]["skipped"]
    assert "not compiled" in skipped["forecast"] and "train_groups" in skipped["improve"]
    assert len(skipped) == 2 and result.summary["expected_churn"] is None and not result.steps
    assert result.summary["method"] == "aimed" and result.summary["guards"]
    assert all(reason in " ".join(repr(result).split()) for reason in skipped.values())


def test_its_steps_see_a_reshuffled_data_set_in_one_order():
    class Reshuffled(keras.utils.PyDataset):
        num_batches, rng = 1, np.random.default_rng(0)

        def __getitem__(self, _):
            rows = self.rng.permutation(400)
            return tuple(own[rows] for own in loans.arrays("test"))

    splits = loans.arrays("train"), loans.arrays("val"), Reshuffled()
    result = dv.review(
        loans.compiled_lender(), *splits, retrainings=4, compile="graph", **UNCHANGED
    )
    assert result.samples["label"].equals(result.steps["forecast"].samples["label"])
    assert result.summary["members"] > 2 and result.summary["discrepancy"] < 0.1


def test_a_model_without_a_gradient_gets_rays(lender, network):
    stopped = keras.layers.Lambda(keras.ops.stop_gradient)(lender.layers[1](lender.input))
    model = keras.Model(lender.input, lender.layers[2](stopped))
    assert FilmKnobs(network).has_gradients()
    assert not FilmKnobs(dv.modulate(model)._network).has_gradients()
    summary = small_review(model, groups=None, features=NUMBERS, **UNCHANGED).summary
    assert summary["method"] == "rays" and summary["members"] == 2
    assert summary["review"]["skipped"].keys() == {"aimed", "forecast", "improve"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"epochs": 0}, "epochs must be"),
        ({"retrainings": "many"}, "retrainings must be"),
        ({"goals": "selection"}, "Did you mean 'selection_gap'"),
        ({"target": "aproved"}, "aproved"),
        ({}, "already holds 'forecast'"),
    ],
)
def test_bad_input_is_an_error_before_anything_is_written(fault, message, tmp_path):
    (tmp_path / "forecast").mkdir()
    (tmp_path / "forecast/notes.txt").touch()
    with pytest.raises(dv.DiverseError, match=message):
        small_review(**fault, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["forecast"]


def test_the_command_needs_only_the_data_and_survives_an_unknown_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = loans.matrix_model()

    def own_loss(y, p):
        return keras.ops.abs(y - p)

    model.compile("adam", own_loss)
    model.save("my model.keras")
    pd.concat(t.assign(part=k) for k, t in TABLES.items())[[*NUMBERS, "approved", "part"]].to_csv(
        "d.csv", index=False
    )
    flags = ["--split=part", "--target=approved", "--candidates=2", "--no-rank-features", "--json"]
    done = diverse("review", "my model.keras", "d.csv", *flags)
    assert (
        "without its optimizer" in " ".join(done.stderr.split())
        and json.loads(done.stdout)["verdict"]
    )
    assert "“my model.keras”" in Path("my model-review/report.html").read_text("utf-8")


def test_it_says_what_it_expects_and_sizes_itself_to_the_minutes(monkeypatch, capsys):
    monkeypatch.setattr("diverse_tf.workflows.study.run_plan", lambda plan, *_: plan)
    monkeypatch.setattr(dv.Audit, "_of", lambda plan, *_: plan)
    monkeypatch.setattr("diverse_tf.models.keras.engine.plan._VALUES_A_SECOND", 1e6)
    made = [small_review(candidates=None, retrainings=None, minutes=m) for m in (0.1, 1, 1, 3)]
    least, usual, again, long = (plan.announcement.planned for plan in made)
    assert usual == again and (least["candidates"], least["retrainings"]) == (32, 4)
    for size in ("candidates", "retrainings"):
        assert least[size] < usual[size] < long[size]
    assert 50 < usual["seconds"] <= 60 and 160 < long["seconds"] <= 180
    assert made[3].provenance()["settings"]["candidates"] == long["candidates"]
    assert small_review(minutes=3).announcement.planned["candidates"] == 6
    made[0].begin(None, False, time.perf_counter())
    assert not capsys.readouterr().err
    monkeypatch.setattr("diverse_tf.workflows.announcement._slowness", lambda: 1.0)
    made[0].begin(None, None, time.perf_counter())
    said = capsys.readouterr().err
    assert "32 candidates and 4 retrainings. Expect about" in said and "would save time" in said
