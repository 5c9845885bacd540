"""When the quick refits of an estimator reach the folder that a forecast resumes from."""

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from diverse_tf.retraining import store
from tests import loans

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")


@pytest.mark.parametrize(("seconds_at_risk", "written"), [(float("inf"), 0), (-1, 4)])
def test_quick_refits_wait_to_be_written_but_outlast_an_interruption(
    seconds_at_risk, written, tmp_path, monkeypatch
):
    train = loans.TABLES["train"]
    model = LogisticRegression().fit(train[loans.NUMBERS], train["approved"])
    options = {**loans.TABLES, "target": "approved", "retrainings": 6}
    whole = dv.forecast(model, **options)
    original, files_by_fit = LogisticRegression.fit, []

    def fit(*given):
        files_by_fit.append(len([*tmp_path.glob(store.MEASURED)]))
        if len(files_by_fit) == 5:
            raise KeyboardInterrupt
        return original(*given)

    monkeypatch.setattr(LogisticRegression, "fit", fit)
    monkeypatch.setattr(store, "_MOST_SECONDS_AT_RISK", seconds_at_risk)
    with pytest.raises(KeyboardInterrupt):
        dv.forecast(model, **options, out=tmp_path)
    resumed = dv.forecast(model, **options, out=tmp_path)
    # There are six refits, one to check the recipe, and the one that was interrupted.
    assert files_by_fit[4:6] == [written, 4] and len(files_by_fit) == 8
    pd.testing.assert_frame_equal(resumed.samples, whole.samples)
    test = loans.TABLES["test"]
    pd.testing.assert_frame_equal(dv.load(tmp_path).score(test), whole.score(test))
