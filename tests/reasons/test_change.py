import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diverse_tf as dv
from diverse_tf.cli.values import limits_of
from diverse_tf.reasons.cells import Columns
from diverse_tf.reasons.change import ChangeSearch
from diverse_tf.reasons.changeable import changeables

COLUMNS = Columns({name: [at] for at, name in enumerate(["a", "b", "years", "job"])})
RNG = np.random.default_rng(0)
TRAIN = [
    np.column_stack([RNG.normal(size=(2000, 2)), RNG.integers(30, size=2000)]),
    RNG.choice(["clerk", "nurse", "cook"], 2000).astype(object),
]
CASE = [np.array([[0.0, 0.0, 4.0]]), np.array(["clerk"], object)]


def search(told):
    free = changeables(told, COLUMNS, TRAIN, ["sex"])
    return ChangeSearch(
        COLUMNS, CASE, {k: own.moves(COLUMNS.values(CASE, k)[0]) for k, own in free.items()}
    )


def linear(weights):
    return lambda cells: np.atleast_2d(weights) @ cells[0].T + 0.2 * (cells[1] == "nurse") - 1


def test_it_finds_the_change_that_a_linear_model_has_in_closed_form():
    own = search(["a", "b"])
    assert own.values(own.nearest(linear([2, -1, 0]), None, 0)) == {
        "a": pytest.approx(0.5, abs=0.02)
    }
    runs = linear([[1.5, -1, 0], [2, -1, 0], [2.5, -1, 0]] * 2)  # a deviation of 0.447 in a
    found = own.values(own.nearest(linear([2, -1, 0]), runs, 0))
    assert found == {"a": pytest.approx(1 / (2 - 2 * 0.447), abs=0.03)}
    assert search({"a": "down"}).nearest(linear([2, -1, 0]), None, 0) is None


@given(weights=st.tuples(*[st.floats(-1, 1)] * 2, st.floats(-0.2, 0.2)))
def test_a_change_turns_the_decision_and_keeps_to_its_limits(weights):
    own = search(limits_of("a:-0.5..1, years:..20:up, job:nurse|clerk"))
    if (change := own.nearest(linear(weights), None, 0)) is not None:
        (a, b, years), job = (array[0] for array in own.cells(change[None]))
        assert linear(weights)(own.cells(change[None])) > 0
        assert -0.5 <= a <= 1 and b == 0 and years in range(4, 21) and job != "cook"


@pytest.mark.parametrize(
    ("told", "message"),
    [
        (["Sex"], "never change"),
        (["yeras"], "Did you mean 'years'"),
        ({"a": "higher"}, "takes 'up', 'down'"),
        ({"a": (50, 60)}, "No training row"),
        ({"job": ["nurze"]}, "Did you mean 'nurse'"),
    ],
)
def test_bad_limits_are_refused(told, message):
    with pytest.raises(dv.DiverseError, match=message):
        search(told)


def test_a_one_hot_column_cannot_change_alone():
    train = [np.column_stack([TRAIN[0][:, 0], np.eye(3)[RNG.integers(3, size=2000)]])]
    with pytest.raises(dv.DiverseError, match="'job' encode one category"):
        changeables("years", COLUMNS, train, [])
