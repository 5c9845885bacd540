import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from tests import naive
from tests.digits import TEST, TRAIN, VAL, small_audit

X, Y = TRAIN


def spoiled(array, value):
    array = array.astype(float)
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"train": (X[:, :60], Y)}, r"train x has shape \(600, 60\)"),
        ({"val": (spoiled(X, np.nan), Y)}, "val x: row 7 holds nan"),
        ({"test": (spoiled(X, 1e300), Y)}, "test x: row 7 .* cannot hold"),
        ({"train": (X, Y + 1)}, "subtract 1"),
        ({"train": (X, spoiled(Y, -1))}, "row 7 is -1, out of range"),
        ({"train": (X, spoiled(Y, 0.5))}, "regression"),
        ({"train": (X, Y[:-1])}, "600 rows but 599 labels"),
        ({"train": (X, np.full(600, "cat"))}, "11 different labels.*10 classes"),
        ({"val": (X[:0], Y[:0])}, "val x is empty"),
        ({"val": (X, None)}, "val needs labels"),
        ({"train": X}, "pair"),
        ({"test": None}, "Pass train, and test="),
        ({"epsilon": -0.1}, "epsilon"),
        ({"epsilon": np.nan}, "epsilon"),
        ({"sites": ["flim_1"]}, "Did you mean 'film_1'"),
        ({"sites": "conv"}, "no site of kind"),
        ({"method": "cma"}, "method"),
        ({"latent_dim": 10**6}, "latent_dim"),
        ({"z0": [1, 2, 3]}, "2 finite numbers"),
        ({"candidates": 10**6}, "limit is 8 GiB"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(mlp, tmp_path, options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        small_audit(mlp, out=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_data_in_other_forms_gives_the_same_result(mlp, result):
    other = small_audit(
        mlp,
        train=(pd.DataFrame(X.astype(float)), np.eye(10)[Y]),
        val=(pd.DataFrame(VAL[0]).iloc[:, ::-1], VAL[1][:, None]),
        test=(TEST[0].tolist(), pd.Series(TEST[1], dtype=float)),
    )
    pd.testing.assert_frame_equal(other.samples, result.samples)


def test_test_labels_are_optional(mlp, result):
    unlabelled = small_audit(mlp, test=(TEST[0], None))
    assert unlabelled.summary["ambiguity"] == result.summary["ambiguity"] > 0
    assert unlabelled.summary["holding_on_test"] is None


def test_without_validation_rows_a_tenth_is_held_out(mlp):
    with pytest.warns(dv.DiverseWarning, match="10% of train"):
        rows = small_audit(mlp, val=None).summary["rows"]
    assert (rows["train"], rows["val"]) == (540, 60)


def test_unscaled_pixels_draw_a_warning(mlp):
    with pytest.warns(dv.DiverseWarning, match="preprocessing"):
        small_audit(mlp, val=(VAL[0] * 255, VAL[1]), candidates=1)


def test_an_empty_set_is_a_result_with_advice(mlp, tmp_path):
    small_audit(mlp, z0="ones", sigma0=0.01, candidates=6, out=tmp_path)
    empty = dv.load(tmp_path)
    assert (empty.summary["members"], empty.summary["ambiguity"]) == (0, None)
    assert "z0='zeros'" in empty.summary["message"]
    with pytest.raises(dv.DiverseError, match="empty"):
        empty.export(0)


def test_the_flipping_member_flips_its_row_when_exported(result):
    row = result.samples.dropna().iloc[0]
    decisions = np.argmax(result.export(int(row["flipping_member"]))(TEST[0]), axis=1)
    assert decisions[int(row["row"])] == row["flipped_to"] != row["reference_class"]


def test_sensitivity_matches_numpy(mlp, result):
    m = dv.modulate(mlp, latent_dim=2)
    reference = naive.forward(mlp, m, VAL[0], np.zeros(2))
    latents = result.candidates.query("member")[["z_0", "z_1"]].to_numpy()

    def mean(distance, *disabled):
        return np.mean(
            [distance(naive.forward(mlp, m, VAL[0], z, disabled), reference) for z in latents]
        )

    table = result.sensitivity().set_index("site")
    for column, distance in (("delta_tvd", naive.tvd), ("delta_disagreement", naive.disagreement)):
        expected = {site: mean(distance) - mean(distance, site) for site in m.sites}
        assert table[column].to_dict() == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore:There is no validation split")
@pytest.mark.parametrize("value", [1e30, 3e38])
@pytest.mark.parametrize(("split", "options"), [("test", {}), ("train", {"val": None})])
def test_a_huge_value_is_blamed_on_its_own_row(mlp, value, split, options):
    x = X.astype(float)
    x[507] = value
    with pytest.raises(dv.DiverseError, match=f"on row 507 of {split}"):
        small_audit(mlp, **{split: (x, Y)}, **options)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", ["diverse", "rays"])
def test_a_huge_epsilon_admits_every_candidate(mlp, method, tmp_path):
    result = small_audit(mlp, epsilon=1e160, method=method, candidates=7, out=tmp_path)
    assert result.summary["members"] == 7
    with pytest.raises(dv.DiverseError, match="epsilon must be"):
        small_audit(mlp, epsilon=10**400)


def test_members_that_decide_alike_are_counted_once(mlp):
    result = small_audit(mlp, sigma0=0.05)
    distinct = len(np.unique(result.rashomon_set.probabilities.argmax(axis=2), axis=0))
    assert 1 < result.summary["distinct_members"] == distinct < 27
    assert f"Only {distinct} of the 27 members" in " ".join(repr(result).split())
