"""`method="rays"`: random directions over all channels, each taken to the edge of the set."""

from collections.abc import Iterator, Mapping

import numpy as np

from diverse_tf.engine.evaluation import Engine, Rows
from diverse_tf.search.checkpoint import Columns, stored_generation
from diverse_tf.search.edge import site_scales, to_edge
from diverse_tf.search.settings import Settings

_TOGETHER = 8
_STREAM = 6


def generations(
    engine: Engine, train: Rows, val: Rows, settings: Settings, done: Mapping[str, np.ndarray]
) -> Iterator[Columns]:
    scales = site_scales(engine, train, val, settings.epsilon, settings.seed)
    for generation, first in enumerate(range(0, settings.candidates, _TOGETHER)):
        if columns := stored_generation(done, generation):
            yield columns
            continue
        count = min(_TOGETHER, settings.candidates - first)
        rng = np.random.default_rng([settings.seed, _STREAM, generation])
        steps = scales * rng.standard_normal((count, *scales.shape))
        edge = to_edge(engine, val, steps, settings.epsilon)
        yield {"generation": np.full(count, generation), **edge.columns()}
