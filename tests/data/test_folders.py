import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diverse_tf as dv
from tests import digits
from tests.cli.test_commands import diverse
from tests.loans import codes, prepared

ROWS = 40


def write_digits(root, rows=ROWS):
    for split, (x, y) in {"train": digits.TRAIN, "val": digits.VAL, "test": digits.TEST}.items():
        for row, (image, label) in enumerate(zip(x[:rows], y, strict=False)):
            (folder := root / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray((16 * image).reshape(8, 8).astype("uint8")).save(folder / f"{row}.png")
    return root


@pytest.fixture(scope="module")
def model(mlp):
    return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), mlp])


@pytest.fixture(scope="module")
def read(model):
    network = dv.modulate(model)._network
    return lambda root, **roles: prepared(
        network, *(root / split for split in ("train", "val", "test")), **roles
    )


@pytest.fixture
def root(tmp_path):
    return write_digits(tmp_path / "digits")


def rows_of(files):
    return [int(file.split("/")[1].removesuffix(".png")) for file in files]


def test_each_file_keeps_its_pixels_its_class_and_its_group(read, root):
    files = [f"{label}/{row}.png" for row, label in enumerate(digits.TEST[1][:ROWS])]
    data = read(root, divide_by=16, groups=pd.Series(np.arange(ROWS) % 3, files, name="third"))
    rows, test = rows_of(data.annotations.ids["file"]), data.splits["test"]
    np.testing.assert_allclose(np.reshape(test.inputs[0], (-1, 64)), digits.TEST[0][rows])
    np.testing.assert_array_equal(test.labels, digits.TEST[1][rows])
    assert data.annotations.groups["third"] == [str(row % 3) for row in rows]


def test_what_a_desktop_leaves_in_a_folder_changes_nothing(read, root):
    clean = read(root)
    for name in ("3/._7.png", ".DS_Store", "3/Thumbs.db", ".ipynb_checkpoints/1.png"):
        (path := root / "test" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(b"\0\5\26\7")
    littered = read(root)
    assert (littered.sha256, codes(littered)) == (clean.sha256, codes(clean))


def test_a_split_without_a_class_keeps_the_numbers_of_the_others(read, root):
    shutil.rmtree(root / "test/0")
    data = read(root)
    rows = rows_of(data.annotations.ids["file"])
    np.testing.assert_array_equal(data.splits["test"].labels, digits.TEST[1][rows])


def test_files_of_other_formats_are_named(read, root):
    Image.new("L", (8, 8)).save(root / "val/3/scan.tiff")
    assert any("3/scan.tiff" in caveat.message for caveat in read(root).caveats)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("test/3/cut.png", "cannot read .*3/cut.png"), ("val/loose.png", "folder of a class")],
)
def test_a_bad_file_is_named(read, root, name, cause):
    whole = next(root.rglob("*.png")).read_bytes()
    (root / name).write_bytes(whole[:40] if "cut" in name else whole)
    with pytest.raises(dv.DiverseError, match=cause):
        read(root)


def test_a_model_for_any_size_needs_one(root):
    layers = keras.layers.Conv2D(2, 3), keras.layers.GlobalMaxPool2D(), keras.layers.Dense(10)
    model = keras.Sequential([keras.Input((None, None, 3)), *layers])
    with pytest.raises(dv.DiverseError, match="--image-size"):
        dv.audit(model, root)
    splits = (root / split for split in ("train", "val", "test"))
    assert prepared(model, *splits, image_size=(6, 4)).splits["val"].inputs[0].shape[1:] == (
        6,
        4,
        3,
    )


@pytest.mark.usefixtures("undrawn")
def test_the_commands_audit_and_score_folders(model, root, monkeypatch):
    monkeypatch.chdir(root.parent)
    model.save("model.keras")
    command = "audit model.keras digits --divide-by 16 --epsilon 1 --candidates 4 --out run"
    assert diverse(*command.split()).exit_code == 0
    assert diverse("score", "run", "digits/test", "--out", "new.csv").exit_code == 0
    scored, samples = pd.read_csv("new.csv"), dv.load("run").samples
    assert scored["file"].tolist() == samples["file"].tolist()
    np.testing.assert_allclose(scored["disagreement"], samples["disagreement"], atol=1e-5)
