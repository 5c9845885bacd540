"""The choice of a better model, and what is said of its side effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, false_discovery_control

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.improving.goals import Cases
from diverse_tf.improving.record import Record
from diverse_tf.improving.trade_off import SplitResults
from diverse_tf.report.words.group_effects import side_effects
from diverse_tf.report.words.improvement import _costs, improvement_headline
from diverse_tf.sets.rules import Everyone
from diverse_tf.tasks.classification import both_classes

ROWS = np.arange(2000)
Y, GROUPS = ROWS % 2, ROWS // 1000
OWN = np.where(ROWS % 10 < 2, 1 - Y, Y)


def tried(afters, losses, previous=None):
    reference, *members = (both_classes(0.1 + 0.8 * own) for own in (OWN, *afters))
    table = pd.DataFrame({"model": 0, "val_loss": losses})
    found = dv.RashomonSet(table, Everyone(), reference, np.array(members), Y)
    cases = Cases(len(Y), True, Y, previous, GROUPS)
    return SplitResults(found, Split((Y,), Y), cases, [("sex", GROUPS, ["F", "M"])], 0)


@pytest.mark.parametrize(("more", "chosen"), [(1, 0), (30, 1)])
def test_a_dearer_model_is_chosen_only_for_a_gain_beyond_noise(more, chosen):
    previous = np.where(ROWS < 200, 1 - OWN, OWN)
    afters = [np.where(count > ROWS, previous, OWN) for count in (100, 100 + more)]
    outcomes = tried(afters, [0.501, 0.509], previous).outcomes("churn", [None, None])["outcome"]
    assert outcomes.tolist().index("chosen") == chosen


def test_a_groups_falling_rate_and_a_loss_past_epsilon_are_said():
    """The gaps stay as they are, since both groups lose alike."""
    after = np.where((ROWS % 1000 < 100) & (Y == 1), 0, OWN)
    own = tried([after], [0.5])
    groups = own.by_group(0)
    p_values = groups.filter(like="_p_value").to_numpy()
    plain = [[binomtest(0, k).pvalue] * 2 + [1, binomtest(0, k).pvalue] for k in (80, 40, 40)]
    np.testing.assert_allclose(p_values.ravel(), false_discovery_control(np.ravel(plain)))
    summary = {"found": True, "goal": "selection_gap", "grouping": "sex", "task": "classification"}
    summary |= {"epsilon": 0.01, "loss": "log_loss", "weighted": [], "decisions": ["no", "yes"]}
    table = pd.DataFrame(own.before_and_after(0)).assign(split="test")
    record = Record({}, summary | {"group_columns": []}, table, pd.DataFrame(), groups)
    [said] = side_effects(record)
    assert "true positive rate of 'M' (sex) from 80.0% to 72.0% (-8.0 points, worse)" in said
    assert "its loss is past epsilon" in improvement_headline(record)
    assert f"(+{0.04 * np.log(9):.3g}, where epsilon is 0.01)" in _costs(record)
