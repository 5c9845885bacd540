import numpy as np
import pytest

import diverse_tf as dv
from diverse_tf.data.readers.npz import read_dataset

X, Y = np.arange(8.0).reshape(4, 2), np.array([0, 1, 1, 0])
KERAS = {"x_train": X, "y_train": Y, "x_test": X + 1, "y_test": 1 - Y}


def read(folder, arrays, save=np.savez):
    save(folder / "data.npz", **arrays)
    return read_dataset(folder / "data.npz")


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_test y_test",
        "train_images train_labels test_images test_labels",
        "train_x train_y test_x test_y",
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_key_names(tmp_path, keys, save):
    found = read(tmp_path, dict(zip(keys.split(), KERAS.values(), strict=True)), save)
    np.testing.assert_equal(found, {"train": (X, Y), "test": (X + 1, 1 - Y)})


def test_named_inputs_and_unlabelled_test_rows(tmp_path):
    found = read(tmp_path, {"x_train_Age": X, "y_train": Y, "x_test_Age": X})
    np.testing.assert_equal(found["test"], ({"Age": X}, None))


def test_a_misspelt_key_is_not_dropped_silently(tmp_path):
    with pytest.warns(dv.DiverseWarning, match="y_tset"):
        read(tmp_path, {**KERAS, "y_tset": Y})


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"arr_0": X}, "lacks 'x_train'.*holds 'arr_0'"),
        ({**KERAS, "x_val": X}, "lacks 'y_val'"),
        ({**KERAS, "train_images": X}, "both"),
        ({**KERAS, "y_test": Y.astype(object)}, "pickled"),
    ],
)
def test_refusals(tmp_path, arrays, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        read(tmp_path, arrays)


@pytest.mark.filterwarnings("ignore:Not used")
def test_damage_anywhere_is_an_error_or_harmless(tmp_path):
    clean = read(tmp_path, KERAS, np.savez_compressed)
    path = tmp_path / "data.npz"
    whole, refused = path.read_bytes(), 0
    for position in range(0, len(whole), 7):
        path.write_bytes(whole[:position])
        with pytest.raises(dv.DiverseError, match="corrupt"):
            read_dataset(path)
        path.write_bytes(whole[:position] + b"\xff" + whole[position + 1 :])
        try:
            np.testing.assert_equal(read_dataset(path)["train"], clean["train"])
        except dv.DiverseError:
            refused += 1
    assert refused > 20
