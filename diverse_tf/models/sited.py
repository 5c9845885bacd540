"""`SitedKnobs` are FiLM's γ and β, in a network of any library."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from diverse_tf.film.sites import Site, channels_of
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Advance, Rows

# Maps a member to its TVD and disagreement, as it is and then with each site off, (2, 1 + sites).
Ablation = Callable[[np.ndarray], np.ndarray]


class SitedKnobs(Knobs):
    """Scales and shifts a network's channels at its sites. A modulation is (2, channels)."""

    @property
    @abstractmethod
    def sites(self) -> Sequence[Site]:
        """The modulated sites, in the order of their channels in a modulation."""

    @abstractmethod
    def operations_from_sites(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return, for each site, what one row would cost a candidate with that site alone."""

    @property
    def channels(self) -> dict[str, slice]:
        """The columns of a modulation that belong to each site, by its name."""
        return channels_of(self.sites)

    @property
    def parts(self) -> list[tuple[int, slice]]:
        return [(row, part) for part in self.channels.values() for row in (0, 1)]

    def without(self, modulations: np.ndarray, part: slice) -> np.ndarray:
        """Return a copy of `modulations` with `part`, one of the `channels`, switched off."""
        gated = modulations.copy()
        gated[..., part] = self.identity[:, part]
        return gated

    def sensitivity(
        self, rows: Rows, members: Iterable[np.ndarray], count: int, advance: Advance
    ) -> pd.DataFrame:
        """Return a row per site, averaged over `members`, which are `count` modulations.

        A positive `delta_tvd` means that switching the site off brings members closer to the
        reference. `delta_disagreement` is the same for hard decisions (Eq. 5).
        """
        tvd, disagreement = [], []
        # Each has the member as it is, and then with each site off.
        for member_tvd, member_disagreement in map(self._ablation(rows, count), members):
            tvd.append(member_tvd[0] - member_tvd[1:])  # Eq. 12
            disagreement.append(member_disagreement[0] - member_disagreement[1:])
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

    def _ablation(self, rows: Rows, members: int) -> Ablation:
        """Return the function that measures a member on `rows`, for `members` calls."""

        def ablate(modulation: np.ndarray) -> np.ndarray:
            each_site_off = map(partial(self.without, modulation), self.channels.values())
            scores = self.evaluator.score(rows, np.stack([modulation, *each_site_off]))
            return np.array([scores.tvd, scores.disagreement])

        return ablate
