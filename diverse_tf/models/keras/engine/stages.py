"""A network in consecutive stages, so that a change to a late site runs only the last of them."""

from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from keras import ops

from diverse_tf.film.graph.masks import mask_of, masked
from diverse_tf.film.graph.steps import Step, Value, replay
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.compilers import CALLS
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.fusion import Fused
from diverse_tf.models.rows import Rows

# Each costs a call. With eight, the work is within an eighth of that with a stage for each site.
_MOST_STAGES = 8


class Stages:
    """They trace each step once in all. `first` has, by site, the first stage that it reaches."""

    def __init__(self, engine: Engine) -> None:
        self.engine, network = engine, engine.network
        self._fused, steps = Fused(network, CALLS[engine.compiler]), network.suffix_steps
        acts_at = self._fused.first_positions()
        possible = sorted(at for at in {*acts_at.values()} - {0} if _can_cut(steps, at))
        cuts = [0, *possible][:: len(possible) // _MOST_STAGES + 1]
        self.first = {site: bisect_right(cuts, at) - 1 for site, at in acts_at.items()}
        crossing = [network.suffix_inputs, *(_read_from(steps, at) for at in cuts[1:]), None]
        self._stages = [
            backend.compiled(
                partial(self._run, steps[start:end], *ends),
                network.graph.weights,
                xla=engine.compiler == "xla",
            )
            for (start, end), ends in zip(
                pairwise([*cuts, len(steps)]), pairwise(crossing), strict=True
            )
        ]

    def without_each_site(self, rows: Rows, modulation: np.ndarray) -> np.ndarray:
        """A member's predictions, and then those with each site off, (1 + sites, rows, ...)."""
        engine, network = self.engine, self.engine.network
        own = ops.convert_to_tensor(modulation)
        one_off = [ops.convert_to_tensor(network.without(modulation, s)) for s in network.channels]
        firsts = [self.first.get(site, 0) for site in network.channels]
        out = np.empty((1 + len(firsts), *rows.reference.shape), np.float32)
        with ThreadPoolExecutor(engine.parallel_calls) as pool:
            for chunk in rows.chunks:
                reaching = [engine.hidden_in(rows.inputs, chunk)]
                for stage in self._stages:
                    reaching.append(stage(reaching[-1], own))
                ablated = pool.map(partial(self._from, reaching), firsts, one_off)
                part = out[:, chunk.start : chunk.start + engine.chunk_rows]
                part[:] = backend.to_host([reaching[-1], *ablated])[:, : part.shape[1]]
        return out

    def _from(self, reaching: Sequence[Any], first: int, modulation: Any) -> Any:
        hidden = reaching[first]
        for stage in self._stages[first:]:
            hidden = stage(hidden, modulation)
        return hidden

    def _run(
        self, steps: Sequence[Step], given: Any, wanted: Any, hidden: Any, modulation: Any
    ) -> Any:
        """The `wanted` tensors with their masks, or for the last stage the predictions."""
        network, call = self.engine.network, self._fused.applying(modulation)
        known = {value: masked(*pair) for value, pair in zip(given, hidden, strict=True)}
        if wanted is not None:
            return [(x, mask_of(x)) for x in replay(steps, known, wanted, call)]
        [scores] = replay(steps, known, [network.head.scores], call)
        return network.task.predict(network.head.logits(scores), ops)


def _read_from(steps: Sequence[Step], at: int) -> list[Value]:
    """What the steps from there on read of earlier ones."""
    own = {value for step in steps[at:] for value in step.outputs}
    return [*dict.fromkeys(x for step in steps[at:] for x in step.inputs if x not in own)]


def _can_cut(steps: Sequence[Step], at: int) -> bool:
    """Only rows of floats may cross: a size, say, would no longer be known while tracing."""
    made = {value for step in steps[:at] for value in step.outputs}
    crossing = made.intersection(_read_from(steps, at))
    return all(x.shape[:1] == (None,) and "float" in x.dtype for x in crossing)
