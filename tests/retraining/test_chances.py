"""A row's flip probability is held against further refits, which the forecast has not seen."""

import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import diverse_tf as dv
from diverse_tf.retraining.chances import changes_of

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(random_state=0),
        DecisionTreeClassifier(max_depth=5, random_state=0),
        RandomForestClassifier(12, random_state=0),
    ],
    ids=["a grown tree", "a shallow tree", "a forest"],
)
def test_trees_that_give_probabilities_of_zero_get_calibrated_chances(model):
    x, y = make_classification(2600, 6, n_informative=4, flip_y=0.05, random_state=1)
    train, val, test = (x[:500], y[:500]), (x[500:600], y[500:600]), (x[600:], y[600:])
    model.fit(*train)
    result = dv.forecast(model, train, val, test)
    further = dv.forecast(model, train, val, test, seed=1)
    chances = result.samples["flip_probability"].to_numpy()
    changed = changes_of(further._run.rashomon_set).mean(axis=0)
    assert chances.mean() == pytest.approx(result.summary["expected_churn"], rel=0.02)
    for band in (chances < 0.05, (chances > 0.05) & (chances < 0.5), chances > 0.5):
        assert chances[band].mean() == pytest.approx(changed[band].mean(), abs=0.1)
