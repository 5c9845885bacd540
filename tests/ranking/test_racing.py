import numpy as np
import pytest

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.ranking import racing
from diverse_tf.ranking.rises import Rises
from tests.digits import small_audit

ROWS, FEATURES, MEMBERS = 2000, 30, 60


def made(seed, dimensions, weights=None):
    """Logistic models around one, in so many dimensions. One column is rare, and one constant."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, FEATURES))
    x[:, 1], x[:, 2] = 5 * (rng.random(ROWS) < 0.01), 1
    own = 0.9 ** np.arange(FEATURES)
    y = x @ own + rng.logistic(size=ROWS) > 0
    offsets = rng.normal(size=(MEMBERS, dimensions)) @ rng.normal(size=(dimensions, FEATURES))
    slopes = own + 0.05 * offsets / np.sqrt(dimensions)

    def losses(rows, members):
        return np.logaddexp(0, np.where(rows.labels, -1, 1) * (slopes[members] @ rows.inputs[0].T))

    donors, members, exact = rng.permutation(ROWS), np.arange(MEMBERS), []
    for feature in range(FEATURES):
        shuffled = x.copy()
        shuffled[:, feature] = x[donors, feature]
        after, before = (losses(Split((own,), y), members) for own in (shuffled, x))
        exact.append(np.average(after - before, axis=1, weights=weights))
    columns = [[feature] for feature in range(FEATURES)]
    rises = Rises(losses, members, columns, Split((x,), y, weights), donors, tuple)
    return rises, np.transpose(exact)


@pytest.mark.parametrize(
    ("dimensions", "weights"), [(4, None), (30, None), (30, 1.0 + np.arange(ROWS) % 5)]
)
def test_the_estimates_are_as_close_as_their_errors_say(dimensions, weights):
    rises, exact = made(0, dimensions, weights)
    found, errors = racing.raced(rises, 0, lambda _: None)
    missed = np.sqrt(np.mean(np.square(found - exact), axis=0))
    assert (missed <= 2 * errors + 1e-9).all()
    assert 0.6 < np.median(missed[errors > 0] / errors[errors > 0]) < 1.4
    assert not found[:, 2].any()
    levels, leaders = exact.mean(axis=0), np.argsort(-found.mean(axis=0))[:10]
    assert (levels[leaders] + errors[leaders] >= np.sort(levels)[-10]).all()  # two nearly tie
    share = rises.measured / np.prod(rises.shape)
    assert share < racing.share_of_the_work(*rises.shape) < 0.3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_inputs_of_other_widths_and_a_loss_that_overflows():
    x = np.random.default_rng(0).random((400, 3))

    def padded(columns):
        [own] = columns
        return (np.pad(own, [(0, 0), (0, int(own[0, 1] != x[0, 1]))]),)

    def losses(rows, members):
        moved = rows.inputs[0][:, :3] - x[rows.labels]
        return (1 + members[:, None]) * np.where(moved[:, 2], np.inf, np.abs(moved).sum(axis=1))

    members, places = np.arange(20), np.arange(400)
    rises = Rises(losses, members, [[0], [1], [2]], Split((x,), places), places[::-1], padded)
    found, _ = racing.raced(rises, 0, lambda _: None)
    np.testing.assert_allclose(found[:, :2], np.outer(1 + members, np.abs(x - x[::-1]).mean(0)[:2]))
    assert np.isposinf(found[:, 2]).all()


def test_only_leaders_that_may_change_places_get_more_rows():
    levels = np.array([9, 8, 7.9, 7, 6, 5, 4, 3, 2, 1, 0.9, 0.1, 0.09])
    assert racing._in_doubt(levels, np.full(13, 0.05)) == [1, 2, 9, 10]
    assert racing._in_doubt(levels, np.zeros(13)) == []


def test_an_audit_says_what_it_measured(mlp, tmp_path):
    options = {"rank_features": True, "epsilon": 9, "candidates": 60}
    raced = small_audit(mlp, **options, out=tmp_path)
    whole = small_audit(mlp, **options, exhaustive_ranking=True)
    assert raced.summary["ranking_measured"] < 0.4 < whole.summary["ranking_measured"] == 1
    assert raced.importances.shape == whole.importances.shape == (60, 64)
    leaders = [set(own.features["feature"][:10]) for own in (raced, whole)]
    assert len(leaders[0] & leaders[1]) >= 9
    errors = raced.features.set_index("feature")["importance_error"]
    missed = (raced.importances - whole.importances).pow(2).mean().pow(0.5)
    assert (missed <= 3 * errors[missed.index] + 1e-6).all()
    assert errors.any() and not whole.features["importance_error"].any()
    assert "sample of the rows" in (tmp_path / "report.html").read_text()
    assert "sample of the rows" not in " ".join(repr(whole).split())
    with pytest.raises(dv.DiverseError, match="features"):
        small_audit(mlp, **options, exhaustive_ranking=True, out=tmp_path)
