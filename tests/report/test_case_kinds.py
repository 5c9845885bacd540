"""The table of cases in the terms of each kind of model, in real browsers."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.special import softmax

import diverse_tf as dv
from diverse_tf.report import case_details
from diverse_tf.report.case_columns import Rounding
from diverse_tf.report.case_index import Coded
from tests.made import outputs, tagged
from tests.report import made
from tests.report.reading import as_on_paper, choose, downloaded, each, seen
from tests.verdict.made import COLUMNS, linear, review, splits

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

LONG_TEXT = "A long story. " * 60 + "THE END"
TEXTS = [
    LONG_TEXT,
    "The cat sat on the mat",
    "One category of goods, and no more",
    '=HYPERLINK("x") </script><img src=x> says, "the cat"\nin two lines',
    "  @SUM(1) is a Café in the town",
    "猫が好きです",
]


def written(result, folder):
    result.report(folder / "report.html")
    return folder / "report.html"


def numbers(texts):
    return np.array([text.replace(",", "") for text in texts], float)


def voters(count=3):
    """Return models that read any rows, and decide at random."""
    return {
        f"m{seed}": lambda x, seed=seed: np.random.default_rng(seed).random(len(x))
        for seed in range(count)
    }


@pytest.fixture(scope="module")
def top_k(tmp_path_factory):
    tables = splits(300, train_rows=300)
    model = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    result = review(tables, model.fit(tables[0][COLUMNS], tables[0]["y"]), top_k=40)
    return written(result, tmp_path_factory.mktemp("top_k")), result


def test_a_list_shows_ranks_and_separates_who_drops_out_from_who_gets_in(top_k, opened_in_each):
    page, result = opened_in_each(top_k[0]), top_k[1]
    scores = [result.rashomon_set.predictions, result.steps["forecast"].rashomon_set.predictions]
    ranks = (-np.concatenate(scores)[..., 1]).argsort(kind="stable").argsort() + 1
    is_on = result.samples["rank"].to_numpy() <= 40
    may_change = result.samples["flip_probability"].to_numpy() >= 0.1
    expected = {
        "place=by+luck": is_on & (ranks > 40).any(axis=0),
        "place=could+get+in": ~is_on & (ranks <= 40).any(axis=0),
        "decision=1&chance=possible": is_on & may_change,
        "decision=0&chance=possible": ~is_on & may_change,
    }
    for values, is_meant in expected.items():
        page.click(link := f'#cases a[data-set="{values}"]')
        assert page.inner_text(link).startswith(f"{is_meant.sum()} case")
        assert sorted(map(int, downloaded(page)["Row"])) == np.flatnonzero(is_meant).tolist()
    page.click('#cases a[data-set="decision=1&sort=rank"]')
    assert seen(page, "Rank") == [str(rank) for rank in range(1, 41)]
    assert f"ends at rank 40, with a score of {seen(page, 'Score')[-1]}" in page.inner_text(
        "#cases"
    )
    assert choose(page, "place", "Off the list under every model") == 0
    page.click("#list")
    referred = numbers(seen(page, "Rank"))
    assert f"rank is from {referred.min():.0f} to {referred.max():.0f}" in page.inner_text(
        "#referred"
    )


def test_the_chance_of_change_filters_and_refers(top_k, opened_in_each):
    page, chances = opened_in_each(top_k[0]), top_k[1].samples["flip_probability"]
    bands = {"50% or more": chances >= 0.5, "10% or more": chances >= 0.1}
    for label, is_meant in (bands | {"Under 10%": chances < 0.1}).items():
        assert choose(page, "chance", label) == is_meant.sum()
        assert is_meant[[*map(int, seen(page))]].all()
    page.select_option("#way", index=2)
    referred = [*map(int, downloaded(page, "#download")["Row"])]
    assert 0 < len(referred) <= 30 and chances[referred].min() > chances.drop(referred).max()
    page.click("#list")
    assert choose(page, "referred", "Stays with the model") == 300 - len(referred)


def test_a_quantity_has_few_digits_and_sorts_by_its_range(opened_in_each, tmp_path):
    rng = np.random.default_rng(0)
    prices = rng.integers(10**8, 10**9, 80)
    models = {f"m{k}": prices + rng.normal(0, 3e6, 80) for k in range(4)}
    result = dv.compare(models, (None, prices), reference="m0", task="regression")
    page = opened_in_each(written(result, tmp_path))
    page.select_option("#sort", label="By row")
    assert all(re.fullmatch(r"[\d,]+00,000", text) for text in seen(page, "Prediction"))
    np.testing.assert_allclose(numbers(seen(page, "Prediction")), models["m0"], atol=1e6)
    np.testing.assert_allclose(numbers(seen(page, "True outcome")), prices, rtol=1e-7)
    page.select_option("#sort", label="Widest range first")
    ranges = np.sort(np.ptp([*models.values()], axis=0))[::-1]
    np.testing.assert_allclose(downloaded(page)["Range"].astype(float), ranges, atol=1e6)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    rows = pd.DataFrame({"+text": TEXTS, "y": np.arange(len(TEXTS)) % 2})
    return written(dv.compare(voters(), rows, target="y"), tmp_path_factory.mktemp("texts"))


def test_texts_are_searched_by_word(texts, opened_in_each):
    page = opened_in_each(texts)
    found = {
        "CAT": [1, 3],
        "mat cat": [1],
        "categ": [2],
        "cafe\u0301": [4],
        "好き": [5],
        '("x")': [3],
    }
    for typed, rows in (found | {"dog": []}).items():
        page.fill("#words", typed)
        assert sorted(map(int, seen(page))) == rows
    assert page.inner_text("#found") == "No text has “dog”."


def test_a_text_is_whole_and_stays_text_on_paper_and_in_the_download(texts, opened_in_each):
    page = opened_in_each(texts, 390)
    page.select_option("#sort", label="By row")
    assert each(page, ".quote q") == TEXTS and not each(page, "#cases img")
    guarded = [f"'{text}" if text.lstrip()[0] in "=@" else text for text in TEXTS]
    assert downloaded(page)["'+text"].tolist() == guarded
    is_cut = "own.scrollHeight > own.clientHeight + 1"
    assert each(page, ".quote q", is_cut)[0]
    as_on_paper(page)
    assert not any(each(page, ".quote q", is_cut))


def test_it_says_which_images_have_no_picture(opened_in_each, monkeypatch, tmp_path):
    monkeypatch.setattr(case_details, "_IMAGES", 3)
    images = np.random.default_rng(0).random((8, 6, 6, 1))
    page = opened_in_each(written(dv.compare(voters(), (images, np.arange(8) % 2)), tmp_path))
    assert "Only the first 3 have a picture" in page.inner_text("#cases")
    assert each(page, ".case img", "own.src.length > 50") == [True] * 3
    assert each(page, ".case small") == ["no picture"] * 5
    page.fill("#find", seen(page)[-1])
    assert "no picture of this case" in page.inner_text(".inside")


def test_two_versions_filter_by_the_way_that_a_decision_moves(opened_in_each, tmp_path):
    rng, old, labels = made.world(200)
    new = old + rng.normal(0, 1, 200)
    page = opened_in_each(written(made.compared([old, new], labels), tmp_path))
    ways = {
        "class 1 → class 0": (old > 0) & (new < 0),
        "class 0 → class 1": (old < 0) & (new > 0),
        "Changed": old * new < 0,
    }
    for label, is_meant in ways.items():
        assert choose(page, "change", label) == is_meant.sum()
        assert sorted(map(int, seen(page))) == np.flatnonzero(is_meant).tolist()
    assert choose(page, "change", "Not changed") == (old * new > 0).sum()


def test_two_versions_of_a_regression_filter_by_direction(opened_in_each, tmp_path):
    old, change, noise = np.random.default_rng(0).normal(size=(3, 60))
    result = dv.compare({"old": old, "new": old + change}, (None, old + noise), task="regression")
    page = opened_in_each(written(result, tmp_path))
    for label, is_meant in (("Goes up", change > 0), ("Goes down", change < 0)):
        choose(page, "change", label)
        got = downloaded(page)
        rows = got["Row"].astype(int)
        assert sorted(rows) == np.flatnonzero(is_meant).tolist()
        new = got["New prediction"].astype(float)
        np.testing.assert_allclose(new, (old + change)[rows], atol=0.051)
    assert "Lowest prediction" not in got


def test_a_review_of_an_update_sorts_by_the_change_from_the_old_model(opened, tmp_path):
    tables = splits(80, train_rows=300)
    models = linear(tables[0][:40]), linear(tables[0])
    page = opened(written(review(tables, models[1], previous=models[0]), tmp_path))
    old, new = (model.predict_proba(tables[2][COLUMNS])[:, 1] for model in models)
    page.select_option("#sort", label="Largest change from old to new first")
    rows = [*map(int, seen(page))]
    np.testing.assert_allclose(numbers(seen(page, "Old score")), old[rows], atol=0.00051)
    np.testing.assert_allclose(abs(new - old)[rows], np.sort(abs(new - old))[::-1], atol=0.001)


def test_among_many_classes_the_referral_states_a_rule_that_picks_its_cases(opened, tmp_path):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (100, 4))
    models = {f"m{k}": softmax(logits + rng.normal(0, 0.3, (100, 4)), axis=1) for k in range(3)}
    page = opened(written(dv.compare(models, reference="m0"), tmp_path))
    cut_off = float(re.search(r"is (0\.\d+) or less", page.inner_text("#referred"))[1])
    page.click("#list")
    referred = [*map(int, seen(page))]
    scores = models["m0"].max(axis=1)
    assert scores[referred].max() == pytest.approx(cut_off, abs=0.0005)
    assert np.delete(scores, referred).min() > scores[referred].max()


def test_decisions_alone_are_not_shown_as_probabilities(opened, tmp_path):
    decisions = np.random.default_rng(0).integers(2, size=(3, 40))
    page = opened(written(dv.compare(dict(zip("abc", decisions, strict=True))), tmp_path))
    page.click(".case button")
    assert "would decide otherwise" in page.inner_text(".inside")
    assert not re.search("score|probability", page.inner_text("#cases"), re.IGNORECASE)


def test_with_several_labels_the_referral_goes_by_the_nearest_label(opened, tmp_path):
    model, train, val, (x, y) = tagged()
    options = {"method": "rays", "candidates": 4, "rank_features": False}
    result = dv.audit(model, train, val, (x[:100], y[:100]), **options)
    page = opened(written(result, tmp_path))
    distances = abs(outputs(model, x[:100]) - 0.5).min(axis=1)
    assert f"some label is within {np.sort(distances)[9]:.3f} of" in page.inner_text("#referred")
    page.click("#list")
    assert sorted(map(int, seen(page))) == sorted(distances.argsort()[:10])


def test_an_exact_set_gives_the_table_its_own_bounds_and_contested_rows(opened, tmp_path):
    tables = splits(100, train_rows=300)
    options = {"target": "y", "method": "exact", "candidates": 2, "rank_features": False}
    result = dv.audit(linear(tables[0]), *tables, epsilon=0.02, **options)
    page, table = opened(written(result, tmp_path)), result.samples
    contested = np.flatnonzero(table["flip_cost"] <= 0.02).tolist()
    assert choose(page, "contested", "Some disagree") == len(contested)
    got = downloaded(page)
    rows = got["Row"].astype(int)
    assert sorted(rows) == contested
    bounds = result._run.exact_rows.loc[rows, ["lowest_score", "highest_score"]]
    np.testing.assert_allclose(
        got[["Lowest score", "Highest score"]].astype(float), bounds, atol=0.00051
    )
    page.select_option("#way", index=1)
    page.fill("#limit", "50")
    assert sorted(downloaded(page, "#download")["Row"].astype(int)) == contested


@given(st.lists(st.floats(-1e12, 1e12) | st.just(np.nan)), st.integers(-4, 6), st.booleans())
def test_numbers_are_coded_as_if_each_were_formatted(values, decimals, keeps_small):
    values = np.abs(values) if keeps_small else np.array(values, float)
    shown = Rounding(decimals, keeps_small)
    coded = Coded.of_numbers(values, shown)
    expected = [None if np.isnan(value) else shown(value) for value in values.tolist()]
    assert [coded.text(row) for row in range(len(values))] == expected
