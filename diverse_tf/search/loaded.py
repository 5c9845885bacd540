"""Set a model's knobs up on the splits, which takes one pass of the model over each."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import stratified_sample
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Rows, Scored


@dataclass(frozen=True, eq=False)
class LoadedKnobs:
    """Holds knobs with the rows that they run on.

    Attributes:
        test_knobs: the same knobs, as they suit the test rows.
        rows: the model's results on each split.
        guide: the training rows that a search sees.
        seconds: the time that loading took.
    """

    knobs: Knobs
    test_knobs: Knobs
    rows: dict[str, Rows]
    guide: Rows
    seconds: float

    def evaluate(self, split: str, modulations: Iterable[np.ndarray]) -> Iterator[Scored]:
        """Yield each modulation's scores and predictions on the split with this name."""
        knobs = self.test_knobs if split == "test" else self.knobs
        return knobs.evaluate(self.rows[split], modulations)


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
        """Run the model on each split. This first pass finds the last faults in the data."""
        began = time.perf_counter()
        splits = [data.splits[name] for name in ("train", "val", "test")]
        knobs, (train, val, test) = self.knobs.shortened(splits)
        sample = stratified_sample(train, self.search_rows, self.seed)
        # The test rows have no say in the plan, whose chunks and rounding shape the search.
        knobs = knobs.planned([sample.inputs, val.inputs], self.passes, self.compiler)
        is_whole = sample is train and self.precision == "float32"
        # The cache goes first to the rows that are passed over most.
        on_val = knobs.load_split(val, "val")
        on_train = knobs.load_split(train, "train", cached=is_whole and self.caches_train)
        guide = on_train
        if not is_whole:
            guide = knobs.load_split(sample, "train", self.precision, cached=self.caches_train)
        test_knobs = knobs.beside(test.inputs)
        rows = {"train": on_train, "val": on_val, "test": test_knobs.load_split(test, "test")}
        return LoadedKnobs(knobs, test_knobs, rows, guide, time.perf_counter() - began)
