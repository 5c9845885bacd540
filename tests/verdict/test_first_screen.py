"""The first screen says whether to release the model, why, and what to do next, in plain words."""

import html
import re

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import diverse_tf as dv
from diverse_tf.report.brief import for_a_terminal
from diverse_tf.report.words.first_screen import first_screen
from diverse_tf.report.words.rule import amount
from diverse_tf.runs.default_limits import CHURN, SHARE_OF_SPREAD
from diverse_tf.runs.uneven import clearly_uneven_pairs, column_shares
from tests.verdict.made import COLUMNS, applicants, linear, lines, page_of, review, splits, statuses

OUR_WORDS = r"(?i)\b(epsilon|ε|guards?|loss|seeds?|churn|ambiguity|discrepancy|the 1 \w+s)\b"


def text_of(markup):
    bare = re.sub(r"<(style|script).*?</\1>|<[^>]+>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(bare).split())


def passages(result):
    return {passage.label: passage.text for passage in first_screen(result._run).passages}


def quantities(scale=1.0, **options):
    return [
        table.assign(y=scale * (table["a"] + table["b"] / 2 + (table["y"] == "yes")))
        for table in splits(**options)
    ]


def boosted(tables, kind=LGBMClassifier, **options):
    model = kind(n_estimators=30, verbose=-1, n_jobs=1, **options)
    return model.fit(tables[0][COLUMNS], tables[0]["y"])


def unequal(**options):
    return review(splits(gap=1), groups="sex", favourable="yes", **options)


def unsteady(**options):
    tables = splits(train_rows=500, slope=1.5)
    return review(tables, boosted(tables, min_child_samples=2), goals="stability", **options)


def of_a_quantity(**options):
    tables = quantities(train_rows=500)
    return review(tables, boosted(tables, LGBMRegressor), groups="sex", **options)


def of_three_classes(**options):
    tables = [t.assign(y=t["y"].mask(t["c"] > 1, "refer")) for t in splits(gap=1)]
    return review(tables, groups="sex", favourable="yes", **options)


def of_one_table(**options):
    table = applicants(1500, 0, gap=1)
    return review([table], linear(table), groups="sex", favourable="no", **options)


def updated(is_broken=True, **options):
    """The model in use is sound. A broken update has lost its second column."""
    tables = splits()
    old = linear(tables[0])
    train = tables[0].assign(b=0.0) if is_broken else tables[0][100:]
    return review([train, *tables[1:]], linear(train), previous=old, favourable="yes", **options)


KINDS = {
    "sound": lambda **options: review(splits(), groups="sex", **options),
    "few rows": lambda **options: review(splits(60), **options),
    "unequal": lambda **options: unequal(goals="selection_gap", **options),
    "unsteady": unsteady,
    "top k": lambda **options: review(splits(gap=1), groups="sex", top_k=100, **options),
    "threshold": lambda **options: review(splits(), threshold=0.2, rank_features=True, **options),
    "quantity": of_a_quantity,
    "three classes": of_three_classes,
    "one table": of_one_table,
    "update": updated,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_opens_with_the_answer_in_the_readers_words(kind, tmp_path, opened):
    result = KINDS[kind](out=tmp_path)
    screen = first_screen(result._run)
    markup = (tmp_path / "report.html").read_text("utf-8")
    above_method = text_of(markup.partition('<h2 id="method">')[0])
    assert not re.findall(OUR_WORDS, above_method)

    opening = {"release": "Release", "hold": "Hold", "replace": "Do not release this model. A"}
    assert screen.decision.startswith(opening[result.summary["review"]["action"]])
    assert screen.decision.startswith("Release") == bool(result.check())
    assert (screen.decision == "Release this model.") == (kind == "sound")
    assert result.summary["verdict"].startswith(screen.decision)
    assert {"Why", "Next"} <= passages(result).keys()
    printed = " ".join(for_a_terminal(dv.load(tmp_path)._run).split())
    for said in (screen.decision, screen.outcome, *(passage.text for passage in screen.passages)):
        assert said in above_method and said in printed
    assert "--" not in " ".join(passages(result).values())
    box = opened(tmp_path / "report.html").locator("#decision").bounding_box()
    assert box["y"] + box["height"] < 800


def test_a_failed_ratio_names_two_groups_their_true_rates_and_the_column_between_them(tmp_path):
    tables = splits(gap=1)
    test = tables[2]
    unequal(out=tmp_path)
    result = dv.load(tmp_path)
    is_approved = linear(tables[0]).predict(test[COLUMNS]) == "yes"
    women, men = (is_approved[test["sex"] == sex].mean() for sex in "fm")
    true_women, true_men = ((test["y"][test["sex"] == sex] == "yes").mean() for sex in "fm")
    why = passages(result)["Why"]
    assert f"'f' gets 'yes' at {women / men:.2f} times the rate of 'm' ({women:.1%} against" in why
    assert f"is 'yes' for {true_women:.1%} of the first group and {true_men:.1%} of the" in why
    assert "Most of the model's gap comes from its input 'a' (" in why
    assert result.summary["review"]["action"] == "hold"
    first_screen_text = text_of(page_of(result, tmp_path).partition("<nav")[0])
    assert first_screen_text.count("'f' gets 'yes'") == 1


@pytest.mark.parametrize("make", [unequal, of_one_table])
def test_only_the_column_in_which_the_groups_differ_accounts_for_their_gap(make):
    run = make()._run
    [disparity] = clearly_uneven_pairs(run)
    assert column_shares(run, disparity) == {"a": pytest.approx(1, abs=0.1)}


def test_the_shares_of_a_sum_of_columns_are_its_weights_times_the_groups_differences():
    tables = splits(gap=1)
    for table in tables:
        table["b"] -= 1.5 * (table["sex"] == "f")
        table["y"] = 2 * table["a"] + table["b"] + np.cos(9 * table["c"])
    model = LinearRegression().fit(tables[0][COLUMNS], tables[0]["y"])
    run = review(tables, model, groups="sex", threshold=0, favourable="above")._run
    means = tables[2].groupby("sex")[COLUMNS].mean()
    parts = model.coef_ * (means.loc["m"] - means.loc["f"])
    shares = column_shares(run, clearly_uneven_pairs(run)[0])
    assert shares == pytest.approx((parts / parts.sum()).drop("c").to_dict(), abs=0.06)


def test_a_gap_that_only_the_model_makes_is_not_blamed_on_the_data():
    tables = splits()
    for table in tables:
        table["c"] = 1.0 * (table["sex"] == "f")
    model = linear(tables[0])
    model.coef_[0, 2] = -2
    result = review(tables, model, groups="sex", favourable="yes")
    why = passages(result)["Why"]
    assert re.search("do not account for the model's gap|alone would be within the limit", why)
    assert "its input 'c'" in why


def test_an_unsteady_model_is_replaced_by_a_file_that_is_there(tmp_path):
    result = unsteady(out=tmp_path, max={"expected_churn": 0.06})
    file = result.summary["review"]["recommended"]["file"]
    assert result.summary["review"]["action"] == "replace" and (tmp_path / file).exists()
    assert f"A replacement is proposed, in the file {file}." in result.summary["verdict"]
    assert f"run this review on the file {file}" in passages(result)["Next"]
    beyond_reach = unsteady(max={"expected_churn": 0.06}, min={"reference_accuracy.test": 0.99})
    assert beyond_reach.summary["review"]["action"] == "hold"


def test_one_step_asks_for_the_rows_that_every_undecided_limit_needs():
    result = review(splits(60))
    advised = [
        int(re.search(r"about ([\d,]+) test rows", line["to_decide"])[1].replace(",", ""))
        for line in lines(result).values()
        if "test rows" in (line["to_decide"] or "")
    ]
    said = " ".join(passages(result).values())
    assert len(advised) > 1 and re.findall(r"with about ([\d,]+) cases", said) == [
        f"{max(advised):,}"
    ]


def test_a_figure_that_no_amount_of_data_would_settle_is_left_to_the_owner(monkeypatch):
    monkeypatch.setattr("diverse_tf.runs.judging._MAX_GROWTH", 1)
    step = passages(review(splits(60)))["Next"]
    assert step.startswith("Whoever is responsible") and "cases" not in step


def test_a_stated_limit_without_its_figure_is_no_finding_on_the_model():
    said = passages(review(splits(300), min={"ratio.selection_rate": 0.8}))
    assert "was not measured" in said["Why"] and "too much" not in said["Why"]
    assert said["Next"].startswith("Ask the model's builder to supply what is missing")


def test_a_stated_limit_on_a_gap_names_its_two_groups_and_their_rates():
    result = unequal(max={"gap.true_positive_rate": 0.0})
    women, men = result.groups["true_positive_rate"]
    assert all(f"({rate:.1%})" in passages(result)["Why"] for rate in (women, men))


def test_a_list_has_its_cut_off_and_those_who_are_on_it_by_luck():
    tables = splits()
    model = linear(tables[0])
    result = dv.audit(model, *tables, target="y", top_k=100, candidates=8, rank_features=False)
    own = model.predict_proba(tables[2][COLUMNS])[:, 1]
    lists = np.array([*result.rashomon_set.member_decisions()]) == 1
    is_on = own >= np.sort(own)[-100]
    said = passages(result)["The list"]
    assert f"a chance of {np.sort(own)[-100]:.1%}" in said
    assert f"{(is_on & ~lists.all(axis=0)).sum()} of the 100 are on it by luck" in said
    assert f"{(~is_on & lists.any(axis=0)).sum()} others could get in" in said


def test_an_update_is_held_only_if_it_changes_more_than_retraining_for_no_gain():
    broken, ordinary = updated(), updated(is_broken=False)
    why = passages(broken)["Why"]
    assert f"changes {broken.summary['update']['changed_rows']} of 3,000 decisions" in why
    assert "more than ordinary retraining explains" in why and "clearly less accurate" in why
    assert passages(broken)["Next"].startswith("Stay with the old model")
    assert ordinary.summary["review"]["action"] == "release"
    assert "within ordinary retraining" in passages(ordinary)["Update"]
    assert "within ordinary retraining" in ordinary.summary["verdict"]


def test_a_threshold_is_stated_as_a_rule_above_the_answer(tmp_path):
    markup = page_of(review(splits(300), threshold=0.2), tmp_path)
    opening = text_of(markup.partition('id="decision"')[0])
    assert "It decides 'yes' once it puts the chance of that above 20%." in opening


def test_a_quantity_gets_a_verdict_that_does_not_depend_on_its_units():
    results = []
    for scale in (1, 1e5):
        tables = quantities(scale)
        results.append(review(tables, LinearRegression().fit(tables[0][COLUMNS], tables[0]["y"])))
    small, large = (lines(result)["expected_change"] for result in results)
    assert statuses(results[0]) == statuses(results[1]) and results[1].check()
    assert large["limit"] == pytest.approx(1e5 * small["limit"])
    assert (
        f"changes the predicted 'y' by {amount(large['value'])} on" in passages(results[1])["Why"]
    )
    tables = quantities(train_rows=200)
    tree = DecisionTreeRegressor(random_state=0).fit(tables[0][COLUMNS], tables[0]["y"])
    assert statuses(review(tables, tree))["expected_change"] == "failed"


def test_the_limit_on_a_quantity_matches_that_on_the_decisions_at_its_median():
    rng = np.random.default_rng(0)
    predictions, moves = rng.normal(size=(2, 10**5))
    moves *= SHARE_OF_SPREAD * np.abs(predictions).mean() / np.abs(moves).mean()
    crossing = np.mean((predictions > 0) != (predictions + moves > 0))
    assert crossing == pytest.approx(CHURN.limit, abs=0.005)


@pytest.mark.parametrize(
    ("value", "text"), [(0.14149, "0.141"), (83612.7, "83,600"), (999.96, "1,000"), (0, "0")]
)
def test_an_estimate_has_three_digits(value, text):
    assert amount(value) == text


def test_the_users_text_stays_text_in_the_reasons(tmp_path):
    names = {"a": "<img src=x>"}
    words = {"f": "<b>{0}</b>", "yes": "<script>"}
    tables = [table.rename(columns=names).replace(words) for table in splits(gap=1)]
    columns = [*names.values(), "b", "c"]
    model = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    model.fit(tables[0][columns].to_numpy(), tables[0]["y"])
    review(tables, model, features=columns, groups="sex", favourable="<script>", out=tmp_path)
    opening = (tmp_path / "report.html").read_text("utf-8").partition("<nav")[0]
    assert all(text in text_of(opening) for text in (*names.values(), *words.values()))
    assert not re.search("<img|<b>|<script", opening.partition("<body>")[2])
    assert not re.search(r"(?<!\\)<", (tmp_path / "summary.md").read_text("utf-8"))
