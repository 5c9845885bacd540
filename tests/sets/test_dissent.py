from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import diverse_tf as dv
from diverse_tf.analysis.changes import change_facts
from diverse_tf.sets.dissent import Dissent
from diverse_tf.sets.rules import Everyone

# The reference, then the members, on each row.
decisions = arrays(
    int, array_shapes(min_dims=2, max_dims=2, min_side=3), elements=st.integers(0, 2)
)


def set_of(decided, labels=None):
    table, probs = pd.DataFrame({"model": range(len(decided) - 1)}), np.eye(3)[decided]
    return dv.RashomonSet(table, Everyone(), probs[0], probs[1:], labels)


@given(decisions)
def test_each_group_has_the_figures_of_its_rows_alone(decided):
    groups = np.arange(decided.shape[1]) % 2
    by_group, flips = Dissent(decided[0], groups).after(decided[1:]), decided[1:] != decided[0]
    for group in (0, 1):
        assert by_group.ambiguity[group] == flips[:, groups == group].any(axis=0).mean()
        assert by_group.discrepancy[group] == flips[:, groups == group].mean(axis=1).max()


@given(decisions)
def test_pairwise_disagreement_is_the_mean_over_all_pairs(decided):
    expected = np.mean([first != second for first, second in combinations(decided[1:], 2)])
    assert set_of(decided).pairwise_disagreement() == pytest.approx(expected)
    assert set_of(decided[:2]).pairwise_disagreement() is None


@given(decisions)
def test_the_changes_add_up_to_the_change_in_accuracy(decided):
    before, after, labels = decided[:3]
    facts = change_facts(set_of(decided, labels), after)
    gain = np.sum(after == labels) - np.sum(before == labels)
    assert facts["wrong_to_right"] - facts["right_to_wrong"] == gain
    assert sum(way["rows"] for way in facts["transitions"]) == facts["changed"]
