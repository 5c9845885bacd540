"""Expose leaf values and coefficients as `Knobs`, through any wrappers around the model."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, NoKnobsError, brief
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.core import Reach
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.linear_form import linear_form_of
from diverse_tf.models.estimators.links import Link, likely_links
from diverse_tf.models.estimators.terms import Terms
from diverse_tf.models.estimators.wrappers import inside
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.knobs import Cost, KnobOptions, Knobs, Weigh
from diverse_tf.models.linear_form import LinearForm
from diverse_tf.models.numpy_evaluator import NumpyEvaluator

_SCALING, _TIES = "scaling_{}", "ties_{}"
_CHUNK_TERMS = 2**22
_CHUNK_ROWS = 4096
_TERMS_A_SECOND = 1e9
_PROBE_ROWS = 256
_PROBE = 0.02
_TOLERANCE = 2e-4  # in a probability, or in a quantity's spread


class Hidden(NamedTuple):
    """Holds each core's `Reach`, and whether all the members share the same rows."""

    reaches: list[Reach]
    shared: bool = False


class TermKnobs(Knobs):
    """Varies the leaf values or coefficients of an estimator.

    Once it is `shortened`, its inputs are the arrays of each core's `Reach`.
    """

    def __init__(
        self,
        model: FittedModel,
        options: KnobOptions,
        stored: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Find the model's knobs, or raise `NoKnobsError` if its scores are no sum of terms.

        Each model inside the wrappers has a *core*, which gives its *terms*: its leaf values or
        coefficients. The knobs are scaled on the model's sample of rows, unless `stored` has the
        arrays that a run kept from the method of that name.
        """
        self.model = model
        self.task = model.task
        self._is_shortened = False
        self._inner_models = inside(model.wrapped)
        self._probe = [array[:_PROBE_ROWS] for array in model.sample]
        self._cores: list[Any] = [core_of(inner.model) for inner in self._inner_models]
        if not all(self._cores):
            raise NoKnobsError.of(self._inner_models[0].model)
        try:
            self._set_up(options, stored or {})
        except Exception as error:  # the library has variants that work in other ways
            cause = f"its scores are no plain sum of its {self._cores[0].terms_name}"
            raise NoKnobsError.of(
                self._inner_models[0].model, f"{cause} ({brief(error)})"
            ) from error

    def _set_up(self, options: KnobOptions, stored: Mapping[str, np.ndarray]) -> None:
        """Find the link and each core's terms, then check them by exporting a random member.

        The link turns raw scores into logits. A core's `scaling` says how far θ moves each knob,
        and its `ties` which knob moves each term. Both are taken from `stored`, if it has them.
        """
        reaches = self._reaches(self.model.sample)
        predictions = self.model.sample_predictions
        # A regression's task has no shape, and its sizes are relative to the predictions' spread.
        self._unit = 1.0 if self.task.shape else float(predictions.std()) or 1.0
        self._link = self._matching_link(reaches, predictions)
        self._terms = []
        for index, (core, reach) in enumerate(zip(self._cores, reaches, strict=True)):
            scaling = stored.get(_SCALING.format(index))
            ties = stored.get(_TIES.format(index))
            if scaling is None:
                scaling = core.scaling(reach, 1.0 if self.task.shape else reach.raw.std() or 1.0)
                ties = core.ties
            elif ties is None:
                ties = core.ties_of_a_run(len(scaling))
            self._terms.append(Terms(core, scaling.astype(np.float32), ties))
        size = sum(terms.size for terms in self._terms)
        super().__init__(self.task, np.zeros((1, size), np.float32), options)
        # This raises if the exported model does not predict what the terms say.
        self.export(np.random.default_rng(0).uniform(-_PROBE, _PROBE, (1, size)))

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Return knobs that read each row's `Reach`, and splits of those, as `CachesFront` asks."""

        def with_reaches(split: Split) -> Split:
            return replace(
                split,
                inputs=tuple(array for reach in self._reaches(split.inputs) for array in reach),
            )

        shortened = copy(self)
        shortened._is_shortened = True
        return shortened, [*map(with_reaches, splits)]

    def prefix(self, inputs: Sequence[np.ndarray], rows: Any) -> Hidden:
        return Hidden(self._reaches([array[rows] for array in inputs]))

    def repeated(self, hidden: Hidden, times: int) -> Hidden:
        return hidden._replace(shared=True)

    def logits(self, hidden: Hidden, modulations: np.ndarray) -> np.ndarray:
        return self._link.logits(self._raw_scores(hidden, self._changes(modulations)))

    def logit_gradients(
        self, hidden: Hidden, modulations: np.ndarray, weigh: Weigh
    ) -> tuple[Any, Any]:
        """Return the gradient in θ of each modulation's weighted sum of logits, and an extra.

        `weigh(logits)` gives the weights and the extra, which is passed on unchanged. The weights
        go back through the link to each core's raw scores, and from there to its knobs.
        """
        raws = self._raw_scores(hidden, self._changes(modulations))
        logits = self._link.logits(raws)
        weights, auxiliary = weigh(logits)
        raw_weights = self._link.back(raws, logits, np.broadcast_to(weights, logits.shape))
        per_core = zip(self._terms, hidden.reaches, raw_weights, strict=True)
        gradients = [
            terms.logit_gradients(reach, core_weights, hidden.shared)
            for terms, reach, core_weights in per_core
        ]
        return np.concatenate(gradients, axis=1)[:, None], auxiliary

    @property
    def evaluator(self) -> Evaluator:
        return NumpyEvaluator(self, self._predict, members_at_once=None)

    def _predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Predict under all the modulations at once, a chunk of rows at a time."""
        if len(modulations) == 1 and not modulations.any() and not self._is_shortened:
            return self.model.predict(inputs).astype(np.float32)[None]  # it needs no leaves
        predictions = np.empty((len(modulations), len(inputs[0]), *self.task.shape), np.float32)
        changes = self._changes(modulations)
        for chunk in self._row_chunks(len(inputs[0])):
            hidden = self.repeated(self.prefix(inputs, chunk), len(modulations))
            predictions[:, chunk] = self._predictions(self._link, self._raw_scores(hidden, changes))
        return predictions

    def export(self, modulation: np.ndarray) -> Any:
        """Return a copy of the user's model whose terms are changed by one modulation.

        Refuse if, on a few sample rows, the copy does not predict what these knobs compute.
        """
        exported = fitted_copy(self.model.wrapped)
        changes = self._changes(modulation[None])
        for terms, inner, [core_changes] in zip(
            self._terms, inside(exported), changes, strict=True
        ):
            terms.core.shifted(inner.model, core_changes.astype(float))
        # The probe holds the model's own inputs, which shortened knobs cannot read.
        unshortened = copy(self)
        unshortened._is_shortened = False
        [measured] = unshortened._predict(self._probe, modulation[None])
        if not self._agree(measured, self.model.twin(exported, self._probe).predict(self._probe)):
            raise DiverseError("The exported model does not predict what was measured.")
        return exported

    def linear_form(self) -> LinearForm:
        """Return the model as `HasLinearForm` asks."""
        return linear_form_of(self.model, self._link)

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        slots = sum(core.slots for core in self._cores)
        reach_seconds = sum(core.slots * core.slot_seconds for core in self._cores)
        return Cost(slots, _CHUNK_ROWS, slots / _TERMS_A_SECOND, reach_seconds)

    def facts(self) -> dict[str, Any]:
        return {"varied": {"terms": self._cores[0].terms_name, "count": self.identity.size}}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        arrays = {"modulations": modulations.astype(np.float32, copy=False)}
        for index, terms in enumerate(self._terms):
            arrays |= {_SCALING.format(index): terms.scaling, _TIES.format(index): terms.ties}
        return arrays

    def _row_chunks(self, count: int) -> Iterator[slice]:
        size = max(_CHUNK_TERMS // sum(core.slots for core in self._cores), 1)
        return (slice(start, start + size) for start in range(0, count, size))

    def _reaches(self, inputs: Sequence[np.ndarray]) -> list[Reach]:
        """Return each core's `Reach` on these inputs: its raw scores, and the terms in them.

        Once the knobs are `shortened`, the inputs are those arrays already, core after core.
        """
        if self._is_shortened:
            step = len(Reach._fields)
            return [Reach(*inputs[start : start + step]) for start in range(0, len(inputs), step)]
        chunk_reaches = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            for chunk in self._row_chunks(len(inputs[0])):
                x = self.model.taken([array[chunk] for array in inputs])
                pairs = zip(self._cores, self._inner_models, strict=True)
                chunk_reaches.append([core.reach(inner.fed(x)) for core, inner in pairs])
        return [*map(Reach.joined, zip(*chunk_reaches, strict=True))]

    def _changes(self, modulations: np.ndarray) -> list[np.ndarray]:
        """Return the changes to each core's terms under these modulations."""
        ends = np.cumsum([terms.size for terms in self._terms])[:-1]
        thetas = np.split(modulations[:, 0].astype(np.float32, copy=False), ends, axis=1)
        return [terms.changes(theta) for terms, theta in zip(self._terms, thetas, strict=True)]

    def _raw_scores(self, hidden: Hidden, changes: Sequence[np.ndarray]) -> list[np.ndarray]:
        per_core = zip(self._terms, hidden.reaches, changes, strict=True)
        return [
            terms.raw(reach, core_changes, hidden.shared) for terms, reach, core_changes in per_core
        ]

    def _predictions(self, link: Link, raws: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(
            [self.task.predict(logits, self.backend.ops) for logits in link.logits(raws)]
        )

    def _matching_link(self, reaches: Sequence[Reach], predictions: np.ndarray) -> Link:
        """Return the first link that turns the raw scores into the model's `predictions`."""
        raws = [reach.raw[None] for reach in reaches]
        with np.errstate(all="ignore"):
            for link in likely_links(self._inner_models, self.task):
                if self._agree(self._predictions(link, raws)[0], predictions):
                    return link
        raise DiverseError("its predictions do not follow from them in a known way")

    def _agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Return whether two sets of predictions match.

        One in a hundred may differ, since a row may round across a step of a calibration.
        """
        if first.shape != second.shape:
            return False
        tolerance = _TOLERANCE * self._unit + 1e-6 * np.abs(second)
        return bool(np.mean(np.abs(first - second) <= tolerance) >= 0.99)
