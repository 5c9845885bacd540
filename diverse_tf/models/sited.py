"""`SitedKnobs`: FiLM's γ and β, in a network of any library. A modulation is (2, channels)."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from diverse_tf.film.sites import Site, channels_of
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.members import Advance
from diverse_tf.models.rows import Rows

# Of a member: the TVD and the disagreement as it is, and then with each site off, (2, 1 + sites).
Moved = Callable[[np.ndarray], np.ndarray]


class SitedKnobs(Knobs):
    @property
    @abstractmethod
    def sites(self) -> Sequence[Site]: ...

    @abstractmethod
    def operations_from_sites(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """What one row would cost a candidate with each site alone."""

    @property
    def channels(self) -> dict[str, slice]:
        return channels_of(self.sites)

    @property
    def parts(self) -> list[tuple[int, slice]]:
        return [(line, part) for part in self.channels.values() for line in (0, 1)]

    def without(self, modulations: np.ndarray, part: slice) -> np.ndarray:
        """With that one of the `channels` switched off."""
        gated = modulations.copy()
        gated[..., part] = self.identity[:, part]
        return gated

    def sensitivity(
        self, rows: Rows, members: Iterable[np.ndarray], count: int, advance: Advance
    ) -> pd.DataFrame:
        """A row per site, averaged over `members`, which are `count` modulations.

        A positive `delta_tvd` means that switching the site off brings members closer to the
        reference. `delta_disagreement` is the same for hard decisions (Eq. 5).
        """
        tvd, disagreement = [], []
        for soft, hard in map(self._mover(rows, count), members):
            tvd.append(soft[0] - soft[1:])  # Eq. 12
            disagreement.append(hard[0] - hard[1:])
            advance(1)
        return pd.DataFrame(
            {
                "site": [site.name for site in self.sites],
                "layer": [site.shown or site.layer for site in self.sites],
                "kind": [site.kind for site in self.sites],
                "delta_tvd": np.mean(tvd, axis=0),
                "delta_tvd_std": np.std(tvd, axis=0),
                "delta_disagreement": np.mean(disagreement, axis=0),
            }
        )

    def _mover(self, rows: Rows, members: int) -> Moved:
        def moved(modulation: np.ndarray) -> np.ndarray:
            one_off = map(partial(self.without, modulation), self.channels.values())
            scores = self.score(rows, np.stack([modulation, *one_off]))
            return np.array([scores.tvd, scores.disagreement])

        return moved
