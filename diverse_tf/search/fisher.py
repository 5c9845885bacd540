"""The ellipsoid of directions that keep the training predictions, from their Fisher matrix."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from diverse_tf.models.rows import Rows
from diverse_tf.search.gradients import Gradients

_SAMPLES = (256, 8192)
_SAMPLE_FLOATS = 2**25
# In units of the mean curvature. Fewer samples than parameters leave most directions unmeasured.
_DAMPING = {"full": 0.03, "low rank": 1.0}


class Ellipsoid:
    """H = GᵀG + δI, where each row of G is the slope of one sampled log-probability."""

    def __init__(
        self, gradients: Gradients, train: Rows, together: int, rng: np.random.Generator
    ) -> None:
        size = gradients.scales.size
        count = together * -(-int(np.clip(_SAMPLE_FLOATS // size, *_SAMPLES)) // together)
        # A confident row adds almost nothing, so draw by doubt and weigh accordingly.
        chances = gradients.task.curvatures(train.reference) * train.weights[:, None] + 1e-12
        chances /= chances.sum()
        drawn = rng.choice(chances.size, count, p=chances.ravel())
        rows, outputs = np.unravel_index(drawn, chances.shape)
        weights = train.weights[rows] / (chances[rows, outputs] * len(train) * count)
        mix = gradients.task.fisher_mix(train.reference[rows], outputs) * np.sqrt(weights[:, None])

        at_reference = np.zeros((together, *gradients.scales.shape))
        self._samples = np.empty((count, size), np.float32)
        for part in np.arange(count).reshape(-1, together):
            hidden = gradients.knobs.prefix(train.inputs, rows[part])
            _, slopes = gradients.slopes(hidden, at_reference, mix[part], against_the_cut=False)
            self._samples[part] = slopes.reshape(together, -1)
        self._is_full = count >= size
        samples = self._samples
        gram = (samples.T @ samples if self._is_full else samples @ samples.T).astype(float)
        share = _DAMPING["full" if self._is_full else "low rank"]
        self._damping = max(share * np.trace(gram) / size, 1e-20)
        self._factor = cho_factor(gram + self._damping * np.eye(len(gram)))

    def solve(self, slopes: np.ndarray) -> np.ndarray:
        """H⁻¹ of each slope, (count, 2, channels): the cheapest way to move what it measures."""
        flat = slopes.reshape(len(slopes), -1)
        if self._is_full:
            return cho_solve(self._factor, flat.T).T.reshape(slopes.shape)
        weights = cho_solve(self._factor, self._samples @ flat.T).T.astype(np.float32)  # Woodbury
        return ((flat - weights @ self._samples) / self._damping).reshape(slopes.shape)
