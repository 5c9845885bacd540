"""`favourable` governs the groups' rates, and without it both decisions are judged."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import diverse_tf as dv
from diverse_tf.report.words.advice import advice
from tests.report.made import compared, world
from tests.verdict.made import COLUMNS, applicants, linear, lines, page_of, review, splits, statuses

RATIO = "ratio.selection_rate"
# Class 1 is "rejected", and women are approved far less often than men.
LABELS = {"yes": "approved", "no": "rejected"}
TABLES = [table.replace(LABELS) for table in splits(6000, train_rows=5000, shift=-5, gap=0.6)]
MODEL = linear(TABLES[0])
APPROVED = (MODEL.predict(TABLES[2][COLUMNS]) == "approved") * 1.0


def rates(values, among=True):
    return [values[(TABLES[2]["sex"] == sex) & among].mean() for sex in "fm"]


def test_without_it_both_ratios_are_shown_and_the_line_is_undecided():
    line, (women, men) = lines(review(TABLES, groups="sex"))[RATIO], rates(APPROVED)
    assert line["status"] == "undecided" and "approved or rejected" in line["to_decide"]
    assert f"'f' gets 'approved' at {women / men:.2f} times" in line["detail"]
    assert f"'m' gets 'rejected' at {(1 - men) / (1 - women):.2f} times" in line["detail"]


@pytest.mark.parametrize(("favourable", "status"), [(" Approved", "failed"), ("rejected", "met")])
def test_it_decides_the_ratio_and_every_rate(favourable, status, tmp_path):
    review(TABLES, groups="sex", favourable=favourable, out=tmp_path)
    result, name = dv.load(tmp_path), favourable.strip().lower()
    given = APPROVED if name == "approved" else 1 - APPROVED
    ratio = min(rates(given)) / max(rates(given))
    assert statuses(result)[RATIO] == status and result.summary["favourable"] == name
    assert lines(result)[RATIO]["value"] == result.gaps["ratio"].min() == pytest.approx(ratio)
    np.testing.assert_allclose(result.groups["selection_rate"], rates(given))
    deserving = TABLES[2]["y"] == name
    np.testing.assert_allclose(result.groups["true_positive_rate"], rates(given, deserving))
    assert bool(result.check(min={RATIO: 0.8})) == (status == "met")
    assert f"<th>Decided as {name}</th>" in page_of(result, tmp_path)
    assert ("must decide" in advice(result._run)[0].step) == (status == "failed")


def test_it_governs_the_goals_and_their_words():
    options = {"target": "y", "groups": "sex", "goal": "tpr_gap", "strengths": 2}
    larger_val = applicants(5000, 9, shift=-5, gap=0.6).replace(LABELS)
    better = dv.improve(MODEL, TABLES[0], larger_val, TABLES[2], **options, favourable="approved")
    table = better.table.query("split == 'test'").set_index("figure")["before"]
    assert table["tpr_gap"] == pytest.approx(np.ptp(rates(APPROVED, TABLES[2]["y"] == "approved")))
    assert table["selection_rate"] == pytest.approx(APPROVED.mean())
    assert "to be decided as &#39;approved&#39;" in better._repr_html_()


def test_it_says_who_loses_under_a_new_version():
    rng, logits, labels = world()
    new = logits + rng.random(2000)
    result = compared([logits, new], labels, favourable=0)
    lost = ((logits <= 0) & (new > 0)).sum()
    assert f"{lost} of the {(logits <= 0).sum():,} cases that had" in result.summary["verdict"]
    assert advice(result._run)[-1].step == f"Read the {lost} cases that lose 'class 0'"


@pytest.mark.parametrize(
    ("options", "favourable", "name"),
    [
        ({"top_k": 0.2}, "not selected", "not selected"),
        ({"top_k": 0.2}, 1, "selected"),
        ({}, False, "0"),
        ({"classes": ["good", "bad"]}, "GOOD", "good"),
    ],
)
def test_it_is_named_as_people_would(options, favourable, name):
    _, logits, labels = world()
    result = compared([logits, logits + 0.1], labels, **options, favourable=favourable)
    assert result.summary["favourable"] == name


def test_a_name_that_is_no_decision_is_refused_with_those_that_are():
    with pytest.raises(dv.DiverseError, match="none of the model's decisions: 'approved', 'rej"):
        review(TABLES, favourable="accepted")
    tables = [table.assign(y=table["a"] + table["b"]) for table in splits(300)]
    model = LinearRegression().fit(tables[0][["a"]], tables[0]["y"])
    with pytest.raises(dv.DiverseError, match="--threshold"):
        review(tables, model, favourable="below")
    assert review(tables, model, favourable="below", threshold=0).summary["favourable"] == "below"


def test_of_several_classes_one_that_fails_asks_which_is_wanted():
    tables = [t.assign(y=t["y"].mask(t["c"] > 1, "refer")) for t in splits(gap=1)]
    assert statuses(review(tables, groups="sex"))[RATIO] == "undecided"
    assert statuses(review(tables, groups="sex", favourable="yes"))[RATIO] == "failed"
