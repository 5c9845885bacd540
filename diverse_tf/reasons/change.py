"""A small change to a case that turns its decision, in the model and in nearly all retrainings.

It needs no gradient. Each round draws many changes, has the model sift them, and asks the
retrainings only about those that are left.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from diverse_tf.reasons.cells import Cells, Columns
from diverse_tf.reasons.changeable import Moves

# By how much some models give the other decision, (models, rows).
Margins = Callable[[Cells], np.ndarray]

_ROUNDS, _DRAWN, _ASKED, _PARENTS = 4, 2048, 192, 6
_DEVIATIONS = 2.0
_A_COLUMN = 0.1  # what each one that moves adds to the distance, so that few do
_STREAM = 16


@dataclass(frozen=True, eq=False)
class ChangeSearch:
    """A change is a place among the `moves` of each column."""

    columns: Columns
    case: Cells
    moves: Mapping[str, Moves]

    def nearest(self, model: Margins, runs: Margins | None, seed: int) -> np.ndarray | None:
        """Without `runs`, for the model alone."""
        rng = np.random.default_rng([seed, _STREAM])
        kept, safety = np.zeros((0, len(self.moves)), int), np.zeros(0)
        for _ in range(_ROUNDS):
            drawn = self._near(kept, rng) if len(kept) else self._anywhere(rng)
            drawn = np.unique(drawn, axis=0)
            if (safety > 0).any():
                drawn = drawn[self._costs(drawn) < self._costs(kept[:1])]
            if not len(drawn):
                break
            drawn, own = self._sifted(drawn, model(self.cells(drawn))[0])
            if runs and (turns := own > 0).any():
                margins = runs(self.cells(drawn[turns]))
                own[turns] = margins.mean(axis=0) - _DEVIATIONS * margins.std(axis=0, ddof=1)
                own[~turns] = -np.inf
            elif runs:
                own -= 1e6  # behind any that the model takes
            kept, safety = np.vstack([kept, drawn]), np.append(safety, own)
            best = np.lexsort([np.where(safety > 0, self._costs(kept), -safety), safety <= 0])
            kept, safety = kept[best[:_PARENTS]], safety[best[:_PARENTS]]
        return kept[0] if (safety > 0).any() else None

    def cells(self, changes: np.ndarray) -> Cells:
        pairs = zip(self.moves.items(), changes.T, strict=True)
        return self.columns.changed(self.case, {name: own.values[at] for (name, own), at in pairs})

    def values(self, change: np.ndarray) -> dict[str, object]:
        pairs = zip(self.moves.items(), change, strict=True)
        return {name: own.values[at] for (name, own), at in pairs if at != own.own}

    def distances(self, changes: np.ndarray) -> np.ndarray:
        pairs = zip(self.moves.values(), changes.T, strict=True)
        return np.sum([own.distances[at] for own, at in pairs], axis=0)

    def _costs(self, changes: np.ndarray) -> np.ndarray:
        return self.distances(changes) + _A_COLUMN * (changes != self._own).sum(axis=1)

    @property
    def _own(self) -> np.ndarray:
        return np.array([own.own for own in self.moves.values()])

    def _sifted(self, drawn: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each cost, the one that the model is surest of. If it takes none, the closest."""
        turning = np.flatnonzero(margins > 0)
        by_cost = turning[np.argsort(self._costs(drawn[turning]), kind="stable")]
        parts = np.array_split(by_cost, max(min(len(by_cost), _ASKED), 1))
        best = [own[margins[own].argmax()] for own in parts if len(own)]
        chosen = best or np.argsort(-margins)[:_PARENTS]
        return drawn[chosen], margins[chosen].astype(float)

    def _anywhere(self, rng: np.random.Generator) -> np.ndarray:
        """Most move one column or two."""
        count = len(self.moves)
        moving = np.minimum(rng.geometric(0.45, (_DRAWN, 1)), count)
        is_moved = rng.permuted(np.arange(count) < moving, axis=1)
        places = np.transpose([_spread(own, rng) for own in self.moves.values()])
        return np.where(is_moved, places, self._own)

    def _near(self, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each column of a parent is kept, stretched, put back or drawn anew."""
        drawn = parents[rng.integers(len(parents), size=_DRAWN)]
        for column, own in zip(drawn.T, self.moves.values(), strict=True):
            luck = rng.random(_DRAWN)
            if own.is_ordered:
                signed = own.distances * np.sign(np.arange(len(own.values)) - own.own)
                stretched = _at(signed, signed[column] * rng.lognormal(-0.1, 0.3, _DRAWN))
                column[:] = np.where(luck < 0.55, stretched, column)
            column[:] = np.select([luck > 0.88, luck > 0.7], [own.own, _spread(own, rng)], column)
        return drawn


def _spread(moves: Moves, rng: np.random.Generator) -> np.ndarray:
    """Short steps as often as long ones, however the training rows bunch."""
    if not moves.is_ordered:
        return rng.integers(len(moves.values), size=_DRAWN)
    signed = moves.distances * np.sign(np.arange(len(moves.values)) - moves.own)
    ends = [end for end in signed[[0, -1]] if end] or [0.0]
    return _at(signed, rng.choice(ends, _DRAWN) * 1.1 * rng.random(_DRAWN) ** 2.5)


def _at(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The places of the nearest values."""
    return np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)
