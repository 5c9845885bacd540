"""Rays and the aimed search."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.stats import sem

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.models.keras.knobs import FilmKnobs
from diverse_tf.search import aimed, checkpoint, rays
from diverse_tf.search.edge import modulations_of, site_scales
from diverse_tf.search.gradients import Gradients
from diverse_tf.search.judge import Judge
from tests import block_zoo, more_zoo, zoo  # noqa: F401
from tests.digits import TEST, TRAIN, VAL, small_audit

EPSILON = 0.03


@pytest.fixture(scope="module")
def found(mlp, tmp_path_factory):
    folders = {method: tmp_path_factory.mktemp(method) for method in ("rays", "aimed")}
    for method, folder in folders.items():
        small_audit(mlp, method=method, out=folder)
    return {method: dv.load(folder) for method, folder in folders.items()}


@pytest.mark.parametrize("method", ["rays", "aimed"])
def test_exported_members_end_at_the_edge_less_the_margin(mlp, found, method):
    result, rows = found[method], np.arange(len(VAL[1]))
    assert result.summary["members"] == 27
    used = []
    for member in (0, 13, 26):
        model = result.export(member)
        rises = np.log(np.asarray(mlp(VAL[0]), float) / np.asarray(model(VAL[0])))[rows, VAL[1]]
        used.append(rises.mean() + 1.5 * sem(rises))
        assert rises.mean() == pytest.approx(
            result.candidates["val_loss_increase"][member], abs=1e-5
        )
        np.testing.assert_allclose(
            model(TEST[0]), result.rashomon_set.probabilities[member], atol=1e-5
        )
    assert 0.9 * EPSILON - 1e-5 <= min(used) <= max(used) <= EPSILON + 1e-5
    # The sites of an aimed member cancel each other on most rows, so one less may move it more.
    assert ((result.sensitivity(members=3)["delta_tvd"] > 0) | (method == "aimed")).all()


def test_aiming_finds_more_than_rays_and_the_papers_search(found, result):
    ambiguity = {method: audit.summary["ambiguity"] for method, audit in found.items()}
    assert ambiguity["aimed"] > max(ambiguity["rays"], result.summary["ambiguity"])
    assert "'aimed'" in repr(result)
    growth, probs = found["aimed"].rashomon_set.growth(), found["aimed"].rashomon_set.probabilities
    reference = found["aimed"].rashomon_set.reference
    expected = [
        5,
        dv.metrics.ambiguity(probs[:5], reference),
        dv.metrics.discrepancy(probs[:5], reference),
    ]
    assert growth.iloc[4].tolist() == expected


@pytest.mark.parametrize("module", [rays, aimed])
def test_a_resumed_search_is_the_same_whatever_the_test_rows(
    mlp, found, module, tmp_path, monkeypatch
):
    method, to_edge, calls = module.__name__.rpartition(".")[2], module.to_edge, []

    def interrupted(*args):
        calls.append(len(args[1]))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return to_edge(*args)

    monkeypatch.setattr(module, "to_edge", interrupted)
    options = {"method": method, "test": (TEST[0][::-1], None), "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        small_audit(mlp, **options)
    assert len(checkpoint.Checkpoint.read(tmp_path).columns["modulation"]) == calls[0]
    resumed = small_audit(mlp, **options).candidates.filter(regex="^(?!test_)")
    assert sum(calls) - calls[1] == 27
    pd.testing.assert_frame_equal(
        resumed, found[method].candidates[resumed.columns], check_exact=True
    )


@pytest.mark.parametrize("copies", [0.03, 30])
def test_the_number_of_test_rows_does_not_change_the_members(mlp, found, copies):
    x = np.resize(TEST[0], (round(copies * len(TEST[0])), 64))
    other = small_audit(mlp, method="rays", test=(x, None))
    assert other.candidates["val_loss"].equals(found["rays"].candidates["val_loss"])
    expected = found["rays"].rashomon_set.probabilities[:, :9]
    np.testing.assert_allclose(other.rashomon_set.probabilities[:, :9], expected, atol=1e-5)


def test_scales_balance_sites_of_unequal_reach(mlp):
    odd = keras.models.clone_model(mlp)
    k1, b1, k2, *rest = mlp.get_weights()
    odd.set_weights([k1 / 5, b1 / 5, k2 * 5, *rest])
    knobs = FilmKnobs(dv.modulate(odd)._network, 256, "graph")
    train, val = (knobs.evaluator.load(Split((x,), y), "rows") for x, y in (TRAIN, VAL))
    scales, effects = site_scales(Judge.of(knobs, val, EPSILON, None), knobs, train, 0), []
    for part in knobs.network.channels.values():
        for which in (0, 1):
            steps = np.zeros((40, *scales.shape))
            steps[:, which, part] = np.random.default_rng(0).normal(
                size=steps[:, which, part].shape
            )
            effects.append(
                knobs.evaluator.score(train, modulations_of(knobs, steps * scales)).tvd.mean()
            )
    assert max(effects) < 2 * min(effects)
    assert scales.max() > 4 * scales.min()


@pytest.mark.parametrize(
    "name", ["residual", "channels_first", "masked_sequence", "vit", "own_transformer", "frames"]
)
@pytest.mark.slow
def test_stacked_members_and_their_slopes_match_one_at_a_time(name):
    model, x, _ = zoo.MODELS[name]()
    knobs = FilmKnobs(dv.modulate(model)._network, 16, "graph")
    rng, shape = np.random.default_rng(0), knobs.network.identity.shape
    gradients = Gradients(
        knobs, np.full(shape, 0.3, np.float32), knobs.evaluator.load(Split((x,), None), "x"), 1
    )
    (directions, nudges), mix = rng.normal(size=(2, 3, *shape)), np.tile([1, -1, 0], (3, 1))

    def margins(directions):
        probs = knobs.evaluator.predict([x[:3]], modulations_of(knobs, 0.3 * directions))
        return (np.log(probs[range(3), range(3)].astype(float)) * mix).sum(axis=1)

    values, slopes = gradients.logit_gradients(knobs.prefix([x], np.arange(3)), directions, mix)
    np.testing.assert_allclose(values, margins(directions), atol=1e-4)
    change = (margins(directions + 1e-3 * nudges) - margins(directions - 1e-3 * nudges)) / 2e-3
    np.testing.assert_allclose((slopes * nudges).sum(axis=(1, 2)), change, rtol=0.03, atol=0.01)


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
@pytest.mark.parametrize(
    "name", ["single_sigmoid", "dict_tabular", "string_input", "mixed_precision"]
)
@pytest.mark.slow
def test_other_kinds_of_model_are_aimed_at(name):
    model, *pair = zoo.MODELS[name]()
    result = dv.audit(model, *[pair] * 3, method="aimed", epsilon=0.5, candidates=3)
    assert result.summary["members"] == 3
    assert result.summary["ambiguity"] > 0
