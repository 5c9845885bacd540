"""Rows that belong together are found, left out together, and widen the intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from diverse_tf.analysis.clusters import design_effect
from diverse_tf.data.checks.overlap import oversampled_copies
from diverse_tf.data.splits import Split
from diverse_tf.models.retrainer import Training
from diverse_tf.models.row_draws import RowDraw

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]

COLUMNS = [*"abcd"]


def patients(count, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 4)), columns=COLUMNS)
    y = x["a"] + rng.logistic(size=count) > 0
    sex = np.where(x["a"] + rng.normal(size=count) > 0, "f", "m")
    return x.assign(y=y * 1, sex=sex, patient=[f"{seed}-{row}" for row in range(count)])


def visits(rows, jitter=0.0):
    repeated = rows.loc[rows.index.repeat(4)].reset_index(drop=True)
    repeated[COLUMNS] += jitter * np.random.default_rng(0).normal(size=(len(repeated), 4))
    return repeated


PATIENTS = {"train": patients(150, 0), "val": patients(150, 1), "test": patients(400, 2)}
VISITS = {name: visits(rows, 0.01) for name, rows in PATIENTS.items()}
MODEL = LogisticRegression(C=1e6).fit(VISITS["train"][COLUMNS], VISITS["train"]["y"])
OPTIONS = {"target": "y", "groups": "sex", "progress": False}


def churn(splits=VISITS, **options):
    return dv.forecast(MODEL, **splits, **OPTIONS, **options).summary["expected_churn"]


def test_four_visits_each_are_no_steadier_than_the_patients_alone():
    clustered = churn(clusters="patient")
    assert clustered == pytest.approx(churn(PATIENTS), rel=0.1) and clustered > 1.5 * churn()
    values = {name: rows["patient"] for name, rows in VISITS.items()}
    assert clustered == churn(ids="patient") == churn(clusters=values)
    assert clustered == churn(clusters={"train": values["train"].to_numpy(), "test": None})
    with pytest.raises(dv.DiverseError, match="the test rows' clusters too"):
        churn(clusters=values["train"])
    assert churn(ids="patient", clusters="none") == churn()


def widths(result):
    summary = result.summary
    intervals = [summary[f"{name}_interval"] for name in ("ambiguity", "vpr", "withdrawn")]
    intervals += [line["interval"] for line in summary["limits"]["lines"]]
    for name in ("ambiguity", "vpr", "expected_churn"):
        intervals += result.groups[[f"{name}_low", f"{name}_high"]].to_numpy().tolist()
    for goal in ("selection_gap", "stability"):
        lines = result.steps[goal].table.query("split == 'test'")
        intervals += lines[["before_low", "before_high"]].to_numpy().tolist()
    return np.ptp(intervals, axis=1)


def test_copies_of_the_test_rows_narrow_no_interval(tmp_path, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    options = {
        **OPTIONS,
        "candidates": 16,
        "ids": "patient",
        "goals": ["stability", "selection_gap"],
    }

    def review(test, **more):
        return dv.review(MODEL, VISITS["train"], PATIENTS["val"], test, **options, **more)

    once, fourfold = review(PATIENTS["test"]), review(visits(PATIENTS["test"]), out=tmp_path)
    np.testing.assert_allclose(widths(fourfold), widths(once), rtol=0.15)
    for table in ("groups", "gaps"):
        p_values = (getattr(result, table)["p_value"] for result in (once, fourfold))
        np.testing.assert_allclose(*map(np.log10, p_values), atol=0.5, rtol=0.15)
    loaded = dv.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.groups, fourfold.groups)
    assert len(loaded.score(PATIENTS["val"])) == len(loaded.on_validation().samples) == 150


def test_the_design_effect_is_that_of_a_cluster_robust_variance():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(2000), 5)
    values = rng.normal(size=2000)[clusters] + rng.normal(size=10_000)
    assert design_effect(values, clusters) == pytest.approx(1 + 4 * 0.5, rel=0.05)  # Kish
    assert design_effect(rng.permutation(values), clusters) < 1.1
    assert design_effect(np.zeros(10_000), clusters) == 5


def test_held_out_rows_are_whole_clusters_with_their_own_groups():
    study = dv.Study(MODEL, VISITS["train"], None, VISITS["test"], **OPTIONS, clusters="patient")
    data = study._context.data()
    train, val = (VISITS["train"].iloc[data.splits[name].origin[1]] for name in ("train", "val"))
    assert len(val) == 60 and not {*train["patient"]} & {*val["patient"]}
    assert data.annotations.val_groups["sex"] == val["sex"].tolist()


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        ("patiant", "patiant"),
        ("sex", "only 2 clusters"),
        ([1, 2, 3], "one value for each of the 600 rows of train"),
        ({"tran": []}, "Did you mean 'train'"),
    ],
)
def test_bad_clusters_are_refused(clusters, message):
    with pytest.raises(dv.DiverseError, match=message):
        churn(clusters=clusters)


def test_a_blank_cell_is_a_cluster_of_its_own():
    train = VISITS["train"].assign(patient=VISITS["train"]["patient"].mask(np.arange(600) < 100))
    study = dv.Study(MODEL, **VISITS | {"train": train}, **OPTIONS, clusters="patient")
    assert len({*study._context.data().splits["train"].clusters}) == 100 + 125


def coded(count, seed, levels):
    rng = np.random.default_rng(seed)
    x = rng.geometric(1 / levels, size=(count, 3))
    return x, (rng.random(count) < 0.2 + 0.01 * x[:, 0].clip(0, 20)) * 1


@pytest.mark.parametrize("levels", [5, 10, 1000])
def test_oversampled_copies_go_together_but_rows_that_are_equal_by_nature_do_not(levels):
    x, y = coded(2000, 0, levels)
    test_x, test_y = coded(2000, 1, levels)
    test = [Split((test_x,), test_y)]
    assert len({*oversampled_copies(Split((x,), y), test)}) == 2000
    rows = np.r_[np.arange(2000), np.repeat(np.flatnonzero(y), 3)]
    clusters = oversampled_copies(Split((x[rows],), y[rows]), test)
    is_rare = y[rows] == 1
    assert len({*clusters[~is_rare]}) == (~is_rare).sum()
    assert len({*clusters[is_rare]}) == pytest.approx(y.sum(), rel=0.1)


def test_blank_clusters_and_those_in_two_splits_are_caveats():
    train, test = VISITS["train"], VISITS["test"]
    train = train.assign(patient=train["patient"].astype(str).mask(np.arange(len(train)) < 6, ""))
    test = test.assign(
        patient=[train["patient"].iloc[-1]] * 3 + [*map("p{}".format, range(3, len(test)))]
    )
    study = dv.Study(MODEL, train, None, test, **OPTIONS, clusters="patient")
    messages = dict(study._caveats)
    assert messages["blank_clusters"].startswith("6 rows have no cluster")
    assert messages["shared_clusters"].startswith("3 of the")


@pytest.mark.parametrize("is_random", [True, False])
def test_only_copies_that_were_drawn_at_random_are_drawn_anew(is_random):
    rng = np.random.default_rng(0)
    copies = rng.integers(100, size=200) if is_random else np.tile(np.arange(100), 2)
    clusters = np.r_[np.arange(400), copies]
    draw = RowDraw(600, clusters, (clusters < 100) * 1, has_copies=True)
    rows = draw.rows(Training(0, new_rows=0.1), 0)
    before, after = (np.bincount(each, minlength=400) for each in (clusters, clusters[rows]))
    is_kept = after > 0
    assert after.sum() == before[is_kept].sum() and after[100:].max() == 1
    assert (after[is_kept] != before[is_kept]).any() == is_random
