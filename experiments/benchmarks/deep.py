"""A candidate against the fastest plain forward pass and its floor, and ΔTVD in stages or whole.

Pixels and weights are random, which is sound for timing only.
"""

import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import click
import keras
import numpy as np
from keras import ops

from diverse_tf.data.splits import Split
from diverse_tf.film.rebuild import rebuild
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.stages import Stages
from experiments.benchmarks.floor import matrix_rates, operations
from experiments.networks.references import NETWORKS
from experiments.scales import PAPER

_PIXELS = {"cifar10": 32, "pneumoniamnist": 64, "vit": 72}
_BATCHES = (16, 64, 256)
_ROWS = 256
_POPULATION, _CANDIDATES = 6, 162
_ROUNDS = 3


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_PIXELS)))
def main(names: tuple[str, ...]) -> None:
    rate = matrix_rates().peak  # since the passes, too, are timed at their fastest
    click.echo(f"Peak matrix rate: {rate / 1e9:.0f} GFLOP/s")
    for name in names or _PIXELS:
        click.echo(measure(name, rate))


def measure(name: str, rate: float) -> str:
    pixels, rng = _PIXELS[name], np.random.default_rng(0)
    x = rng.random((_ROWS, pixels, pixels, 3), np.float32)
    recipe = replace(PAPER[name], pixels=pixels, weights=None)
    model = NETWORKS[name].build(x.shape[1:], 10, recipe)
    network = rebuild(model, latent_dim=2, seed=0, sites=NETWORKS[name].sites)
    engine = Engine(network).planned([[x]], _CANDIDATES, "auto")
    rows = engine.load(Split((x,), None), "x")
    modulations = network.modulations(rng.normal(0, 0.1, (_POPULATION, 2)))
    passes = {
        f"{compiler} at batch size {batch}": _plain_pass(model, x, compiler, batch)
        for compiler in backend.COMPILERS
        for batch in _BATCHES
    }
    fastest = min(passes, key=lambda way: min(timeit.repeat(passes[way], number=1, repeat=2)))
    # Taking turns exposes both to the same changes in the machine's load.
    rounds = [
        (
            timeit.timeit(lambda: engine.score(rows, modulations), number=1),
            timeit.timeit(passes[fastest], number=_POPULATION),
        )
        for _ in range(_ROUNDS)
    ]
    ours, plain = np.min(rounds, axis=0) / _POPULATION
    return (
        f"{NETWORKS[name].title}, {_ROWS} rows at {pixels} px: a candidate takes {ours:.2f} s "
        f"({engine.compiler}), {ours / plain:.2f} times a plain pass ({fastest}) and "
        f"{ours * rate / (_ROWS * operations(network, x)):.1f} times its floor. "
        f"In stages, ΔTVD is {_gain_of_stages(engine, x, modulations[0]):.1f} times as fast"
    )


def _gain_of_stages(engine: Engine, x: np.ndarray, modulation: np.ndarray) -> float:
    """For one member on one chunk, once both ways are traced."""
    network, rows = engine.network, engine.load(Split((x[: engine.chunk_rows],), None), "x")
    each = np.stack([modulation, *(network.without(modulation, s) for s in network.channels)])
    in_stages = partial(Stages(engine).without_each_site, rows, modulation)
    in_stages()
    whole = timeit.timeit(lambda: engine.score(rows, each), number=1)
    return whole / timeit.timeit(in_stages, number=1)


def _plain_pass(model: keras.Model, x: np.ndarray, compiler: str, batch: int) -> Callable[[], Any]:
    forward = backend.compiled(partial(model, training=False), model.weights, xla=compiler == "xla")
    batches = [ops.convert_to_tensor(part) for part in np.split(x, len(x) // batch)]
    return lambda: [ops.convert_to_numpy(forward(part)) for part in batches]


if __name__ == "__main__":
    main()
