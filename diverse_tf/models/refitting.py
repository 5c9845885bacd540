"""The `Retrainer` of any library that has a `fit` of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.splits import Split
from diverse_tf.models.model import Model
from diverse_tf.models.retrainer import Retrainer, Training
from diverse_tf.models.rows import Columns, Rows

REFITTED = "refitted"
RUN_FILE = "retrained_{}"

# From the training rows, the validation rows and a seed to a plain model.
Fit = Callable[[Split, Split, int], Any]


class Refitting(Retrainer):
    """A modulation holds one `Model`. Those of a stored run have no `fit`."""

    def __init__(self, model: Model, fit: Fit | None = None) -> None:
        self.model, self.fit, self.task = model, fit, model.task
        self.identity = self.modulation_of(model.given)

    def modulation_of(self, plain: Any) -> np.ndarray:
        return np.array([replace(self.model, given=plain)], object)

    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        assert self.fit, "a stored forecast is finished"
        rows, held_out = (
            Split(tuple(own.inputs), own.labels, own.weights * own.mean_weight)
            for own in (train, val)
        )
        for rng in map(how.stream, numbers):
            drawn = rows.take(rng.integers(len(rows), size=len(rows))) if how.resample else rows
            fitted = self.fit(drawn, held_out, int(rng.integers(2**31)))
            yield {"modulation": self.modulation_of(fitted)[None]}

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        return np.array([model.predict(inputs) for [model] in modulations])

    def export(self, modulation: np.ndarray) -> Any:
        return modulation[0].given

    def described(self) -> dict[str, Any]:
        return {REFITTED: True}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def save(self, folder: Path, modulations: np.ndarray) -> None:
        for number, [model] in enumerate(modulations):
            with writing(folder / f"{RUN_FILE.format(number)}{model.suffix}") as path:
                model.save(model.given, path)
