import numpy as np
import pandas as pd
import pytest
from scipy import stats

import diverse_tf as dv
from diverse_tf.analysis.differences import LEVEL, corrected, shares_differ, values_differ
from diverse_tf.data.bins import chosen_edges
from diverse_tf.report.words.groups import describe_groups

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

ANNOUNCED = "These differ from the rest"


def compared(contested, **options):
    before = np.arange(len(contested)) % 2
    return dv.compare({"a": before, "b": before ^ contested, "c": before}, **options)


def test_the_tests_are_scipys():
    hits, rows = np.array([3, 20, 11]), np.array([40, 70, 90])
    for group, p_value in enumerate(shares_differ(hits, rows)):
        table = [[hits[group], hits.sum() - hits[group]]]
        table.append([rows[group] - hits[group], (rows - hits).sum() - (rows - hits)[group]])
        tails = [stats.fisher_exact(table, side).pvalue for side in ("less", "greater")]
        assert p_value == pytest.approx(min(2 * min(tails), 1))
    codes = np.arange(90) % 3
    values = pd.Series((np.random.default_rng(0).normal(size=90) + codes / 2).round(1))
    expected = stats.mannwhitneyu(values[codes == 0], values[codes > 0], use_continuity=False)
    assert values_differ(values, codes)[0] == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("groups", [2, 10, 50])
def test_chance_alone_is_announced_in_about_one_audit_in_twenty(groups):
    rng, rows = np.random.default_rng(0), np.full(groups, 3000 // groups)
    counts = rng.binomial(rows, 0.15, (1000, groups))
    assert np.mean([corrected(shares_differ(hits, rows)).min() < LEVEL for hits in counts]) <= 0.06


def test_a_real_difference_is_named_and_one_that_only_an_intersection_has():
    rng = np.random.default_rng(0)
    a, b, noise = (rng.choice(list(names), 2000) for names in ("xy", "uv", "pqr"))
    result = compared(
        rng.random(2000) < np.where((a == "x") == (b == "u"), 0.2, 0.1), groups={"a": a, "b": b}
    )
    assert set(result.groups.query("differs")["grouping"]) == {"a × b"}
    assert ANNOUNCED in describe_groups(result._run)[0]
    result = compared(rng.random(2000) < 0.15, groups=noise)
    assert "No group differs from the rest" in describe_groups(result._run)[0]


def test_gaps_in_true_and_false_positives_and_the_ratio_of_selection_rates():
    rng = np.random.default_rng(0)
    group, y = rng.integers(2, size=(2, 800))
    table = pd.DataFrame(
        {"g": group, "y": y, "a": rng.random(800) < 0.2 + 0.4 * y + 0.3 * group * y}
    )
    result = dv.compare(table.assign(b=table["y"] > 0), target="y", groups="g")
    gaps, rates = result.gaps.set_index("measure"), table.groupby(["y", "g"])["a"].mean()
    assert gaps.loc["true_positive_rate", "gap"] == pytest.approx(np.ptp(rates[1]))
    assert gaps.loc["false_positive_rate", "gap"] == pytest.approx(np.ptp(rates[0]))
    assert (
        gaps.loc["true_positive_rate", "p_value"]
        < LEVEL
        < gaps.loc["false_positive_rate", "p_value"]
    )
    selected = table.groupby("g")["a"].mean()
    assert gaps.loc["selection_rate", "ratio"] == pytest.approx(selected.min() / selected.max())
    assert result.groups["true_positive_rate"].tolist() == pytest.approx(rates[1].tolist())


def test_no_member_is_offered_unless_it_is_fairer_on_the_validation_rows():
    y, group = np.arange(200) % 2, np.arange(200) // 100
    worse = np.where(np.arange(200) == 0, 1, y)
    given = {"fair": y, "unfair": worse}
    options = {"groups": group, "val_groups": group, "alpha": 0.9}
    for reference, offered in (("fair", [None]), ("unfair", [0])):
        result = dv.compare(given, (None, y), (given, y), reference=reference, **options)
        line = result.gaps.query("measure == 'selection_rate'")["member"]
        assert [None if pd.isna(member) else member for member in line] == offered


def test_an_age_is_binned_by_quartiles_or_as_asked(tmp_path, undrawn):
    age, contested = 18 + np.arange(400) % 40, np.arange(400) % 40 < 5
    compared(contested, groups={"age": age}, out=tmp_path)
    table = dv.load(tmp_path).groups.set_index("grouping")
    ranges = table.loc["age range"]
    assert ranges["group"].tolist() == [
        "under 28",
        "28 to under 38",
        "38 to under 48",
        "48 or more",
    ]
    assert ranges["ambiguity"].tolist() == [0.5, 0, 0, 0]
    assert "age" not in table.index
    assert "has fewer than 30" not in (tmp_path / "summary.json").read_text()  # none is missing
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "By age range" in page and "By age<" not in page
    with_a_gap = {"age": [*age[:398], None, "n/a"]}
    table = compared(contested, groups=with_a_gap, bins={"Age": [23]}).groups
    assert table.set_index("group")["rows"].to_dict() == {
        "under 23": 50,
        "23 or more": 348,
        "(missing)": 2,
    }


@pytest.mark.parametrize(
    ("values", "decimal", "is_binned"),
    [
        ([f"{n},5" for n in range(30)], ",", True),
        ([f"{n},500" for n in range(30)], ".", False),
        ([f"{n:05}" for n in range(900, 930)], ".", False),
        ([f"{n}" for n in range(50)], ".", False),
        ([f"{n}" for n in range(20, 30)], ".", False),
    ],
)
def test_codes_and_few_values_stay_as_they_are(values, decimal, is_binned):
    assert bool(chosen_edges({"g": values}, None, decimal)) == is_binned


@pytest.mark.parametrize(
    ("bins", "cause"),
    [({"sex": 2}, "holds 'F'"), ({"agee": 2}, "Did you mean"), ({"age": "25"}, "a count, or")],
)
def test_bad_bins_are_refused(bins, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        chosen_edges({"age": ["1", "2"], "sex": ["F", "M"]}, bins, ".")
