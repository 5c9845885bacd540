import gc
import threading
import weakref
from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import pytest
from keras import layers as L
from scipy.stats import sem

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine import compilers
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.plan import measure_row
from tests import naive, zoo
from tests.digits import TEST, TRAIN, VAL

Z = np.random.default_rng(0).normal(0, 0.4, (5, 3))
two_compilers = pytest.mark.skipif(keras.config.backend() == "jax", reason="JAX has only XLA")


@pytest.fixture(scope="module")
def m(mlp):
    return dv.modulate(mlp, latent_dim=3)


@pytest.mark.parametrize(
    ("compiler", "cache_bytes"), [("graph", 2**30), ("xla", 2**30), ("graph", 10_000)]
)
def test_scores_match_numpy_and_compile_once(mlp, m, compiler, cache_bytes):
    network = replace(m._network)  # with no kernels yet
    engine = Engine(network, 64, compiler, cache_bytes)
    for x, y in (TRAIN, VAL):
        rows = engine.load(Split((x,), y), "rows")
        reference = naive.forward(mlp, m, x, np.zeros(3))
        for disabled in ((), ("film_2",)):
            scores = engine.score(rows, network.without(network.modulations(Z), disabled))
            expected = [
                [
                    naive.loss(p, y),
                    np.mean(p.argmax(axis=1) == y),
                    naive.tvd(p, reference),
                    naive.disagreement(p, reference),
                    sem(np.log(p / reference)[np.arange(len(y)), y]),
                ]
                for p in (naive.forward(mlp, m, x, z, disabled) for z in Z)
            ]
            np.testing.assert_allclose(np.transpose(scores), expected, atol=1e-5)
    Engine(network, 64, compiler).load(Split((x,), y), "rows")
    assert engine.kernels.traces == 1
    assert all(chunk.hidden is None for chunk in rows.chunks) == (cache_bytes == 10_000)


@pytest.mark.parametrize("chunk_rows", [16, 256])
def test_a_pass_sends_each_candidate_once_and_fetches_once(m, chunk_rows):
    engine, ops = Engine(m._network, chunk_rows, "graph"), keras.ops
    rows = engine.load(Split((TRAIN[0],), TRAIN[1]), "rows")
    traces = engine.kernels.traces
    with (
        mock.patch.object(ops, "convert_to_tensor", wraps=ops.convert_to_tensor) as sent,
        mock.patch.object(ops, "convert_to_numpy", wraps=ops.convert_to_numpy) as fetched,
        mock.patch.object(backend, "to_host", wraps=backend.to_host) as fetched_together,
    ):
        engine.score(rows, m._network.modulations(Z))
    assert (sent.call_count, fetched.call_count, fetched_together.call_count) == (len(Z), 0, 1)
    assert engine.kernels.traces == traces


def test_chunks_and_the_cache_follow_the_memory_of_the_device(m, monkeypatch):
    cost, sizes, cached = measure_row(m._network, [VAL[0]]), [], []
    for gibibytes in (2, 80):
        monkeypatch.setattr(backend, "device_bytes", lambda own=gibibytes: own * 2**30)
        rows = Engine(m._network, 256, "graph", 30_000).load(Split((TRAIN[0],), TRAIN[1]), "rows")
        sizes.append(cost.largest_chunk)
        cached.append(rows.chunks[-1].hidden is not None)
    assert (sizes[1] / sizes[0], cached) == (40, [False, True])


@pytest.mark.parametrize(
    ("front", "behind", "rows"), [(1024, 64, 2**14), (4096, 64, 2**12), (64, 4096, 2**10)]
)
def test_a_wide_front_shrinks_the_chunks_less_than_a_wide_layer_behind_it(
    monkeypatch, front, behind, rows
):
    monkeypatch.setattr(backend, "device_bytes", lambda: None)
    hidden = [L.Dense(width, "relu") for width in (8, behind)]
    model = keras.Sequential([keras.Input((front, 1)), L.Flatten(), *hidden, L.Dense(2, "softmax")])
    cost = measure_row(dv.modulate(model)._network, [np.ones((2, front, 1), np.float32)])
    assert cost.largest_chunk == rows


@pytest.mark.parametrize(("width", "rows"), [(4, 14000), (128, 6000)])
def test_padding_is_worth_fewer_calls_only_where_rows_are_cheap(monkeypatch, width, rows):
    monkeypatch.setattr(backend, "device_bytes", lambda: None)
    hidden = [L.Dense(width, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((1,)), *hidden, L.Dense(2, "softmax")])
    splits = [[np.ones((count, 1), np.float32)] for count in (42_000, 6_000)]
    assert Engine(dv.modulate(model)._network).planned(splits, 1, "graph").chunk_rows == rows


def test_the_kernels_go_with_their_network(m):
    engine = Engine(replace(m._network), 256, "graph")
    engine.load(Split((VAL[0],), VAL[1]), "rows")
    kernels, engine = weakref.ref(engine.kernels), None
    gc.collect()
    gc.collect()
    assert kernels() is None


def test_predict_matches_numpy_for_one_z_or_many(mlp, m):
    expected = [naive.forward(mlp, m, TEST[0], z) for z in Z]
    np.testing.assert_allclose(m.predict(TEST[0], Z), expected, atol=1e-5)
    np.testing.assert_allclose(m.predict(TEST[0][:1], Z[0]), expected[0][:1], atol=1e-5)


@pytest.mark.parametrize("z", [[1, 2], [1, 2, np.nan], "abc", np.zeros((0, 3))])
def test_a_bad_z_is_refused(m, z):
    with pytest.raises(dv.DiverseError, match=r"z must be .*\(3,\)"):
        m.predict(TEST[0], z)


def test_the_loss_is_not_clipped_when_a_probability_underflows():
    model = keras.Sequential([keras.Input((1,)), L.Dense(1), L.Dense(2, "softmax")])
    model.set_weights([np.ones((1, 1)), np.zeros(1), np.array([[500, 0]]), np.zeros(2)])
    engine = Engine(dv.modulate(model)._network, 8, "graph")
    assert engine.load(Split((np.ones((1, 1)),), np.array([1])), "rows").loss == pytest.approx(500)


@two_compilers
def test_auto_avoids_xla_where_it_fails_and_xla_says_so():
    resize = L.Resizing(5, 5, interpolation="bicubic")
    stack = [keras.Input((4, 4, 2)), L.Dense(3), resize, L.Flatten(), L.Dense(3)]
    network = dv.modulate(keras.Sequential(stack))._network
    rows = Split((zoo.floats(4, 4, 2),), zoo.labels()), "rows"
    engine = Engine(network, 16, "auto")
    engine.load(*rows)
    assert engine.compiler == "graph"
    with pytest.raises(dv.DiverseError, match="compile='graph'"):
        Engine(network, 16, "xla").load(*rows)


@pytest.mark.parametrize(("xla_seconds", "verdict"), [(2.0, "graph"), (0.5, "xla")])
def test_auto_takes_the_compiler_that_is_faster_side_by_side(monkeypatch, xla_seconds, verdict):
    meeting, caller = threading.Barrier(3, timeout=30), threading.current_thread()

    def run(name):
        if threading.current_thread() is not caller:
            meeting.wait()
        return np.array(xla_seconds if name == "xla" else 1.0)

    monkeypatch.setattr(compilers.timeit, "timeit", lambda timed, number: timed()[2])
    assert compilers._trial(run, allowed_error=9, parallel_calls=3) == verdict


@two_compilers
def test_auto_spares_small_work_the_trial(m):
    assert Engine(m._network).planned([[VAL[0]]], 100, "auto").compiler == "graph"
    assert Engine(m._network).planned([[VAL[0]]], 10**7, "auto").compiler == "auto"
