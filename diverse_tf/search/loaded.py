"""Set a model's knobs up on the splits, which takes one pass of the model over each."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import stratified_sample
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Rows, Scored
from diverse_tf.models.speedups import planned, shortened


@dataclass(frozen=True, eq=False)
class LoadedKnobs:
    """Holds knobs with the rows that they run on.

    Attributes:
        test_evaluator: the knobs' evaluator, as it suits the test rows.
        rows: the model's results on each split.
        guide: the training rows that a search sees.
        seconds: the time that loading took.
    """

    knobs: Knobs
    test_evaluator: Evaluator
    rows: dict[str, Rows]
    guide: Rows
    seconds: float

    def evaluate(self, split: str, modulations: Iterable[np.ndarray]) -> Iterator[Scored]:
        """Yield each modulation's scores and predictions on the split with this name."""
        evaluator = self.test_evaluator if split == "test" else self.knobs.evaluator
        return evaluator.evaluate(self.rows[split], modulations)


class KnobPlan(NamedTuple):
    """Says how to set `knobs` up for about `passes` passes over the rows.

    Attributes:
        search_rows, precision: those of the `guide`. The `seed` draws its rows.
        caches_train: whether every candidate passes over the guide, which is then worth caching.
    """

    knobs: Knobs
    passes: int
    compiler: str
    search_rows: int | None = None
    precision: str = "float32"
    seed: int = 0
    caches_train: bool = False

    def load(self, data: Data) -> LoadedKnobs:
        """Run the model on each split, and return the knobs with the rows ready for a search.

        The search sees the `guide`: the training rows, or a sample of them, in the plan's
        precision. This first pass also finds the last faults in the data, and raises them.
        """
        began = time.perf_counter()
        splits = [data.splits[name] for name in ("train", "val", "test")]
        # Where it pays, a front that no knob affects, such as a frozen backbone, is run only once.
        knobs, (train, val, test) = shortened(self.knobs, splits)
        sample = stratified_sample(train, self.search_rows, self.seed)
        # The test rows have no say in the plan, whose chunks and rounding shape the search.
        inputs = [sample.inputs, val.inputs]
        knobs = planned(knobs, inputs, self.passes, self.compiler, self.precision)
        evaluator = knobs.evaluator
        is_whole = sample is train and self.precision == "float32"
        # The cache goes first to the rows that are passed over most.
        on_val = evaluator.load(val, "val")
        on_train = evaluator.load(train, "train", cached=is_whole and self.caches_train)
        guide = on_train
        if not is_whole:
            guide = evaluator.load(sample, "train", self.precision, cached=self.caches_train)
        test_evaluator = evaluator.beside(test.inputs)
        rows = {"train": on_train, "val": on_val, "test": test_evaluator.load(test, "test")}
        return LoadedKnobs(knobs, test_evaluator, rows, guide, time.perf_counter() - began)
