"""Find a small change to a case that turns its decision, in the model and nearly all retrainings.

The search needs no gradient. Each round draws many changes, filters them with the model, and scores
only those that are left with the retrainings.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from diverse_tf.reasons.cells import Cells, Columns
from diverse_tf.reasons.changeable import Moves

# By how much some models give the other decision, (models, rows).
Margins = Callable[[Cells], np.ndarray]

_ROUNDS = 4
_DRAWN = 2048  # changes in each round
_SHORTLISTED = 192  # the most of those that the retrainings score
_PARENTS = 6  # the best changes, which the next round varies
_DEVIATIONS = 2.0  # the retrainings' mean margin must exceed so many standard deviations
_COLUMN_COST = 0.1  # what each column that moves adds to the distance, so that few do
_STREAM = 16


@dataclass(frozen=True, eq=False)
class ChangeSearch:
    """Searches for a change to one case. A change is an index into the `moves` of each column."""

    columns: Columns
    case: Cells
    moves: Mapping[str, Moves]

    def nearest(self, model: Margins, runs: Margins | None, seed: int) -> np.ndarray | None:
        """Return the cheapest change found that turns the decision, or None.

        It must hold in the user's `model` and in nearly all `runs`, the retrainings. Without
        `runs`, only the model counts. A change's *safety* is positive if it holds: it is the
        retrainings' mean margin less `_DEVIATIONS` standard deviations, or without them the model's
        margin.
        """
        rng = np.random.default_rng([seed, _STREAM])
        kept = np.zeros((0, len(self.moves)), int)
        safety = np.zeros(0)
        for _ in range(_ROUNDS):
            drawn = self._draw_near(kept, rng) if len(kept) else self._draw_anywhere(rng)
            drawn = np.unique(drawn, axis=0)
            if (safety > 0).any():
                # The first kept change holds, so only a cheaper one is worth scoring.
                drawn = drawn[self._costs(drawn) < self._costs(kept[:1])]
            if not len(drawn):
                break
            drawn, drawn_safety = self._shortlist(drawn, model(self.cells(drawn))[0])
            if runs and (turns := drawn_safety > 0).any():
                margins = runs(self.cells(drawn[turns]))
                drawn_safety[turns] = margins.mean(axis=0) - _DEVIATIONS * margins.std(
                    axis=0, ddof=1
                )
                drawn_safety[~turns] = -np.inf
            elif runs:
                drawn_safety -= 1e6  # rank these behind any change that turns the model
            kept = np.vstack([kept, drawn])
            safety = np.append(safety, drawn_safety)
            # Changes that hold come first, from the cheapest. The others follow from the safest.
            best = np.lexsort([np.where(safety > 0, self._costs(kept), -safety), safety <= 0])
            kept = kept[best[:_PARENTS]]
            safety = safety[best[:_PARENTS]]
        return kept[0] if (safety > 0).any() else None

    def cells(self, changes: np.ndarray) -> Cells:
        """Return the case once for each of these changes, with that change made."""
        pairs = zip(self.moves.items(), changes.T, strict=True)
        return self.columns.changed(
            self.case, {name: moves.values[indices] for (name, moves), indices in pairs}
        )

    def values(self, change: np.ndarray) -> dict[str, object]:
        """Return the new value of each column that a change moves."""
        pairs = zip(self.moves.items(), change, strict=True)
        return {name: moves.values[index] for (name, moves), index in pairs if index != moves.own}

    def distances(self, changes: np.ndarray) -> np.ndarray:
        """Return each change's distance from the case, summed over the columns."""
        pairs = zip(self.moves.values(), changes.T, strict=True)
        return np.sum([moves.distances[indices] for moves, indices in pairs], axis=0)

    def _costs(self, changes: np.ndarray) -> np.ndarray:
        return self.distances(changes) + _COLUMN_COST * (changes != self._no_change).sum(axis=1)

    @property
    def _no_change(self) -> np.ndarray:
        """The change that leaves every column as it is."""
        return np.array([moves.own for moves in self.moves.values()])

    def _shortlist(self, drawn: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `drawn` changes that are worth a closer look, with the model's `margins`.

        Those that turn the model's decision are cut into bands of cost, and each band gives the one
        that the model is surest of. If none turns it, those that come closest are returned.
        """
        turning = np.flatnonzero(margins > 0)
        by_cost = turning[np.argsort(self._costs(drawn[turning]), kind="stable")]
        parts = np.array_split(by_cost, max(min(len(by_cost), _SHORTLISTED), 1))
        best = [part[margins[part].argmax()] for part in parts if len(part)]
        chosen = best or np.argsort(-margins)[:_PARENTS]
        return drawn[chosen], margins[chosen].astype(float)

    def _draw_anywhere(self, rng: np.random.Generator) -> np.ndarray:
        """Draw changes at random. Most move one column or two."""
        count = len(self.moves)
        moving = np.minimum(rng.geometric(0.45, (_DRAWN, 1)), count)
        is_moved = rng.permuted(np.arange(count) < moving, axis=1)
        indices = np.transpose([_draw_moves(moves, rng) for moves in self.moves.values()])
        return np.where(is_moved, indices, self._no_change)

    def _draw_near(self, parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw variations of the `parents`, the best changes so far.

        At random, each column's move is kept, stretched or shrunk, drawn anew, or undone.
        """
        drawn = parents[rng.integers(len(parents), size=_DRAWN)]
        for column, moves in zip(drawn.T, self.moves.values(), strict=True):
            # Below 0.55 a number's move is rescaled. From 0.7 to 0.88 a move is drawn anew, and
            # above that it is undone.
            uniform = rng.random(_DRAWN)
            if moves.is_ordered:
                signed = moves.distances * np.sign(np.arange(len(moves.values)) - moves.own)
                stretched = _nearest_indices(
                    signed, signed[column] * rng.lognormal(-0.1, 0.3, _DRAWN)
                )
                column[:] = np.where(uniform < 0.55, stretched, column)
            column[:] = np.select(
                [uniform > 0.88, uniform > 0.7], [moves.own, _draw_moves(moves, rng)], column
            )
        return drawn


def _draw_moves(moves: Moves, rng: np.random.Generator) -> np.ndarray:
    """Draw `_DRAWN` indices into one column's `moves`.

    Categories are equally likely. For a number, a distance is drawn and the nearest value is taken,
    so that it does not matter how the training rows bunch.
    """
    if not moves.is_ordered:
        return rng.integers(len(moves.values), size=_DRAWN)
    signed = moves.distances * np.sign(np.arange(len(moves.values)) - moves.own)
    # Go part of the way to the lowest or the highest value. The power favours short moves, and the
    # factor 1.1 lets some reach the end itself.
    ends = [end for end in signed[[0, -1]] if end] or [0.0]
    return _nearest_indices(signed, rng.choice(ends, _DRAWN) * 1.1 * rng.random(_DRAWN) ** 2.5)


def _nearest_indices(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of the `ordered` values to each `wanted` one."""
    return np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)
