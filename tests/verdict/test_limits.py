"""A default limit is met, failed or undecided, and only a review that meets them all passes."""

import copy
import json
import re

import keras
import numpy as np
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import diverse_tf as dv
from tests import torch_zoo
from tests.cli.test_commands import diverse
from tests.verdict.made import COLUMNS, applicants, linear, lines, page_of, review, splits, statuses

OF_RETRAINING = ["expected_churn", "withdrawn", "worst_group.expected_churn"]
RATIO = "ratio.selection_rate"


def trained_module(train, val=None, seed=0):
    torch.manual_seed(seed)
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    x = torch.tensor(train[COLUMNS].to_numpy("float32"))
    return torch_zoo.fitted(module, x, torch.tensor((train["y"] == "yes").to_numpy(int)), steps=80)


def trained_network(train):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((3,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1, "sigmoid")]
    network = keras.Sequential(layers)
    network.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    network.fit(train[COLUMNS].to_numpy(), (train["y"] == "yes").to_numpy(), 250, 10, verbose=0)
    return network


@pytest.mark.parametrize("library", ["lightgbm", "keras", "torch"])
def test_a_sound_model_passes(library, tmp_path):
    tables, options = splits(), {"groups": "sex", "features": COLUMNS}
    if library == "lightgbm":
        model = LGBMClassifier(n_estimators=60, num_leaves=4, verbose=-1, n_jobs=1)
        model.fit(tables[0][COLUMNS], tables[0]["y"])
    elif library == "keras":
        model = trained_network(tables[0])
    else:
        model, options["refit"] = trained_module(tables[0]), trained_module
    result = review(tables, model, **options)
    assert statuses(result) == dict.fromkeys([*OF_RETRAINING, "discrepancy", RATIO], "met")
    assert result.summary["limits"]["passed"] and result.check()
    assert "Sign this review" in page_of(result, tmp_path)


def test_a_skipped_forecast_leaves_its_limits_undecided_everywhere(tmp_path):
    tables = splits()
    options = {"groups": "sex", "features": COLUMNS, "out": tmp_path}
    result = review(tables, trained_module(tables[0]), **options)
    assert statuses(result) == dict.fromkeys(OF_RETRAINING, "undecided") | dict.fromkeys(
        ["discrepancy", RATIO], "met"
    )
    assert all("--refit" in lines(result)[name]["to_decide"] for name in OF_RETRAINING)
    done = diverse("check", tmp_path, "--json")
    checks = json.loads(done.stdout)["checks"][1:]
    assert done.exit_code == 1 and not result.summary["limits"]["passed"]
    assert [check["status"] for check in checks] == [*statuses(result).values()]
    for name in ("report.html", "summary.md", "summary.json"):
        text = (tmp_path / name).read_text("utf-8")
        assert "3 of the 5 are undecided" in text and "--refit" in text
        assert "Sign this review" not in text


def test_another_training_says_nothing_of_the_models_own():
    def shrunk(train, val, seed):
        return linear(train.sample(frac=0.9, random_state=seed), C=0.01)

    result = review(splits(), refit=shrunk)
    assert result.summary["expected_churn_interval"][1] < 0.05
    assert statuses(result)["expected_churn"] == "undecided"
    assert "did not reproduce" in lines(result)["expected_churn"]["to_decide"]


def test_shortened_runs_decide_nothing_and_the_advised_ones_do():
    tables = splits()
    model, options = trained_network(tables[0]), {"features": COLUMNS, "compile": "graph"}
    line = lines(review(tables, model, **options, retrainings=0.4))["expected_churn"]
    advised = int(re.search(r"retrainings=(\d+)", line["to_decide"])[1])
    assert line["status"] == "undecided"
    assert review(tables, model, **options, retrainings=advised).summary["limits"]["passed"]


def test_few_test_rows_decide_nothing_and_the_advised_number_does():
    result = review(splits(20))
    assert set(statuses(result).values()) == {"undecided"}
    assert result.summary["expected_churn_interval"][1] >= 1 - 0.025 ** (1 / 20)
    advised = re.search(r"about ([\d,]+) test rows", lines(result)["expected_churn"]["to_decide"])
    assert statuses(review(splits(int(advised[1].replace(",", "")))))["expected_churn"] == "met"


def test_a_stated_limit_is_on_the_value_alone_and_fails_where_that_is_missing():
    limits = {"max": {"expected_churn": 0.05, "withdrawn": 0.5}}
    result = review(splits(20), **limits)
    assert set(statuses(result).values()) == {"met"} and result.check()
    result = review(splits(20), **limits, min={RATIO: 0.8})
    assert statuses(result)[RATIO] == "failed" and not result.check()


def test_an_unsteady_model_fails():
    tables = splits(train_rows=300)
    tree = DecisionTreeClassifier(random_state=0).fit(tables[0][COLUMNS], tables[0]["y"])
    result = review(tables, tree)
    line = lines(result)["expected_churn"]
    assert line["status"] == "failed" and line["interval"] == pytest.approx(
        result.summary["expected_churn_interval"]
    )


@pytest.mark.parametrize(("gap", "status"), [(0, "met"), (4, "failed")])
def test_a_small_group_is_named_and_counts_only_where_it_fails_beyond_chance(gap, status, tmp_path):
    result = review(splits(2900, women=0.01, gap=gap), groups="sex", favourable="yes")
    assert result.groups["rows"].min() == 29
    assert statuses(result)[RATIO] == status and result.summary["limits"]["passed"] == (not gap)
    assert "sex: f" in page_of(result, tmp_path) and "sex: f" in repr(result)
    result.save(tmp_path / "run")
    shared = page_of(result, tmp_path, rows=False) + (tmp_path / "run/summary.md").read_text()
    assert not re.search(r"sex: f|(&#39;|')f(&#39;|')", shared)


def test_many_small_groups_that_are_treated_alike_hold_nothing_up():
    tables = splits(4000)
    for seed, table in enumerate(tables):
        place = np.random.default_rng(seed).integers(200, size=len(table))
        table["town"] = np.where(place < 60, place.astype(str), table["sex"])
    assert review(tables, groups="town").summary["limits"]["passed"]


def test_groups_that_are_all_small_or_all_one_decide_nothing():
    tables = [t.assign(town=(np.arange(len(t)) % 90).astype(str), all="x") for t in splits()]
    assert "Merge groups" in lines(review(tables, groups="town"))[RATIO]["to_decide"]
    assert statuses(review(tables, groups="all"))[RATIO] == "undecided"


def test_without_groups_the_first_screen_says_that_fairness_was_not_checked(tmp_path):
    result = review(splits())
    first_screen = page_of(result, tmp_path).partition("<nav")[0]
    assert result.summary["limits"]["passed"]
    printed = " ".join(repr(result).split())
    assert all("Fairness was not checked" in text for text in (first_screen, printed))


def test_the_withdrawn_share_is_that_of_the_exported_runs():
    tables = splits(10_000, shift=-8)
    model = LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1)
    result = review(tables, model.fit(tables[0][COLUMNS], tables[0]["y"]))
    x, forecast = tables[2][COLUMNS], result.steps["forecast"]
    approved = x[model.predict(x) == "yes"]
    lost = np.mean([forecast.export(run).predict(approved) == "no" for run in range(8)])
    assert result.summary["withdrawn"] == forecast.summary["withdrawn"] == pytest.approx(lost)
    assert statuses(result)["expected_churn"] == "met" and statuses(result)["withdrawn"] == "failed"
    assert f"of the {len(approved)} decisions for 'yes' ({lost:.1%})" in result.summary["verdict"]
    assert not forecast.check(max={"withdrawn": 0.15})


@pytest.mark.parametrize("top_k", [20, 0.9])
def test_under_top_k_the_share_of_the_list_leads(top_k):
    result = review(splits(), top_k=top_k)
    forecast, selected = result.steps["forecast"].rashomon_set, result.samples["reference_class"]
    kept = np.mean([run[selected == 1] for run in forecast.member_decisions()])
    assert result.summary["withdrawn"] == pytest.approx(1 - kept)
    assert next(iter(lines(result))) == "withdrawn"
    first = result.summary["verdict"].partition("Retraining with 10% new rows will ")[2]
    assert re.match(rf"replace about \d+ of the {selected.sum():,} selected rows", first)


def test_of_several_classes_the_worst_of_the_rarer_ones_counts():
    tables = [t.assign(y=t["y"].mask(t["c"] + t["b"] / 3 > 2.4, "refer")) for t in splits()]
    model = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    result = review(tables, model.fit(tables[0][COLUMNS], tables[0]["y"]))
    decided, runs = result.samples["reference_class"], result.steps["forecast"].samples
    by_class = runs["disagreement"].groupby(decided).mean().drop(decided.mode())
    assert result.summary["withdrawn"] == pytest.approx(by_class.max())
    assert "'refer'" in lines(result)["withdrawn"]["detail"]


def test_a_model_that_decides_all_alike_gets_no_verdict_but_that(tmp_path):
    tables = splits(shift=-3)
    result = review(tables, linear(tables[0], C=1e-5), groups="sex", out=tmp_path)
    [finding] = [c["message"] for c in result.summary["caveats"] if c["code"] == "constant_model"]
    assert "gives 'no' to all 3,000 test rows" in finding
    assert result.summary["verdict"] == f"This review gives no verdict on the model. {finding}"
    assert set(statuses(result).values()) == {"undecided"} and not result.check()
    assert not result.check(max={"expected_churn": 1})
    first_screen = (tmp_path / "report.html").read_text("utf-8").partition("<nav")[0]
    for text in (first_screen, repr(result), (tmp_path / "summary.md").read_text("utf-8")):
        assert "no verdict" in text and not re.search("Met|will change|Sign this", text)


def test_test_rows_that_are_copies_of_training_rows_get_no_verdict_but_that():
    table = applicants(4000, 0, shift=-6)
    copies = table.query("y == 'yes'").sample(3500, replace=True, random_state=0)
    table = table.loc[np.random.default_rng(0).permutation([*table.index, *copies.index])]
    table = table.reset_index(drop=True)
    result = review([table[:4000], table[4000:5500], table[5500:]])
    assert result.summary["verdict"].startswith("This review gives no verdict")
    assert "test rows are copies of train rows" in result.summary["verdict"]
    assert not result.check() and result.check(allow="shared_rows")


def test_a_forecast_of_an_estimator_can_be_a_baseline_and_a_crash_is_no_failed_gate(
    tmp_path, monkeypatch
):
    train, *others = splits(500)
    model = LogisticRegression().fit(train[COLUMNS], train["y"])
    result = dv.forecast(model, train, *others, target="y", retrainings=4, out=tmp_path)
    assert result.check(max={"expected_churn": 0.01}, baseline=result)
    monkeypatch.setattr(dv.Audit, "check", lambda *_, **__: {}["a fault of ours"])
    assert diverse("check", tmp_path, "--max=ambiguity=1").exit_code == 2


@pytest.mark.parametrize(("gap", "status"), [(0.0, "met"), (0.7, "failed")])
def test_small_groups_are_also_judged_together(gap, status):
    tables = splits(4000, women=0.3, gap=gap)
    for table in tables:
        towns = (np.arange(len(table)) % 150).astype(str)
        table["town"] = np.where(table["sex"] == "f", towns, "home")
    result = review(tables, groups="town", favourable="yes")
    is_approved = linear(tables[0]).predict(tables[2][COLUMNS]) == "yes"
    rates = [is_approved[tables[2]["sex"] == sex].mean() for sex in "fm"]
    line = lines(result)[RATIO]
    assert line["status"] == status and "small groups together" in line["detail"]
    assert line["value"] == pytest.approx(min(rates) / max(rates)) or gap


@pytest.mark.parametrize("spoil", ["inverted", "shuffled", "rounded copies"])
def test_test_rows_that_say_nothing_of_the_model_give_no_verdict(spoil):
    train, val, test = splits()
    spoilt = {
        "inverted": test.assign(y=test["y"].map({"yes": "no", "no": "yes"})),
        "shuffled": test.assign(y=np.random.default_rng(0).permutation(test["y"])),
        "rounded copies": train.iloc[:2000].round(3),
    }
    result = review([train, val, spoilt[spoil]])
    codes = [caveat["code"] for caveat in result.summary["caveats"]]
    assert codes == ["shared_rows" if spoil == "rounded copies" else "near_chance"]
    assert {*statuses(result).values()} == {"undecided"}


def test_fresh_rows_with_fewer_decimals_are_no_copies():
    train, val, test = splits()
    assert review([train, val, test.round(1)]).summary["limits"]["passed"]


def test_a_set_of_copies_of_the_model_does_not_meet_the_limit_on_discrepancy():
    tables = splits(slope=1.0)
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    tree.fit(tables[0][COLUMNS], tables[0]["y"])

    def refit(train, _, seed):
        rows = train.sample(frac=0.5, random_state=seed)
        return (
            DecisionTreeClassifier().fit(rows[COLUMNS], rows["y"]) if seed % 8 else copy.copy(tree)
        )

    result = review(tables, tree, refit=refit)
    assert len(result.rashomon_set) == 1
    assert result.summary["discrepancy"] == 0 and statuses(result)["discrepancy"] == "undecided"


@pytest.mark.parametrize(("gap", "status"), [(0.0, "met"), (1.5, "failed")])
def test_each_of_several_labels_is_held_to_the_ratio(gap, status):
    tables = splits(gap=gap)
    for seed, table in enumerate(tables):
        noise = np.random.default_rng(seed).normal(0, 0.3, len(table))
        table["y"], table["z"] = (table["y"] == "yes") * 1, (table["c"] > noise) * 1
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), keras.layers.Dense(2)])
    model.add(keras.layers.Activation("sigmoid"))
    head = np.array([[3, 0], [1.5, 0], [0, 5], [0, 0]])
    model.set_weights([np.eye(3, 4), np.zeros(4), head, np.full(2, 0.01)])
    model.compile("adam", "binary_crossentropy")
    result = review(tables, model, target=["y", "z"], groups="sex", retrainings=2, epochs=1)
    assert statuses(result)[RATIO] == status


def test_stated_limits_say_what_they_leave_out():
    result = review(splits(2900, women=0.01, gap=3), groups="sex", max={"discrepancy": 0.1})
    said = " ".join(repr(result).split())
    assert result.summary["limits"]["passed"] and "fairness was not checked" in said
    assert "no default" in said and "under 30 test rows: 1 here" in said
