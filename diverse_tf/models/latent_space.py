"""The paper's search moves a short latent vector z, which a `LatentSpace` maps to θ."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from diverse_tf.film.sites import PROJECTION_STD


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """Maps z to modulations around `identity`.

    Attributes:
        projections: the fixed random matrices from z to θ, (kinds of knob, latent_dim, knobs).
        dtype: the type to which z is rounded first.
    """

    identity: np.ndarray
    projections: np.ndarray
    dtype: type = np.float64

    @classmethod
    def random(cls, identity: np.ndarray, latent_dim: int, seed: int) -> Self:
        """Return a space whose projections are drawn from the `seed`."""
        shape = len(identity), latent_dim, identity.shape[1]
        return cls(identity, np.random.default_rng(seed).normal(0, PROJECTION_STD, shape))

    @property
    def latent_dim(self) -> int:
        """The length of z."""
        return self.projections.shape[1]

    def modulations(self, z: np.ndarray) -> np.ndarray:
        """Return the modulations for z, which is (candidates, latent_dim)."""
        # One product per candidate, so that its rounding does not depend on its neighbours.
        projected = [row @ self.projections for row in z.astype(self.dtype)]
        return self.identity + np.tanh(projected)  # Eq. 7
