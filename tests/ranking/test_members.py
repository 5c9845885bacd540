import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers as L

import diverse_tf as dv
from tests import zoo
from tests.digits import TEST, TRAIN, VAL, small_audit

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|same rows)")


def tiny_audit(model, x, y, **options):
    return dv.audit(model, *[(x, y)] * 3, epsilon=9, sigma0=0.2, candidates=3, **options)


def test_the_engine_gives_what_the_exported_members_give(mlp, tmp_path):
    names = ["=1+1", "$x^$", *(f"pixel {n}" for n in range(2, 64))]
    splits = {"train": TRAIN, "val": VAL, "test": TEST}
    splits = {name: (pd.DataFrame(x, columns=names), y) for name, (x, y) in splits.items()}
    groups = {"middle": names[8:60]}
    options = {"rank_features": None, "feature_groups": groups, "epsilon": 9, "candidates": 3}
    result = small_audit(mlp, **splits, **options, out=tmp_path)
    members = [lambda x, model=model: model(x.to_numpy()) for model in map(result.export, range(3))]
    expected = dv.ranking.permutation_importance(members, *splits["val"], groups=groups)
    # The relative tolerance allows for the few probabilities that the slow path clips.
    options = {"check_names": False, "atol": 1e-4, "rtol": 2e-3}
    pd.testing.assert_frame_equal(result.importances, expected, **options)

    table = result.features.set_index("feature")
    assert table.index[0] == "middle"
    assert table.loc["=1+1", "importance_high"] == 0  # that pixel is always blank
    consensus = dv.consensus(dv.ranking.to_ranks(result.importances))
    assert table["rank"].tolist() == consensus.table["rank"].tolist()
    assert "middle (1)" in " ".join(repr(result).split())

    stored = dv.load(tmp_path)
    pd.testing.assert_frame_equal(stored.features, result.features)
    pd.testing.assert_frame_equal(stored.importances, result.importances)
    assert "\n'=1+1," in (tmp_path / "features.csv").read_text()
    assert (tmp_path / "features.png").exists()


def test_a_table_is_ranked_unasked_under_its_inputs_names_and_an_image_is_not():
    features = tiny_audit(*zoo.dict_tabular()).features
    assert sorted(features["feature"]) == ["cat", "num_0", "num_1", "num_2", "num_3"]
    assert tiny_audit(*zoo.sequential_mlp()).features.empty


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_the_patch_map_finds_the_only_patch_that_is_read(layout, tmp_path):
    shape = (4, 6, 3) if layout == "channels_last" else (3, 4, 6)
    stack = [L.Cropping2D(((2, 0), (0, 4)), layout), L.Conv2D(4, 1, data_format=layout)]
    model = keras.Sequential([keras.Input(shape), *stack, L.Flatten(), L.Dense(3)])
    x = zoo.floats(*shape)
    result = tiny_audit(model, x, np.argmax(model(x), axis=1), patch_size=2, out=tmp_path)
    assert result.features.query("importance != 0")["feature"].tolist() == ["patch_1_0"]
    assert result.features["rank"].tolist() == [1, 4, 4, 4, 4, 4]
    assert (tmp_path / "features.png").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"feature_names": ["a"]}, "64 input columns"),
        ({"feature_names": ["a"] * 64}, "named 'a'"),
        ({"feature_groups": {"g": ["x_64"]}}, "names 'x_64'"),
        ({"patch_size": 2}, "need images"),
    ],
)
def test_bad_features_are_refused_before_the_search(mlp, tmp_path, options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        small_audit(mlp, rank_features=None, out=tmp_path, **options)
    assert not list(tmp_path.iterdir())
