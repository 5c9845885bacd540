"""A search from outside the package. docs/reference/architecture.md has its like."""

from dataclasses import dataclass

import numpy as np

from diverse_tf.search import Search, register


@dataclass(frozen=True, kw_only=True)
class Nudges(Search):
    size: float = 0.1

    def run(self, knobs, data, rule):
        rng, identity = np.random.default_rng(self.seed), knobs.identity
        for _ in range(self.candidates):
            yield {"modulation": identity + rng.normal(0, self.size, (1, *identity.shape))}


register("nudges", Nudges)
