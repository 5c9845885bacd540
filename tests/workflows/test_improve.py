import hashlib
import json
from functools import cache

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import diverse_tf as dv
from diverse_tf.models.keras.engine.evaluation import Engine
from tests import digits, made
from tests.cli.test_commands import diverse

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

COLUMNS, MARKUP = ["a", "b", "proxy"], "<b>=F"
ROLES = {"target": "y", "groups": "sex", "features": COLUMNS, "strengths": 4}


@pytest.fixture(scope="module", autouse=True)
def fewer_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (60, 512)})
        yield


@cache
def world():
    """The model leans on a proxy of the group, which says little about the label."""
    rng = np.random.default_rng(0)
    x, is_f = rng.normal(size=(4500, 3)), rng.random(4500) < 0.5
    x[:, 2] -= 2 * is_f - 1
    rest = x @ [1.5, -1, 0] - 0.5 + rng.logistic(size=4500)
    y, learnt = rest + 0.1 * x[:, 2] > 0, rest + 0.5 * x[:, 2] > 0
    table = pd.DataFrame(x.round(3), columns=COLUMNS).assign(sex=np.where(is_f, MARKUP, "M"))
    table = table.assign(y=np.where(y, "yes", "no"), old=1 * (x @ [1.5, -1.3, 0.3] > 0.5))
    tables = {"train": table[:1500], "val": table[1500:3000], "test": table[3000:]}
    return made.fitted(MLPClassifier, x[:1500], learnt[:1500], (12,), 15, "sigmoid"), tables


def improved(**options):
    model, tables = world()
    return dv.improve(model, **{**tables, **ROLES, "goal": "selection_gap", **options})


def decided(model, table):
    return pd.Series(np.asarray(model(table[COLUMNS].to_numpy()))[:, 0] > 0.5, table.index)


def figure(better, name):
    return better.table.query("split == 'test' and figure == @name").iloc[-1]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return improved(out=(folder := tmp_path_factory.mktemp("improved"))), folder


def test_the_saved_model_gives_the_figures_in_plain_keras(saved):
    (better, folder), (model, tables) = saved, world()
    new = keras.saving.load_model(folder / "improved.keras")
    for split in ("val", "test"):
        rows, lines = tables[split], better.table.query("split == @split").set_index("figure")
        y, sex = rows["y"] == "yes", rows["sex"]
        for when, own in (("before", model), ("after", new)):
            decisions, scores = decided(own, rows), np.asarray(own(rows[COLUMNS].to_numpy()))[:, 0]
            gaps = [np.ptp(decisions[among].groupby(sex).mean()) for among in (y | ~y, y, ~y)]
            expected = dict(zip(("selection_gap", "tpr_gap", "fpr_gap"), gaps, strict=True))
            expected |= {"accuracy": np.mean(decisions == y), "selection_rate": decisions.mean()}
            expected["equalized_odds"] = max(gaps[1:])
            expected["worst_group_error"] = (decisions != y).groupby(sex).mean().max()
            expected["loss"] = -np.log(np.where(y, scores, 1 - scores)).mean()
            assert lines[when].to_dict() == pytest.approx(expected, abs=1e-5)
    before, after = decided(model, rows), decided(new, rows)
    women = better.groups.set_index("group").loc[MARKUP]
    assert women["0_to_1"] == (after > before)[sex == MARKUP].sum() > women["1_to_0"]
    assert women["selection_rate_after"] == pytest.approx(after[sex == MARKUP].mean())


def test_it_halves_the_gap_within_the_rule_and_selects_as_many(saved):
    better, gap = saved[0], figure(saved[0], "selection_gap")
    assert better.found and gap["after"] < gap["before"] / 2 and gap["change_high"] < 0
    assert abs(figure(better, "selection_rate")["change"]) < 0.02
    [chosen] = better.trade_off.query("outcome == 'chosen'").itertuples()
    admitted = better.trade_off[~better.trade_off["outcome"].str.startswith("fails")]
    assert chosen.val_loss_increase <= 0.01 and chosen.val_gain == admitted["val_gain"].max()
    assert "served only to find it" in " ".join(str(better).split())


def test_the_record_names_its_model_keeps_text_as_text_and_is_not_written_over(saved, monkeypatch):
    better, folder = saved
    record, page = json.loads((folder / "record.json").read_bytes()), folder / "record.html"
    digest = hashlib.sha256((folder / "improved.keras").read_bytes()).hexdigest()
    assert record["provenance"]["file_sha256"] == {"improved.keras": digest}
    stored = pd.DataFrame(record["trade_off"]).astype(better.trade_off.dtypes)
    assert stored.equals(better.trade_off)
    for text in (page.read_text(encoding="utf-8"), better._repr_html_()):
        assert "&lt;b&gt;=F" in text and MARKUP not in text
    better.save(folder)
    monkeypatch.delattr(Engine, "load")
    with pytest.raises(dv.DiverseError, match="differs in 'goal'"):
        improved(goal="tpr_gap", out=folder)


def test_neither_the_test_rows_nor_the_form_of_the_data_change_the_model(saved):
    tables = {**world()[1], "test": world()[1]["test"][:200].drop(columns="y")}
    splits = {name: (t[COLUMNS], t.get("y")) for name, t in tables.items()}
    groups = {"groups": tables["test"]["sex"], "val_groups": tables["val"]["sex"].str.lower()}
    groups["train_groups"] = tables["train"]["sex"].to_numpy()
    groups["val_groups"] = groups["val_groups"][::-1]  # matched by its index
    again = improved(**splits, **groups, target=None)
    np.testing.assert_array_equal(again.trade_off["val_gain"], saved[0].trade_off["val_gain"])
    assert "Accuracy goes" not in again._repr_html_()


def test_a_stated_gap_is_reached_beyond_the_rule_and_its_cost_is_said():
    better = improved(at_most=0.07, epsilon=0.0, strengths=6)
    [chosen] = better.trade_off.query("outcome == 'chosen'").itertuples()
    reaching = better.trade_off.query("val_selection_gap <= 0.07")
    assert chosen.val_loss_increase == reaching["val_loss_increase"].min()
    said = better.summary["message"]
    assert ("beyond epsilon" in said) == (chosen.val_loss_increase > 0) and "reaches 7.0%" in said


def test_check_gates_the_folder_and_the_ratio_of_selection_rates(saved):
    rates = decided(saved[0].model, test := world()[1]["test"]).groupby(test["sex"]).mean()
    ratio = rates.min() / rates.max()
    for limit, code in ((ratio - 0.005, 0), (ratio + 0.005, 1)):
        done = diverse("check", str(saved[1]), f"--min=ratio.selection_rate={limit}")
        assert done.exit_code == code and f"It is {ratio:.4g}" in done.stdout
    assert not saved[0].check(max={"stability": 0.5})  # which it did not measure


def test_groups_that_mean_nothing_give_none_found(tmp_path):
    rng = np.random.default_rng(1)
    tables = {k: t.assign(sex=rng.permutation(t["sex"])) for k, t in world()[1].items()}
    better = improved(**tables, out=tmp_path)
    assert better.model is None and str(better).startswith("None found")
    assert len(better.trade_off) == 4 and "after" not in better.table
    assert not (tmp_path / "improved.keras").exists()
    assert "none was found" in (tmp_path / "record.html").read_text(encoding="utf-8")


def test_the_command_lowers_churn_against_a_column_with_rows_held_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, tables = world()
    model.save("model.keras")
    pd.concat([tables["train"], tables["val"]] * 2).drop(columns="sex").to_csv("a.csv", index=False)
    tables["test"].drop(columns="sex").to_csv("b.csv", index=False)
    flags = "--goal=churn --previous=old --target=y --strengths=4 --out=o --json --guards=none"
    done = diverse("improve", "model.keras", "--train=a.csv", "--test=b.csv", *flags.split())
    record = json.loads(done.stdout)
    [churn] = [x for x in record["table"] if (x["figure"], x["split"]) == ("churn", "test")]
    assert churn["before"] == np.mean(decided(model, tables["test"]) != tables["test"]["old"])
    assert churn["after"] < 0.6 * churn["before"] and record["columns"] == COLUMNS


class MeasuredError(Exception):
    pass


def test_a_previous_model_and_its_predictions_in_any_form_are_the_same(monkeypatch):
    def stop(goal):
        raise MeasuredError([cases.previous.tolist() for cases in goal.cases.values()])

    monkeypatch.setattr("diverse_tf.improving.goal_rows.Goal.on_train", stop)
    tables = world()[1]
    old = LogisticRegression().fit(tables["train"][["b", "a"]], tables["train"]["y"])
    words = {name: old.predict(t[["b", "a"]]) for name, t in tables.items()}
    scores = {name: old.predict_proba(t[["b", "a"]]) for name, t in tables.items()}
    of_yes = {k: pd.Series(p[:, 1], tables[k].index) for k, p in scores.items()}
    for previous, classes in [(own, None) for own in (old, words, scores, of_yes)] + [
        (own, ["yes", "no"]) for own in (old, words)
    ]:
        with pytest.raises(MeasuredError) as stopped:
            improved(goal="churn", previous=previous, classes=classes)
        second = "no" if classes else "yes"
        assert stopped.value.args[0] == [(own == second).tolist() for own in words.values()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"goal": "equalized_odds", "threshold": 0.3}, {"goal": "tpr_gap", "top_k": 0.2}]
)
def test_other_goals_and_rules(options):
    gap = figure(improved(**options), options["goal"])
    assert gap["after"] < 0.7 * gap["before"]


@pytest.mark.slow
def test_many_classes_and_a_quantity(mlp):
    splits = {"train": digits.TRAIN, "val": digits.VAL, "test": digits.TEST}
    tilted = {k: np.asarray(mlp(x)) * np.linspace(1, 20, 10) for k, (x, _) in splits.items()}
    previous = {name: scores.argmax(axis=1) for name, scores in tilted.items()}
    better = dv.improve(mlp, **splits, goal="churn", previous=previous, strengths=3)
    assert better.trade_off["test_churn"].min() < 0.7 * figure(better, "churn")["before"]
    assert "churn against the previous model" in better._repr_html_()
    model, *parts = made.friedman()
    names = ("train_groups", "val_groups", "groups")
    groups = {name: x[:, 2] + x[:, 4] > 0 for name, (x, _) in zip(names, parts, strict=True)}
    options = {"goal": "selection_gap", "threshold": 15, "epsilon": 0.5, "guards": None}
    gap = figure(dv.improve(model, *parts, **groups, **options), "selection_gap")
    assert gap["after"] < gap["before"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "tpr-gap"}, "Did you mean 'tpr_gap'"),
        ({"groups": None}, "needs groups"),
        ({"goal": "churn"}, "--previous"),
        ({"goal": "churn", "previous": [0, 1]}, "a dict with its predictions"),
        ({"goal": "churn", "previous": "olde"}, "olde"),
        ({"previous": dict.fromkeys(("train", "val", "test"), (0, 1))}, "2 values for the 1,500"),
        ({"train": lambda t: t.drop(columns="sex")}, "groups of the train rows"),
        ({"out": f"{__file__}/fairer"}, "Cannot write to"),
        ({"train_groups": ["M", "F"]}, "2 values for the 1,500 rows of train"),
        ({"val": lambda t: t[:80], "goal": "tpr_gap"}, "30 rows or more of class 1"),
        ({"test": lambda t: t.drop(columns="y"), "goal": "fpr_gap"}, "labels of the test rows"),
    ],
)
def test_what_cannot_be_measured_is_refused_before_any_work(options, message, monkeypatch):
    monkeypatch.delattr(Engine, "load")
    options = {k: own(world()[1][k]) if callable(own) else own for k, own in options.items()}
    with pytest.raises(dv.DiverseError, match=message):
        improved(**options)
