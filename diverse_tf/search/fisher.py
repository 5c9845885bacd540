"""The Fisher matrix on the training rows: how much each direction moves the predictions."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from diverse_tf.models.rows import Rows
from diverse_tf.search.gradients import Gradients, Whitening

_LEAST_SAMPLES, _SAMPLE_FLOATS = 256, 2**25
_MOST_TOGETHER = 128
_ELLIPSOID_SAMPLES, _STEERING_SAMPLES = 8192, 1536
# In units of the mean curvature. Fewer samples than parameters leave most directions unmeasured.
_DAMPING = {"full": 0.03, "low rank": 1.0}
_WHITENING_DAMPING = 0.5
_STIFFEST = 256
_POWER_ITERATIONS = 8
FEW_KNOBS = 1024  # up to here, no step overshoots
_MOST_STRIDE = 4  # how much farther than a random step of its size one may move the predictions


def fisher_samples(
    gradients: Gradients, train: Rows, most: int, rng: np.random.Generator
) -> np.ndarray:
    """G, for which GᵀG is the matrix. Each row is the slope of one sampled log-probability."""
    size, together = gradients.scales.size, rows_together(gradients, train)
    count = together * -(-int(np.clip(_SAMPLE_FLOATS // size, _LEAST_SAMPLES, most)) // together)
    # A confident row adds almost nothing, so draw by doubt and weigh accordingly.
    chances = gradients.task.curvatures(train.reference) * train.weights[:, None] + 1e-12
    chances /= chances.sum()
    drawn = rng.choice(chances.size, count, p=chances.ravel())
    rows, outputs = np.unravel_index(drawn, chances.shape)
    weights = train.weights[rows] / (chances[rows, outputs] * len(train) * count)
    mix = gradients.task.fisher_mix(train.reference[rows], outputs) * np.sqrt(weights[:, None])

    at_reference = np.zeros((together, *gradients.scales.shape), np.float32)
    samples = np.empty((count, size), np.float32)
    for part in np.arange(count).reshape(-1, together):
        hidden = gradients.knobs.prefix(train.inputs, rows[part])
        _, slopes = gradients.slopes(hidden, at_reference, mix[part], against_the_cut=False)
        samples[part] = slopes.reshape(together, -1)
    return samples


def rows_together(gradients: Gradients, train: Rows) -> int:
    return min(gradients.knobs.cost(train.inputs).largest_chunk, _MOST_TOGETHER)


def steering_samples(gradients: Gradients, train: Rows, rng: np.random.Generator) -> np.ndarray:
    return np.nan_to_num(fisher_samples(gradients, train, _STEERING_SAMPLES, rng), copy=False)


def pace(samples: np.ndarray) -> float:
    """A factor on Adam's rate. A step moves every knob alike, so where thousands pull the same way
    it would overshoot by far."""
    if samples.shape[1] <= FEW_KNOBS:
        return 1.0
    stiffest = samples[np.square(samples).sum(axis=1).argmax()]
    for _ in range(_POWER_ITERATIONS):
        stiffest = (samples @ (stiffest / (np.linalg.norm(stiffest) + 1e-20))) @ samples
    at_random, in_step = np.linalg.norm(samples), np.linalg.norm(samples @ np.sign(stiffest))
    return float(min(1, _MOST_STRIDE * (at_random + 1e-20) / (in_step + 1e-20)))


def whitening(samples: np.ndarray, is_plain: np.ndarray) -> Whitening:
    """Most decisions change along directions that hardly move the other rows. Adam finds those
    only slowly, unless the stiff ones are shrunk. For a member that `is_plain` they are not."""
    held, used = np.split(samples, [len(samples) // 4])
    is_full = len(used) >= used.shape[1]
    values, vectors = np.linalg.eigh((used.T @ used if is_full else used @ used.T).astype(float))
    damping = max(_WHITENING_DAMPING * values.mean(), 1e-20)
    values, vectors = np.maximum(values[-_STIFFEST:], 1e-30), vectors[:, -_STIFFEST:].T
    basis = vectors if is_full else (vectors / np.sqrt(values)[:, None]).astype(np.float32) @ used
    basis, gains = basis.astype(np.float32), ((1 + values / damping) ** -0.5).astype(np.float32)
    # So that a step moves the predictions as far as before, judged on samples that had no say.
    after = Whitening(basis, gains, 1).applied(held, np)
    stretch = (np.linalg.norm(held) + 1e-20) / (np.linalg.norm(after) + 1e-20)
    return Whitening(basis, *(np.where(is_plain[:, None], 1, stretch * own) for own in (gains, 1)))


class Ellipsoid:
    """H = GᵀG + δI: the directions that keep the training predictions."""

    def __init__(self, gradients: Gradients, train: Rows, rng: np.random.Generator) -> None:
        samples = self._samples = fisher_samples(gradients, train, _ELLIPSOID_SAMPLES, rng)
        count, size = samples.shape
        self._is_full = count >= size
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
