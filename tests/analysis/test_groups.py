import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import diverse_tf as dv
from tests.loans import TABLES, arrays, loan_audit


@pytest.mark.parametrize("columns", [["sex"], ["region"], ["sex", "region"]])
def test_group_figures_match_a_groupby_of_samples_csv(loans, loan_folder, columns):
    samples = pd.read_csv(loan_folder / "samples.csv")
    samples["contested"] = samples["disagreement"] > 0
    samples["wrong"] = samples["label"] != samples["reference_class"]
    expected = samples.groupby(samples[columns].agg(" × ".join, axis=1)).agg(
        rows=("row", "size"),
        contested=("contested", "sum"),
        ambiguity=("contested", "mean"),
        vpr=("vpr", "mean"),
        capacity_bits=("capacity_bits", "mean"),
        selection_rate=("reference_class", "mean"),
        error_rate=("wrong", "mean"),
    )
    groups = pd.read_csv(loan_folder / "groups.csv", index_col="group")
    found = groups[groups["grouping"] == " × ".join(columns)]
    assert expected["contested"].sum() > 0
    pd.testing.assert_frame_equal(found[expected.columns], expected, check_names=False)


def test_intervals_and_ranges_match_a_direct_count(loans):
    line = loans.groups.set_index("group").loc["F"]
    women, found = (TABLES["test"]["sex"] == "F").to_numpy(), loans.rashomon_set
    interval = binomtest(line["contested"], line["rows"]).proportion_ci(method="wilson")
    assert (line["ambiguity_low"], line["ambiguity_high"]) == pytest.approx(interval)
    probs, reference = found.probabilities[:, women], found.reference[women]
    assert line["discrepancy"] == dv.metrics.discrepancy(probs, reference)
    rates = [model.argmax(axis=1).mean() for model in (reference, *probs)]
    assert (line["selection_rate_min"], line["selection_rate_max"]) == (min(rates), max(rates))


def test_the_member_with_the_least_gap_is_chosen_on_validation_rows(loans):
    def gap(probs, split):
        return np.ptp(pd.Series(probs.argmax(axis=1)).groupby(TABLES[split]["sex"].values).mean())

    line = loans.gaps.set_index(["grouping", "measure"]).loc["sex", "selection_rate"]
    on_val = [gap(probs, "val") for probs in loans.on_validation().probabilities]
    assert line["member"] == np.argmin(on_val)
    exported = np.asarray(loans.export(int(line["member"]))(arrays("test")[0]))
    assert line["member_gap"] == pytest.approx(gap(np.hstack([1 - exported, exported]), "test"))


def test_small_groups_warn_and_stay_out_of_the_gaps(lender):
    groups = ["rare"] * 5 + ["common"] * 395
    with pytest.warns(dv.DiverseWarning, match="'rare' has fewer than 30"):
        result = loan_audit(lender, groups=groups, features=["income", "debt", "years"])
    assert result.groups.set_index("group")["small"].to_dict() == {"common": False, "rare": True}
    assert result.gaps.empty


def test_a_scattered_intersection_is_left_out(tmp_path, undrawn):
    rows, rng = np.arange(2400), np.random.default_rng(0)
    groups = {"town": rows % 40, "job": rows // 40 % 30, "sex": rows // 1200}
    models = {name: rng.random(len(rows)) for name in "ab"}
    result = dv.compare(models, test=(None, rows % 2), groups=groups, out=tmp_path)
    for name in ("groups", "changes"):
        whole, written = getattr(result, name), pd.read_csv(tmp_path / f"{name}.csv")
        assert set(whole["grouping"]) - {"all rows"} == {*groups, "town × sex", "job × sex"}
        kept = whole.select_dtypes(float)
        pd.testing.assert_frame_equal(written[kept.columns], kept, check_dtype=False)
    assert "Left out: 2 of the intersections" in (tmp_path / "report.html").read_text()


def test_the_curve_over_epsilon_is_the_set_at_each_epsilon(loans):
    for line in loans.by_epsilon.dropna().to_dict("records"):
        expected = loans.rashomon_set.within(line["epsilon"]).metrics()
        for name in ("members", "ambiguity", "discrepancy", "vpr"):
            assert line[name] == pytest.approx(expected[name], abs=1e-6)
    assert line["members"] == loans.summary["members"]


def test_abstention_and_the_majority_match_a_direct_count(loans):
    samples = loans.samples
    for line in loans.abstention.to_dict("records"):
        kept = samples[samples["disagreement"] <= line["max_disagreement"]]
        assert line["coverage"] == len(kept) / len(samples)
        assert line["accuracy"] == pytest.approx((kept["label"] == kept["reference_class"]).mean())
    overruled = samples["majority_class"] != samples["reference_class"]
    assert overruled.equals(samples["disagreement"] > 0.5)
