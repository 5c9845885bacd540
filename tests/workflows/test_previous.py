"""A review with a previous model, and a comparison of two versions with training rows."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier

import diverse_tf as dv
from diverse_tf.analysis.versions import Version
from diverse_tf.cli import main
from diverse_tf.report.words.replacement import update_sentences
from diverse_tf.runs.update import measured_update, reference_version
from tests import loans
from tests.loans import NUMBERS, ROLES, TABLES

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

TRAIN, TEST = TABLES["train"], TABLES["test"]
QUICK = {"retrainings": 8, "candidates": 4, "goals": [], "rank_features": False}


def fitted(columns=NUMBERS, rows=TRAIN, target="approved", kind=LogisticRegression):
    return kind().fit(rows[columns], rows[target])


NEW = fitted()
OLDER = fitted(rows=TRAIN[:330])
LACKING = fitted(["debt", "years"])


def review(previous, model=NEW, **options):
    options = TABLES | ROLES | QUICK | {"learning_curve": False} | options
    return dv.review(model, **options, previous=previous)


def decided(model, rows=TEST):
    return model.predict(rows[model.feature_names_in_])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("update") / "run"
    return review(LACKING, out=folder, favourable="yes"), folder


def test_an_ordinary_retraining_is_not_beyond_retraining():
    result = review(OLDER)
    update = result.summary["update"]
    assert update["changed"] == np.mean(decided(OLDER) != decided(NEW)) > 0
    assert update["expected_from_retraining"] == pytest.approx(result.summary["expected_churn"])
    assert update["beyond_retraining"] is False and update["unjustified"] is False
    assert "within ordinary retraining" in " ".join(update_sentences(result._run))
    assert result.check(max={"update.beyond_retraining": 0})


def test_a_model_without_a_leading_column_is_beyond_it(stored):
    result, _ = stored
    update = result.summary["update"]
    assert update["beyond_retraining"] and update["groups_beyond"] and update["better"]
    assert not result.check(max={"update.beyond_retraining": 0})
    assert result.check(max={"update.unjustified": 0}, min={"update.auc.change": 0})
    chances = LACKING.predict_proba(TEST[["debt", "years"]])[:, 1]
    assert update["auc"]["old"] == pytest.approx(roc_auc_score(TEST["approved"], chances))
    rows = TEST.assign(had=decided(LACKING) == "yes", has=decided(NEW) == "yes")
    by_sex = result.update.query("grouping == 'sex'")
    kept = rows[rows["had"]].groupby("sex")["has"].mean()
    np.testing.assert_allclose(by_sex["lost_share"], 1 - kept)
    np.testing.assert_allclose(by_sex["new_rate"], rows.groupby("sex")["has"].mean())
    assert update["harmed_group"]["group"] == "F"
    rates = rows.groupby(["sex", "region"])[["had", "has"]].mean()
    ratio = update["impact_ratio"]
    np.testing.assert_allclose([ratio["old"], ratio["new"]], rates.min() / rates.max())
    out = result.swaps.query("swap == 'out'")
    losers = rows[rows["had"] & ~rows["has"]]
    assert dict(zip(out["id"], out["true_outcome"], strict=True)) == dict(
        zip(losers["id"], losers["approved"], strict=True)
    )
    assert update["swaps"]["out_with_outcome"] == (losers["approved"] == "yes").sum()


def test_too_few_retrainings_leave_a_suspect_change_undecided():
    forecast = dv.forecast(NEW, **TABLES, target="approved", retrainings=4)._run
    runs = forecast.rashomon_set
    closeness = np.argsort(np.argsort(abs(runs.reference[:, 1] - 0.5)))

    def turning(count):
        """Return the model's predictions, with its closest decisions turned."""
        return np.where((closeness < count)[:, None], runs.reference[:, ::-1], runs.reference)

    refits = np.array([turning(count) for count in (2, 4, 20, 30)])
    forecast = replace(forecast, rashomon_set=replace(runs, predictions=refits))
    for count, is_beyond in ((20, False), (300, True), (120, None)):
        old = Version(turning(count).argmax(axis=1), None)
        update = measured_update(forecast, {"old": old, "new": reference_version(runs)}, forecast)
        assert update.facts["beyond_retraining"] is is_beyond
    assert "--retrainings 16" in update.facts["why_unjudged"]
    run = replace(forecast, summary=forecast.summary | {"update": update.facts})
    assert "too few to be sure" in " ".join(update_sentences(run))


def test_a_large_change_for_the_worse_fails_the_default_limits():
    result = review(NEW, LACKING)
    statuses = {line["figure"]: line["status"] for line in result.summary["limits"]["lines"]}
    assert result.summary["update"]["worse"] and statuses["update.unjustified"] == "failed"


def test_the_folder_keeps_the_update_and_belongs_to_its_previous_model(stored):
    result, folder = stored
    for again in (dv.load(folder), review(LACKING, out=folder, favourable="yes")):
        assert again.summary["update"] == result.summary["update"]
        pd.testing.assert_frame_equal(again.update, result.update, check_dtype=False)
        pd.testing.assert_frame_equal(again.swaps, result.swaps)
    assert len(pd.read_csv(folder / "swaps.csv")) == len(result.swaps)
    for other in (OLDER, None):
        with pytest.raises(dv.DiverseError, match="differs in 'previous'"):
            review(other, out=folder, favourable="yes")


def test_without_a_previous_model_there_is_no_update():
    result = review(None)
    assert result.summary["update"] is None and result.swaps.empty and result.update.empty
    assert "--previous" in str(check := result.check(max={"update.changed": 1})) and not check
    with pytest.raises(dv.DiverseError, match="beyond_retraining"):
        result.check(max={"update.beyond_retrainin": 0})


def test_predictions_or_a_column_can_stand_for_the_previous_model():
    chances = OLDER.predict_proba(TEST[NUMBERS])[:, 1]
    changed = np.mean(decided(OLDER) != decided(NEW))
    assert review(chances).summary["update"]["changed"] == changed
    update = review("then", test=TEST.assign(then=decided(OLDER))).summary["update"]
    assert update["changed"] == changed and update["auc"] is None and update["accuracy"]


def test_each_model_decides_by_its_own_rule_unless_the_user_sets_one():
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=0.7)
    strict.fit(TRAIN[NUMBERS], TRAIN["approved"])
    update = review(NEW, strict).summary["update"]
    assert update["lost"] == np.sum(decided(NEW) != decided(strict)) > 0 == update["gained"]
    assert update["swaps_at_equal_rate"]["out"] == 0
    assert review(strict, threshold=0.6).summary["update"]["changed"] == 0


@pytest.mark.parametrize(
    ("previous", "options", "message"),
    [
        (3, {}, "previous must be a fitted model"),
        ({"val": [0.5]}, {}, "previous must be a fitted model"),
        ("missing", {}, "missing"),
        (np.full(5, 0.5), {}, "5 values for the 400 rows"),
        (LogisticRegression(), {}, "cannot predict"),
        (fitted(target="sex"), {}, "previous model has the classes 'F', 'M', and the new one"),
        (LinearRegression().fit(TRAIN[NUMBERS], 99 + TRAIN["debt"]), {}, "is a regressor"),
        (fitted(["job2"], TRAIN.assign(job2=TRAIN["debt"])), {}, "job2"),
        (decided(OLDER), {"top_k": 0.1}, "only decisions"),
    ],
)
def test_an_unusable_previous_model_is_refused_before_any_work(
    previous, options, message, tmp_path
):
    with pytest.raises(dv.DiverseError, match=message):
        review(previous, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_useless_previous_model_does_not_undo_the_review():
    result = review(fitted(kind=DummyClassifier))
    assert "previous_model" in loans.codes(result) and "near_chance" not in loans.codes(result)
    assert result.summary["update"]["better"]


def test_one_table_and_later_rows():
    update = review(LACKING, val=None, test=None).summary["update"]
    assert update["changed"] == np.mean(decided(LACKING, TRAIN) != decided(NEW, TRAIN))
    # Rows that the model was fitted to cannot show that it is better.
    assert update["beyond_retraining"] and update["auc"] is None and update["unjustified"] is None
    update = review(LACKING, val=None, retrainings=4).summary["update"]
    assert update["changed"] == np.mean(decided(LACKING) != decided(NEW)) and update["better"]


def test_top_k_swaps_as_many_in_as_out():
    result = review(LACKING, top_k=40, favourable="selected")
    old, new = (
        set(np.argsort(-model.decision_function(TEST[model.feature_names_in_]))[:40])
        for model in (LACKING, NEW)
    )
    assert set(result.swaps.query("swap == 'in'")["row"]) == new - old
    assert result.summary["update"]["lost"] == len(old - new)
    assert result.summary["update"]["beyond_retraining"]


def test_several_classes(tmp_path):
    tables = {
        name: rows.assign(
            band=pd.cut(rows["income"] - rows["debt"] / 2, [-9, -1, 0, 9], labels=[*"abc"]).astype(
                str
            )
        )
        for name, rows in TABLES.items()
    }
    old, new = (fitted(columns, tables["train"], "band") for columns in (["income"], NUMBERS))
    for favourable in (None, "c"):
        result = review(old, new, **tables, target="band", favourable=favourable)
        result.report(tmp_path / "report.html")
        assert result.summary["update"]["changed"] == np.mean(decided(old) != decided(new))
    assert result.summary["update"]["lost"] == np.sum((decided(old) == "c") & (decided(new) != "c"))


def test_a_regression_gets_a_direction_and_is_signed_under_the_new_name(tmp_path):
    tables = {
        name: rows.assign(amount=rows["income"] * 3 - rows["debt"] + np.sin(9 * rows["years"]))
        for name, rows in TABLES.items()
    }
    old, new = (
        fitted(columns, tables["train"], "amount", LinearRegression)
        for columns in (["income"], NUMBERS)
    )
    shifts = decided(new) - decided(old)
    reviewed = review(old, new, **tables, target="amount")
    compared = dv.compare({"v1": old, "v2": new}, **tables, target="amount", retrainings=8)
    for result in (reviewed, compared):
        update = result.summary["update"]
        assert update["shift"] == pytest.approx(shifts.mean(), abs=1e-5)
        assert update["changed"] == pytest.approx(np.abs(shifts).mean(), abs=1e-5)
        assert update["rises"] == np.mean(shifts > 0)
        assert update["beyond_retraining"] and update["better"]
        assert result.swaps["row"][0] == np.abs(shifts).argmax()
        result.report(tmp_path / "report.html")
    assert "of “v2” (SHA-256" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_network_is_set_beside_retrainings_with_new_rows():
    network = loans.compiled_lender()
    update = loans.small_review(network, previous=LACKING, goals=[]).summary["update"]
    assert update["retraining"]["new_rows"] == 0.1 and update["beyond_retraining"]
    of_a_network = review(network).summary["update"]
    chances = np.ravel(network(TEST[NUMBERS].to_numpy()))
    assert of_a_network["changed"] == np.mean((chances > 0.5) != (decided(NEW) == "yes"))


def test_a_model_that_cannot_be_retrained_is_never_called_ordinary():
    uncompiled = loans.matrix_model()
    compared = dv.compare({"old": OLDER, "new": NEW}, TEST, **ROLES)
    for result in (compared, review(OLDER, uncompiled, retrainings=None)):
        update = result.summary["update"]
        assert update["beyond_retraining"] is None and update["why_unjudged"]
        assert update["changed"] and not result.check(max={"update.beyond_retraining": 0})


def test_a_comparison_retrains_on_its_training_rows_as_a_review_does(stored, tmp_path):
    models = {"old": LACKING, "new": NEW}
    options = {**ROLES, "retrainings": 8, "favourable": "yes", "rank_features": False}
    one_table = pd.concat([rows.assign(part=name) for name, rows in TABLES.items()])
    for result in (
        dv.compare(models, **TABLES, **options, out=tmp_path),
        dv.compare(models, **TABLES, **options, out=tmp_path),
        dv.compare(models, one_table, split="part", **options),
    ):
        pd.testing.assert_frame_equal(result.update, stored[0].update, check_dtype=False)
    without_val = dv.compare(models, TEST, train=TRAIN, **options)
    pd.testing.assert_frame_equal(without_val.update, stored[0].update, check_dtype=False)
    with pytest.raises(dv.DiverseError, match="differs in 'retrainings'"):
        dv.compare(models, **TABLES, **options, new_rows=0.2, out=tmp_path)
    with pytest.raises(dv.DiverseError, match="only the second of two"):
        dv.compare(models | {"third": OLDER}, **TABLES, **options)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops.io.dump(NEW, "new.skops")
    skops.io.dump(LACKING, "old.skops")
    for name, rows in TABLES.items():
        rows.to_csv(f"{name}.csv", index=False)
    data = "--train train.csv --val val.csv --test test.csv --target approved --retrainings 8"
    for command in ("review new.skops --previous old.skops", "compare old.skops new.skops"):
        out = command.split()[0]
        ran = CliRunner().invoke(main, f"{command} {data} --out {out}")
        assert ran.exit_code == 0, ran.output
        summary = json.loads((tmp_path / out / "summary.json").read_text())
        assert summary["update"]["changed"] == np.mean(decided(LACKING) != decided(NEW))
    assert "more than ordinary retraining explains" in " ".join(ran.output.split())
    assert CliRunner().invoke(main, "check review --max update.beyond_retraining=0").exit_code == 1
    assert CliRunner().invoke(main, "check review --max update.unjustified=0").exit_code == 0


def test_a_previous_model_that_numbers_its_classes_in_reverse_gets_advice_that_works():
    named = {
        name: rows.assign(approved=np.where(decided(NEW, rows) == NEW.classes_[1], "a", "b"))
        for name, rows in TABLES.items()
    }
    new = fitted(rows=named["train"])
    old = LogisticRegression().fit(TRAIN[NUMBERS], 1 * (named["train"]["approved"] == "a"))
    with pytest.raises(dv.DiverseError, match="Put its decisions in a column"):
        review(old, new, **named)
    named = {
        name: rows.assign(old=np.where(decided(old, rows), "a", "b"))
        for name, rows in named.items()
    }
    assert review("old", new, **named).summary["update"]["changed"] == 0
