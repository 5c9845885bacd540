"""`method="rays"` takes random directions over all channels to the edge of the set."""

from collections.abc import Iterator

import numpy as np

from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.edge import site_scales, to_edge
from diverse_tf.sets.rules import Rule

_GENERATION_SIZE = 8
_STREAM = 6


class Rays(Search):
    """Draw random directions, and stretch each to the edge of the set."""

    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """Yield generations of random directions, each stretched until it nears ε or a guard.

        A generation that an interrupted run has stored is yielded as it was.
        """
        scales = site_scales(data.judge, knobs, data.train, self.seed)
        for generation, first in enumerate(range(0, self.candidates, _GENERATION_SIZE)):
            if columns := data.stored(generation):
                yield columns
                continue
            count = min(_GENERATION_SIZE, self.candidates - first)
            rng = np.random.default_rng([self.seed, _STREAM, generation])
            steps = scales * rng.standard_normal((count, *scales.shape))
            yield to_edge(data.judge, steps)
