"""The arithmetic of an update, against naive versions and outside values."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from diverse_tf.analysis.prediction_bounds import ALLOWANCE_FOR_QUANTITIES, prediction_bound
from diverse_tf.analysis.update_groups import (
    FALSE_ALARMS,
    Lines,
    beside_retraining,
    harmed_group,
    update_by_group,
)
from diverse_tf.analysis.update_quality import quality
from diverse_tf.analysis.versions import Version, swaps_at_equal_rate
from diverse_tf.tasks import Classification
from diverse_tf.tasks.classification import both_classes

BINARY = Classification(2)


def version(chances, threshold=0.5):
    return Version((chances > threshold).astype(int), both_classes(chances))


@pytest.mark.parametrize("runs", [4, 32])
def test_one_more_run_exceeds_the_bound_as_often_as_it_says(runs):
    totals = np.random.default_rng(0).normal(30, 3, (runs + 1, 20_000)) ** 2
    bound = prediction_bound(totals[1:], 0.05, are_counts=False) / ALLOWANCE_FOR_QUANTITIES
    assert np.mean(totals[0] > bound) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("mean", [0.05, 1, 50])
def test_small_counts_seldom_exceed_their_bound(mean):
    totals = np.random.default_rng(0).poisson(mean, (9, 20_000))
    assert np.mean(totals[0] > prediction_bound(totals[1:], 0.01, are_counts=True)) <= 0.01


def test_many_groups_raise_no_more_false_alarms_but_a_harmed_one_is_found():
    rng = np.random.default_rng(0)
    codes = np.arange(4000) % 40
    lines = Lines(4000, [("region", codes, [*map(str, range(40))])])
    chances = rng.random(4000)
    new = version(chances)

    def beyond(shift):
        old, *refits = (
            version(chances + rng.normal(0, 0.05, 4000) + each) for each in (shift, *[0] * 8)
        )
        table = update_by_group(old, new, lines, 1, None)
        table = beside_retraining(table, old, new, refits, lines, 1)
        return table.query("beyond_retraining")["group"].tolist()

    assert np.mean([bool(beyond(0)) for _ in range(100)]) <= FALSE_ALARMS
    assert beyond(0.4 * (codes == 7)) == ["7"]


def test_few_changes_are_beyond_retraining_if_no_retraining_makes_them():
    rng = np.random.default_rng(0)
    chances = rng.random(4000)
    new = version(chances)
    # Like networks, the refits shift all their scores, so the number of changes varies widely.
    *refits, ordinary = (
        version(chances + rng.normal(rng.normal(0, 0.03), 0.05, 4000)) for _ in range(33)
    )
    different = Version(np.where(chances > 0.98, 0, new.decisions), None)
    lines = Lines(4000, [])
    for old, firm_changed in ((ordinary, None), (different, np.sum(chances > 0.98))):
        table = update_by_group(old, new, lines, 1, None)
        [line] = beside_retraining(table, old, new, refits, lines, 1).to_dict("records")
        assert line["changed"] < line["retraining_bound"]
        assert line["beyond_retraining"] == (old is different)
        assert firm_changed in (None, line["firm_changed"])


def test_the_harmed_group_is_that_which_loses_most_of_what_it_had():
    # Men have more changes among all their rows, and a tiny group loses most by luck.
    sizes = {"F": (3000, 200, 34), "M": (6000, 2000, 160), "X": (40, 10, 2)}
    codes = np.repeat(range(3), [rows for rows, _, _ in sizes.values()])
    had = np.concatenate([np.arange(rows) < count for rows, count, _ in sizes.values()])
    lost = np.concatenate([np.arange(rows) < count for rows, _, count in sizes.values()])
    old, new = Version(1 * had, None), Version(1 * (had & ~lost), None)
    group = harmed_group(old, new, [("sex", codes, [*sizes])], 1, None)
    assert (group["group"], group["lost_share"], group["beyond_chance"]) == ("F", 0.17, True)
    assert group["lost_share_of_the_rest"] == 162 / 2010
    assert harmed_group(old, old, [("sex", codes, [*sizes])], 1, None) is None


@pytest.mark.parametrize("positive", [0, 1])
def test_swaps_at_an_equal_rate_come_only_of_another_order(positive):
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.01, 0.99, 500)
    old = version(chances)
    for same_order in (chances**2, np.full(500, 0.3)):
        assert not np.any(swaps_at_equal_rate(BINARY, old, version(same_order), positive))
    other = np.clip(chances + rng.normal(0.1, 0.1, 500), 0, 1) * 0.9 + chances * 0.05
    gained, lost = swaps_at_equal_rate(BINARY, old, version(other), positive)
    had = old.decisions == positive
    leaning = other if positive else -other
    has = leaning >= np.sort(leaning)[-had.sum()]
    assert gained.sum() == lost.sum() > 0
    assert (gained == has & ~had).all() and (lost == had & ~has).all()


def test_auc_and_calibration_agree_with_outside_values():
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.02, 0.88, 20_000).round(2)
    labels = (rng.random(20_000) < chances).astype(int)
    noisy = np.clip(chances + rng.normal(0, 0.2, 20_000), 0.01, 0.99)
    figures = quality(BINARY, version(noisy), version(chances + 0.1), labels, None)
    assert figures["auc"]["old"] == pytest.approx(roc_auc_score(labels, noisy))
    assert figures["auc"]["new"] == pytest.approx(roc_auc_score(labels, chances))
    assert figures["auc"]["verdict"] == "better"
    assert figures["calibration_error"]["new"] == pytest.approx(0.1, abs=0.01)
    many = rng.dirichlet(np.ones(3), 300)
    classes = np.array([rng.choice(3, p=row) for row in many])
    same = Version(many.argmax(1), many)
    auc = quality(Classification(3), same, same, classes, None)["auc"]
    assert auc["new"] == pytest.approx(roc_auc_score(classes, many, multi_class="ovr"))
    assert auc["verdict"] == "unclear"


def test_equally_good_versions_are_seldom_told_apart_by_auc():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(300):
        chances = rng.uniform(0.2, 0.6, 300)
        labels = (rng.random(300) < chances).astype(int)
        old, new = (version(chances + rng.uniform(-0.15, 0.15, 300)) for _ in range(2))
        verdicts.append(quality(BINARY, old, new, labels, None)["auc"]["verdict"])
    assert 0.02 < np.mean(np.array(verdicts) != "unclear") < 0.09
