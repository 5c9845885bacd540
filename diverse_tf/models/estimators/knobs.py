"""Leaf values and coefficients as `Knobs`, through whatever the user has put around them."""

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
from diverse_tf.models.estimators.links import Link, likely_links
from diverse_tf.models.estimators.terms import Terms
from diverse_tf.models.estimators.wrappers import inside
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.knobs import Cost, KnobOptions, Knobs, Weigh
from diverse_tf.models.rows import Rows

_SCALING, _TIES = "scaling_{}", "ties_{}"
_PART_TERMS = 2**22
_CHUNK_ROWS = 4096
_TERMS_A_SECOND = 1e9
_PROBE_ROWS = 256
_PROBE = 0.02
_TOLERANCE = 2e-4  # in a probability, or in a quantity's spread


class Hidden(NamedTuple):
    """Each core's `Reach`."""

    reaches: list[Reach]
    shared: bool = False


class TermKnobs(Knobs):
    """Once it is `shortened`, its inputs are the arrays of each core's `Reach`."""

    def __init__(
        self,
        model: FittedModel,
        asked: KnobOptions,
        stored: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """The model's sample of rows tells how far each knob may move, unless that is `stored`."""
        self.model, self.task, self._is_shortened = model, model.task, False
        self._inner, self._probe = inside(model.given), [own[:_PROBE_ROWS] for own in model.sample]
        self._cores: list[Any] = [core_of(own.model) for own in self._inner]
        if not all(self._cores):
            raise NoKnobsError.of(self._inner[0].model)
        try:
            self._set_up(asked, stored or {})
        except Exception as error:  # a variant of the library's that works in another way
            cause = f"its scores are no plain sum of its {self._cores[0].terms_name}"
            raise NoKnobsError.of(self._inner[0].model, f"{cause} ({brief(error)})") from error

    def _set_up(self, asked: KnobOptions, stored: Mapping[str, np.ndarray]) -> None:
        """It ends by proving itself on a random member."""
        reaches, own = self._reaches(self.model.sample), self.model.predict(self.model.sample)
        self._unit = 1.0 if self.task.shape else float(own.std()) or 1.0
        self._link, self._terms = self._fitting_link(reaches, own), []
        for at, (core, reach) in enumerate(zip(self._cores, reaches, strict=True)):
            scaling, ties = stored.get(_SCALING.format(at)), stored.get(_TIES.format(at))
            if scaling is None:
                scaling = core.scaling(reach, 1.0 if self.task.shape else reach.raw.std() or 1.0)
                ties = core.ties
            elif ties is None:
                ties = core.ties_of_a_run(len(scaling))
            self._terms.append(Terms(core, scaling.astype(np.float32), ties))
        size = sum(terms.size for terms in self._terms)
        super().__init__(self.task, np.zeros((1, size), np.float32), asked)
        self.export(np.random.default_rng(0).uniform(-_PROBE, _PROBE, (1, size)))

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        def past_the_front(split: Split) -> Split:
            return replace(
                split, inputs=tuple(a for own in self._reaches(split.inputs) for a in own)
            )

        other = copy(self)
        other._is_shortened = True
        return other, [*map(past_the_front, splits)]

    def prefix(self, inputs: Sequence[np.ndarray], rows: Any) -> Hidden:
        return Hidden(self._reaches([array[rows] for array in inputs]))

    def repeated(self, hidden: Hidden, times: int) -> Hidden:
        return hidden._replace(shared=True)

    def logits(self, hidden: Hidden, modulations: np.ndarray) -> np.ndarray:
        return self._link.logits(self._raws(hidden, self._changes(modulations)))

    def slopes(self, hidden: Hidden, modulations: np.ndarray, weigh: Weigh) -> tuple[Any, Any]:
        logits = self._link.logits(raws := self._raws(hidden, self._changes(modulations)))
        weights, other = weigh(logits)
        back = self._link.back(raws, logits, np.broadcast_to(weights, logits.shape))
        each = zip(self._terms, hidden.reaches, back, strict=True)
        found = [terms.slopes(reach, own, hidden.shared) for terms, reach, own in each]
        return np.concatenate(found, axis=1)[:, None], other

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        if len(modulations) == 1 and not modulations.any() and not self._is_shortened:
            return self.model.predict(inputs).astype(np.float32)[None]  # it needs no leaves
        out = np.empty((len(modulations), len(inputs[0]), *self.task.shape), np.float32)
        changes = self._changes(modulations)
        for part in self._parts(len(inputs[0])):
            hidden = self.repeated(self.prefix(inputs, part), len(modulations))
            out[:, part] = self._predictions(self._link, self._raws(hidden, changes))
        return out

    def on_each(self, rows: Rows, modulations: np.ndarray) -> Iterator[tuple[np.ndarray, None]]:
        return ((own, None) for own in self.predict(rows.inputs, modulations))

    def export(self, modulation: np.ndarray) -> Any:
        plain, changes = fitted_copy(self.model.given), self._changes(modulation[None])
        for terms, inner, [own] in zip(self._terms, inside(plain), changes, strict=True):
            terms.core.shifted(inner.model, own.astype(float))
        whole = copy(self)
        whole._is_shortened = False
        [ours] = whole.predict(self._probe, modulation[None])
        if not self._agree(ours, self.model.twin(plain, self._probe).predict(self._probe)):
            raise DiverseError("The exported model does not predict what was measured.")
        return plain

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        slots = sum(core.slots for core in self._cores)
        return Cost(slots, _CHUNK_ROWS, slots / _TERMS_A_SECOND)

    def facts(self) -> dict[str, Any]:
        return {"varied": {"terms": self._cores[0].terms_name, "count": self.identity.size}}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        arrays = {"modulations": modulations.astype(np.float32, copy=False)}
        for at, terms in enumerate(self._terms):
            arrays |= {_SCALING.format(at): terms.scaling, _TIES.format(at): terms.ties}
        return arrays

    def _parts(self, count: int) -> Iterator[slice]:
        size = max(_PART_TERMS // sum(core.slots for core in self._cores), 1)
        return (slice(start, start + size) for start in range(0, count, size))

    def _reaches(self, inputs: Sequence[np.ndarray]) -> list[Reach]:
        if self._is_shortened:
            step = len(Reach._fields)
            return [Reach(*inputs[at : at + step]) for at in range(0, len(inputs), step)]
        parts = []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            for part in self._parts(len(inputs[0])):
                x = self.model.taken([array[part] for array in inputs])
                pairs = zip(self._cores, self._inner, strict=True)
                parts.append([core.reach(inner.fed(x)) for core, inner in pairs])
        return [*map(Reach.joined, zip(*parts, strict=True))]

    def _changes(self, modulations: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([terms.size for terms in self._terms])[:-1]
        thetas = np.split(modulations[:, 0].astype(np.float32, copy=False), ends, axis=1)
        return [terms.changes(theta) for terms, theta in zip(self._terms, thetas, strict=True)]

    def _raws(self, hidden: Hidden, changes: Sequence[np.ndarray]) -> list[np.ndarray]:
        each = zip(self._terms, hidden.reaches, changes, strict=True)
        return [terms.raw(reach, own, hidden.shared) for terms, reach, own in each]

    def _predictions(self, link: Link, raws: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([self.task.predict(own, self.ops) for own in link.logits(raws)])

    def _fitting_link(self, reaches: Sequence[Reach], own: np.ndarray) -> Link:
        raws = [reach.raw[None] for reach in reaches]
        with np.errstate(all="ignore"):
            for link in likely_links(self._inner, self.task):
                if self._agree(self._predictions(link, raws)[0], own):
                    return link
        raise DiverseError("its predictions do not follow from them in a known way")

    def _agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """But for a row in a hundred, which may round across a step of a calibration."""
        if first.shape != second.shape:
            return False
        allowed = _TOLERANCE * self._unit + 1e-6 * np.abs(second)
        return bool(np.mean(np.abs(first - second) <= allowed) >= 0.99)
