import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from keras import layers as L

import diverse_tf as dv
from diverse_tf.cli import main
from diverse_tf.data.splits import Split
from diverse_tf.models.keras.knobs import FilmKnobs
from diverse_tf.search import fisher
from diverse_tf.search.gradients import Gradients
from tests import naive
from tests.digits import TEST, TRAIN, VAL


def rise(member, model):
    return np.subtract(*(naive.loss(np.asarray(m(VAL[0]), float), VAL[1]) for m in (member, model)))


def test_each_claim_holds_for_the_reloaded_plain_model(mlp, tmp_path):
    x = TEST[0][:12]
    flips = dv.flip(mlp, x, TRAIN, VAL, epsilon=0.03)
    table = flips.table
    assert table["from_class"].tolist() == np.argmax(mlp(x), axis=1).tolist()
    assert table["flipped"].equals(table["loss_increase"] <= 0.03)
    assert 0 < table["flipped"].sum() < 12
    for line in table.itertuples():
        flips.export(line.row).save(tmp_path / "flip.keras")
        model = keras.saving.load_model(tmp_path / "flip.keras")
        assert np.argmax(model(x)[line.row]) == line.to_class != line.from_class
        assert rise(model, mlp) == pytest.approx(line.loss_increase, abs=1e-5)


def test_it_flips_what_an_audit_flips_and_more_cheaply(result):
    contested = result.samples.dropna().head(10)
    members = result.candidates.query("member")["val_loss_increase"].to_numpy()
    table = result.flip(contested["row"]).table
    assert table["row"].tolist() == contested["row"].tolist()
    assert table["flipped"].all()
    assert table["loss_increase"].median() < np.median(members[contested["flipping_member"]])


def test_a_row_that_no_modulation_can_flip_is_not_found():
    model = keras.Sequential([keras.Input((1,)), L.Dense(1, "tanh"), L.Dense(1, "sigmoid")])
    model.set_weights([np.ones((1, 1)), np.zeros(1), np.ones((1, 1)), np.array([2.0])])
    pair = np.linspace(-1, 1, 8)[:, None], np.ones(8, int)
    flips = dv.flip(model, [[0.5]], pair, pair)
    assert flips.table.loc[0, ["flipped", "status"]].tolist() == [False, "not found"]
    assert "does not show that they are stable" in " ".join(repr(flips).split())
    with pytest.raises(dv.DiverseError, match="no model that flips row 0"):
        flips.export(0)


@pytest.mark.parametrize("samples", [40, 8000])
def test_the_ellipsoid_solves_with_the_fisher_matrix(mlp, monkeypatch, samples):
    monkeypatch.setattr(fisher, "_ELLIPSOID_SAMPLES", samples)
    monkeypatch.setattr(fisher, "_LARGEST_BATCH", 40)
    knobs = FilmKnobs(dv.modulate(mlp)._network, 256, "graph")
    train, rng = (
        knobs.evaluator.load(Split((TRAIN[0],), TRAIN[1]), "train"),
        np.random.default_rng(0),
    )
    gradients = Gradients(knobs, np.ones((2, 40), np.float32), train, 1)
    ellipsoid, slopes = fisher.Ellipsoid(gradients, train, rng), rng.normal(size=(3, 2, 40))
    matrix = ellipsoid._samples.T.astype(float) @ ellipsoid._samples
    solved = ellipsoid.solve(slopes).reshape(3, -1) @ (matrix + ellipsoid._damping * np.eye(80))
    np.testing.assert_allclose(solved, slopes.reshape(3, -1), atol=1e-3)
    if samples > 80:
        step = 0.01 * slopes[0]
        moved = knobs.evaluator.predict(
            [TRAIN[0]], (knobs.network.identity + step)[None].astype("float32")
        )
        divergence = (train.reference * np.log(train.reference / moved[0].astype(float))).sum(
            axis=1
        )
        assert step.ravel() @ matrix @ step.ravel() / 2 == pytest.approx(divergence.mean(), rel=0.2)


def test_the_command_works_from_a_moved_run_and_leaves_its_metrics(
    mlp, result, run_folder, tmp_path
):
    run = shutil.copytree(run_folder, tmp_path / "run")
    row = int(result.samples["disagreement"].idxmax())
    done = CliRunner().invoke(main, ["flip", str(run), "--rows", f"{row}, 0", "--export"])
    assert done.exit_code == 0, done.output
    line = pd.read_csv(run / "flips/flips.csv").iloc[0]
    model = keras.saving.load_model(run / f"flips/flip_{row}.keras")
    assert np.argmax(model(TEST[0])[row]) == line["to_class"] != line["from_class"]
    assert dv.load(run).summary == result.summary
    refused = CliRunner().invoke(main, ["flip", str(run), "--rows", "297"])
    assert (refused.exit_code, "0 to 296" in refused.stderr) == (2, True)
