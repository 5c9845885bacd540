"""`improve` hands over an update of the user's type, and says what it keeps of the gain."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.improving.gain import Gain
from diverse_tf.tasks import Classification
from tests.models.test_joining import COLUMNS, boosted, encoded, table

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

TRAIN, VAL, TEST = (table(rows, rows, "abcde")[[*COLUMNS, "two"]] for rows in (900, 2000, 2001))
DATA = {"train": TRAIN, "val": VAL, "test": TEST, "target": "two", "progress": False}
LOOSE = {"epsilon": 0.5, "guards": None}


def fitted(model, rows):
    return clone(model).fit(TRAIN[COLUMNS][:rows], TRAIN["two"][:rows])


def loss(model, rows=TEST):
    return log_loss(rows["two"], model.predict_proba(rows[COLUMNS]))


def flips(old, new):
    was_right, is_right = (model.predict(TEST[COLUMNS]) == TEST["two"] for model in (old, new))
    return np.mean(was_right & ~is_right)


def text_of(better):
    return " ".join(repr(better).split())


@pytest.fixture(scope="module")
def models():
    model = encoded(boosted(learning_rate=0.3, num_leaves=8))
    return fitted(model, 900), fitted(model, 150)


def test_the_figures_are_those_of_the_saved_model_which_is_the_next_previous(models, tmp_path):
    new, old = models
    dv.improve(new, **DATA, goal="negative_flips", previous=old, out=tmp_path)
    better = dv.load(tmp_path)
    update = better.model
    assert [*map(type, update)] == [*map(type, new)] and better.summary["way"] == "joined"
    line = better.table.query("split == 'test' and figure == 'negative_flips'").iloc[0]
    assert line["after"] == pytest.approx(flips(old, update)) and line["change_high"] < 0
    kept = (loss(old) - loss(update)) / (loss(old) - loss(new))
    assert better.summary["gain_kept"] == pytest.approx(kept, abs=1e-4)
    assert f"keeps {kept:.0%} of that gain" in text_of(better)
    assert "It has 16 trees, and yours 8" in text_of(better)
    assert better.trade_off["differs"].is_unique and "of the gain" in better._repr_html_()
    again = dv.improve(new, **DATA, goal="churn", previous=update)
    assert again.summary["trees"] == {"before": 8, "after": 24}


def test_the_choice_keeps_the_gain_however_loose_the_rule(models):
    new, old = models
    better = dv.improve(new, **DATA, goal="churn", previous=old, **LOOSE)
    kept = (loss(old, VAL) - loss(better.model, VAL)) / (loss(old, VAL) - loss(new, VAL))
    tried = better.trade_off
    assert kept >= 0.7 and tried["outcome"].iloc[-1] == "fails gain_kept"
    assert tried.query("outcome == 'chosen'")["val_gain_kept"].item() == pytest.approx(kept, 1e-4)
    needed = dv.improve(new, **DATA, goal="churn", previous=old, at_most=0.02)
    assert needed.found and needed.summary["gain_kept"] < 0.7


def test_a_model_that_only_epsilon_rules_out_is_named(models):
    new, old = models
    better = dv.improve(new, **DATA, goal="churn", previous=old, epsilon=1e-4)
    assert "To allow it, raise --epsilon" in text_of(better)


def test_without_a_gain_there_is_no_share_and_no_copy(models):
    better_one, worse = models
    better = dv.improve(worse, **DATA, goal="churn", previous=better_one, **LOOSE)
    assert better.summary["gain_kept"] is None and better.trade_off["val_gain_kept"].isna().all()
    assert better.summary["strength"] <= 0.8 and "no gain to keep" in text_of(better)
    same = dv.improve(worse, **DATA, goal="negative_flips", previous=worse)
    assert not same.found and "no clear gain to keep" in text_of(same)


def test_a_column_of_scores_gives_the_gain_and_one_of_decisions_says_that_it_cannot(models):
    new, old = models
    options = {**DATA, **LOOSE, "goal": "churn", "strengths": 2}
    tables = {name: DATA[name][COLUMNS] for name in ("train", "val", "test")}
    scores = {name: old.predict_proba(rows) for name, rows in tables.items()}
    gain = dv.improve(new, **options, previous=scores).summary["retraining_gain"]["test"]["gain"]
    assert gain == pytest.approx(loss(old) - loss(new), abs=1e-5)
    decisions = {name: each.argmax(axis=1) for name, each in scores.items()}
    better = dv.improve(new, **options, previous=decisions)
    assert better.summary["gain_kept"] is None and "only decisions" in text_of(better)


@pytest.mark.parametrize(
    "last",
    [
        boosted(learning_rate=0.3, num_leaves=8),
        HistGradientBoostingClassifier(max_iter=10, learning_rate=0.3, max_depth=4),
        RandomForestClassifier(20, min_samples_leaf=5, random_state=0),
    ],
)
def test_models_that_cannot_be_joined_learn_from_scores_and_say_why(last):
    encoding = make_column_transformer((TargetEncoder(), ["town"]), remainder="passthrough")
    new = fitted(make_pipeline(encoding, last), 900)
    old = fitted(encoded(LogisticRegression()), 40)
    options = {"goal": "churn", "previous": old, "retrainings": 4, "strengths": 6}
    better = dv.improve(new, **DATA, **options, **LOOSE)
    assert better.summary["way"] == "distil" and type(better.model[-1]) is type(last)
    assert "could not be joined into one. The previous model is a Logistic" in text_of(better)
    # The encoder still tells the towns apart.
    towns = pd.DataFrame({"age": 44, "debt": 5.0, "town": ["b", "c"]})
    assert np.ptp(better.model.predict_proba(towns)[:, 1]) > 0.2


def test_a_model_that_can_do_neither_gives_both_reasons():
    new, old = (fitted(encoded(KNeighborsClassifier()), rows) for rows in (900, 150))
    with pytest.raises(dv.DiverseError, match=r"cannot be joined.*KNeighbors.*learn from scores"):
        dv.improve(new, **DATA, goal="negative_flips", previous=old)


def test_the_interval_of_the_share_covers_the_true_one():
    def draw(rows, rng):
        logits = rng.normal(0, 2, rows)
        labels = 1 * (rng.logistic(size=rows) < logits)
        old = logits + rng.normal(0, 2, rows)
        scores = 1 / (1 + np.exp(np.multiply.outer([old, logits, (old + logits) / 2], [1, -1])))
        gain = Gain.of(Classification(2), Split((logits,), labels), *scores[:2])
        return gain.kept_by(scores[2])

    rng = np.random.default_rng(0)
    truth, *_ = draw(300_000, rng)
    _, lows, highs = np.transpose([draw(1000, rng) for _ in range(300)])
    assert 0.91 < np.mean((lows < truth) & (truth < highs)) < 0.99


def test_a_steadier_student_keeps_the_encoders_of_a_retraining():
    encoding = make_column_transformer((TargetEncoder(), ["town"]), remainder="passthrough")
    model = fitted(make_pipeline(encoding, boosted(learning_rate=0.3, num_leaves=8)), 900)
    better = dv.improve(model, **DATA, goal="stability", distil=True, size=2, retrainings=4)
    without_towns = fitted(clone(model).set_params(columntransformer__targetencoder="drop"), 900)
    worth_of_towns = loss(without_towns, VAL) - loss(model, VAL)
    assert better.trade_off["val_loss_increase"].item() < 2 / 3 * worth_of_towns
