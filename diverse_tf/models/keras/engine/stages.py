"""Cut a network into stages, so that a change to a late site runs only the last of them."""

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

# A stage costs a call. With eight, the work is within an eighth of that with one for each site.
_MOST_STAGES = 8


class Stages:
    """These are consecutive compiled parts of a network, which together trace each step once.

    `first` maps each site to the first stage that it affects.
    """

    def __init__(self, engine: Engine) -> None:
        """Cut the network where sites begin to act, into at most `_MOST_STAGES` compiled stages."""
        self.engine = engine
        network = engine.network
        self._fused = Fused(network, CALLS[engine.compiler])
        steps = network.suffix_steps
        site_positions = self._fused.first_positions()
        possible_cuts = sorted(
            position for position in {*site_positions.values()} - {0} if _can_cut(steps, position)
        )
        cuts = [0, *possible_cuts][:: len(possible_cuts) // _MOST_STAGES + 1]
        self.first = {
            site: bisect_right(cuts, position) - 1 for site, position in site_positions.items()
        }
        # The tensors that enter each stage. The final None makes the last stage predict.
        boundaries = [
            network.suffix_inputs,
            *(_read_from(steps, position) for position in cuts[1:]),
            None,
        ]
        self._stages = [
            backend.compiled(
                partial(self._run, steps[start:end], *inputs_and_outputs),
                network.graph.weights,
                xla=engine.compiler == "xla",
            )
            for (start, end), inputs_and_outputs in zip(
                pairwise([*cuts, len(steps)]), pairwise(boundaries), strict=True
            )
        ]

    def without_each_site(self, rows: Rows, modulation: np.ndarray) -> np.ndarray:
        """Return a member's predictions, then those with each site off: (1 + sites, rows, ...).

        The member is run once, and each stage's input is kept. A run with one site off then resumes
        at the first stage that this site affects.
        """
        engine = self.engine
        network = engine.network
        all_on = ops.convert_to_tensor(modulation)
        one_off = [
            ops.convert_to_tensor(network.without(modulation, site)) for site in network.channels
        ]
        first_stages = [self.first.get(site, 0) for site in network.channels]
        out = np.empty((1 + len(first_stages), *rows.reference.shape), np.float32)
        with ThreadPoolExecutor(engine.parallel_calls) as pool:
            for chunk in rows.chunks:
                stage_inputs = [engine.hidden_in(rows.inputs, chunk)]
                for stage in self._stages:
                    stage_inputs.append(stage(stage_inputs[-1], all_on))
                ablated = pool.map(partial(self._resume, stage_inputs), first_stages, one_off)
                part = out[:, chunk.start : chunk.start + engine.chunk_rows]
                part[:] = backend.to_host([stage_inputs[-1], *ablated])[:, : part.shape[1]]
        return out

    def _resume(self, stage_inputs: Sequence[Any], first_stage: int, modulation: Any) -> Any:
        hidden = stage_inputs[first_stage]
        for stage in self._stages[first_stage:]:
            hidden = stage(hidden, modulation)
        return hidden

    def _run(
        self, steps: Sequence[Step], inputs: Any, outputs: Any, hidden: Any, modulation: Any
    ) -> Any:
        """Return a stage's `outputs` with their masks, or the predictions for the last stage."""
        network = self.engine.network
        call = self._fused.applying(modulation)
        known = {value: masked(*pair) for value, pair in zip(inputs, hidden, strict=True)}
        if outputs is not None:
            return [(x, mask_of(x)) for x in replay(steps, known, outputs, call)]
        [scores] = replay(steps, known, [network.head.scores], call)
        return network.task.predict(network.head.logits(scores), ops)


def _read_from(steps: Sequence[Step], cut: int) -> list[Value]:
    """Return the values that the steps from `cut` onwards read from earlier steps."""
    produced = {value for step in steps[cut:] for value in step.outputs}
    return [*dict.fromkeys(x for step in steps[cut:] for x in step.inputs if x not in produced)]


def _can_cut(steps: Sequence[Step], cut: int) -> bool:
    """Return whether only rows of floats cross the `cut`.

    Anything else, such as a size, would no longer be known while tracing.
    """
    produced = {value for step in steps[:cut] for value in step.outputs}
    crossing = produced.intersection(_read_from(steps, cut))
    return all(x.shape[:1] == (None,) and "float" in x.dtype for x in crossing)
