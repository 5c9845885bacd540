from itertools import combinations

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import diverse_tf as dv
from diverse_tf.cli import main
from tests import made
from tests.loans import codes

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

NAMES = ["common", "even", "rare"]


def joint_loss(model, x, y):
    return float(keras.losses.BinaryCrossentropy()(y, made.outputs(model, x)))


@pytest.mark.parametrize("method", ["diverse", "rays", "aimed"])
def test_one_set_under_the_joint_loss_with_figures_for_each_label(method):
    model, train, val, (x, y) = made.tagged()
    options = {"method": method, "candidates": 16, "groups": x[:, 0] > 0, "rank_features": False}
    result = dv.audit(model, train, val, (x, y), threshold=0.4, guards="auto", **options)
    found, summary, own = result.rashomon_set, result.summary, joint_loss(model, *val)
    assert summary["reference_loss"]["val"] == pytest.approx(own, abs=1e-5)
    member = result.export(1)
    assert joint_loss(member, *val) <= own + 0.01
    np.testing.assert_allclose(made.outputs(member, x), found.predictions[1], atol=1e-5)
    assert len(summary["guards"]) == 9

    decisions, before = found.predictions > 0.4, made.outputs(model, x) > 0.4
    flips = decisions != before
    assert summary["ambiguity"] == flips.any(axis=(0, 2)).mean() > 0
    assert summary["discrepancy"] == flips.any(axis=2).mean(axis=1).max()
    pairs = [(a != b).any(axis=1).mean() for a, b in combinations(decisions, 2)]
    assert summary["pairwise_disagreement"] == pytest.approx(np.mean(pairs))
    assert summary["vpr"] == pytest.approx(np.ptp(found.predictions, axis=0).mean(), abs=1e-6)
    assert summary["reference_accuracy"]["test"] == np.mean(before == y)
    assert result.by_label["ambiguity"].tolist() == flips.any(axis=0).mean(axis=0).tolist()
    assert result.by_label["discrepancy"].tolist() == flips.mean(axis=1).max(axis=0).tolist()
    wrong = pd.Series((before != y).mean(axis=1)).groupby(x[:, 0] > 0).mean()
    assert result.groups["error_rate"].tolist() == pytest.approx(wrong.tolist())
    of_one = dv.compare(found.for_label(2), groups=x[:, 0] > 0)
    assert of_one.summary["ambiguity"] == result.by_label["ambiguity"][2]


def test_the_command_takes_a_column_for_each_label(tmp_path):
    model, *parts = made.tagged()
    tables = [
        pd.DataFrame(x, columns=[*"abcd"])
        .join(pd.DataFrame(y > 0, columns=NAMES))
        .assign(part=name)
        for name, (x, y) in zip(("train", "val", "test"), parts, strict=True)
    ]
    pd.concat(tables).to_csv(data := tmp_path / "data.csv", index=False)
    model.save(path := tmp_path / "model.keras")
    flags = [
        "--split",
        "part",
        "--target",
        ",".join(NAMES),
        "--method",
        "rays",
        "--candidates",
        "8",
    ]
    done = CliRunner().invoke(
        main, ["audit", str(path), str(data), *flags, "--out", tmp_path / "run"]
    )
    assert done.exit_code == 0, done.output
    result, x = dv.load(tmp_path / "run"), parts[2][0]
    assert [line["name"] for line in result.summary["by_label"]] == NAMES
    assert "By label" in (tmp_path / "run/report.html").read_text("utf-8")
    assert result.score(tables[2])["disagreement_2"].equals(result.samples["disagreement_2"])
    flips = result.flip(range(4))
    for line in flips.table.to_dict("records"):
        given = made.outputs(flips.export(line["row"]), x)[line["row"], line["label"]] > 0.5
        assert (
            given
            == line["to_class"]
            != result.samples[f"reference_class_{line['label']}"][line["row"]]
        )


def test_labels_in_dataframes_go_by_their_names():
    model, *parts = made.tagged()
    train, val, (x, y) = [(x, pd.DataFrame(y, columns=NAMES)) for x, y in parts]
    result = dv.audit(model, train, val, (x, y.iloc[:, ::-1]), candidates=1, rank_features=False)
    assert result.by_label["name"].tolist() == NAMES
    np.testing.assert_array_equal(result.rashomon_set.labels, y)


def test_logits_give_the_same_set_as_sigmoids():
    model, *parts = made.tagged()
    weights, options = model.get_weights(), {"candidates": 6, "rank_features": False}
    linear = made.as_keras(weights[::2], weights[1::2])
    with pytest.raises(dv.DiverseError, match="task='multilabel'"):
        dv.audit(linear, *parts)
    ours, theirs = (
        dv.audit(linear, *parts, task="multilabel", **options),
        dv.audit(model, *parts, **options),
    )
    pd.testing.assert_frame_equal(ours.candidates, theirs.candidates)


def test_one_label_in_every_row_gets_a_caveat_and_other_values_are_refused():
    model, *parts = made.tagged()
    one_each = [(x, np.eye(3)[x[:, :3].argmax(axis=1)]) for x, _ in parts]
    assert "one_label_each" in codes(dv.audit(model, *one_each, candidates=1, rank_features=False))
    with pytest.raises(dv.DiverseError, match="other than 0 and 1"):
        dv.audit(model, *[(x, 2 * y) for x, y in parts])
