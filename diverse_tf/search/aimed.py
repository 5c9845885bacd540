"""`method="aimed"`: each member is steered at training rows that no earlier one flips."""

from collections.abc import Iterator

import numpy as np

from diverse_tf.data.row_views import picked
from diverse_tf.engine.evaluation import Engine, Rows
from diverse_tf.engine.gradients import Aim, Gradients
from diverse_tf.search.base import Columns, Search, SearchData
from diverse_tf.search.edge import site_scales, to_edge
from diverse_tf.search.steering import Steering, top_classes
from diverse_tf.sets.rules import Rule

_MOST_ROWS = 12_000
# One member in this many flips as many rows as it can, whatever the others flip.
_WIDE_EVERY = 16
_WIDE_SHARE = 0.25
_START_NOISE = 0.1
_STREAM = 7


class _Targets:
    """The training rows that are nearest to a decision boundary, and what became of each."""

    def __init__(self, engine: Engine, train: Rows) -> None:
        weighted = train.reference * engine.network.task.class_weights
        ranked = np.log(np.maximum(np.sort(weighted, axis=1)[:, -2:], 1e-30))
        margins = ranked[:, 1] - ranked[:, 0]
        nearest = np.argsort(margins, kind="stable")[:_MOST_ROWS]
        self.rows = engine.load(
            [picked(array, nearest) for array in train.inputs], None, "train", train.precision
        )
        self.margins, self.classes = margins[nearest], top_classes(weighted[nearest])
        self.flipped, self.attempts = np.zeros(len(nearest), bool), np.zeros(len(nearest))

    def choose(self, count: int) -> np.ndarray:
        """The easiest row that is still unflipped, and the next ones between the same classes."""
        if self.flipped.all():
            self.flipped[:] = False
        difficulty = (self.margins + 1) * (1 + self.attempts)
        waiting = np.flatnonzero(~self.flipped)
        waiting = waiting[np.argsort(difficulty[waiting], kind="stable")]
        alike = (self.classes[:, waiting] == self.classes[:, waiting[:1]]).all(axis=0)
        chosen = waiting[alike][:count]
        self.attempts[chosen] += 1
        return chosen

    def wide(self) -> np.ndarray:
        return np.arange(max(round(_WIDE_SHARE * len(self.rows)), 1))

    def flips(self, engine: Engine, modulations: np.ndarray) -> np.ndarray:
        probs = np.empty((len(modulations), *self.rows.reference.shape), np.float32)
        engine.score(self.rows, modulations, out=probs)
        return engine.network.task.decide(probs) != self.classes[0]


class Aimed(Search):
    def run(self, engine: Engine, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """A generation keeps which rows it flips, so a resumed search chooses the same."""
        train, val = data.train, data.val
        scales = site_scales(engine, train, val, rule.epsilon, self.seed)
        steering = Steering(Gradients(engine, scales, train.precision), train, rule.epsilon)
        targets, effort = _Targets(engine, train), steering.effort

        def aims(
            pools: list[np.ndarray], wide: np.ndarray, rng: np.random.Generator
        ) -> Iterator[Aim]:
            count = effort.aimed_rows
            while True:
                rows = [
                    rng.choice(p, count) if len(p) > count else np.resize(p, count) for p in pools
                ]
                yield steering.gradients.aim(
                    targets.rows.inputs, np.array(rows), targets.classes, wide
                )

        for generation, first in enumerate(range(0, self.candidates, effort.members)):
            # The last generation is as large as the others, so that nothing is compiled again.
            wide = (first + np.arange(effort.members)) % _WIDE_EVERY == 0
            pools = [targets.wide() if w else targets.choose(effort.aimed_rows) for w in wide]
            if not (columns := data.stored(generation)):
                rng = np.random.default_rng([self.seed, _STREAM, generation])
                start = rng.normal(0, _START_NOISE, (effort.members, *scales.shape))
                directions = steering.steer(start, aims(pools, wide, rng), rng, effort.steps)
                count = min(effort.members, self.candidates - first)
                edge = to_edge(engine, val, scales * directions[:count], rule.epsilon)
                columns = {"wide": wide[:count], **edge.columns()}
                columns["flips"] = np.packbits(targets.flips(engine, edge.modulations), axis=1)
            flips = np.unpackbits(columns["flips"], axis=1, count=len(targets.flipped))
            targets.flipped |= flips.any(axis=0)
            yield columns
