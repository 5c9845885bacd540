"""Estimate the Fisher matrix on training rows: how much each direction moves the predictions."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from diverse_tf.models.rows import Rows
from diverse_tf.search.gradients import Gradients, Whitening

_LEAST_SAMPLES = 256
_SAMPLE_FLOATS = 2**25
_LARGEST_BATCH = 128
_ELLIPSOID_SAMPLES = 8192
_STEERING_SAMPLES = 1536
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
    """Return G, (samples, knobs), for which GᵀG estimates the Fisher matrix at the model.

    Each row is the weighted gradient of one sampled output of one training row. There are about
    `most` samples, or fewer if they would take too much memory.
    """
    knob_count = gradients.scales.size
    batch_size = gradient_batch_size(gradients, train)
    least_count = int(np.clip(_SAMPLE_FLOATS // knob_count, _LEAST_SAMPLES, most))
    count = batch_size * -(-least_count // batch_size)  # rounded up to whole batches
    # A confident row adds almost nothing, so draw by uncertainty and weigh accordingly.
    chances = gradients.task.curvatures(train.reference) * train.weights[:, None] + 1e-12
    chances /= chances.sum()
    drawn = rng.choice(chances.size, count, p=chances.ravel())
    rows, outputs = np.unravel_index(drawn, chances.shape)
    weights = train.weights[rows] / (chances[rows, outputs] * len(train) * count)
    mix = gradients.task.fisher_mix(train.reference[rows], outputs) * np.sqrt(weights[:, None])

    at_reference = np.zeros((batch_size, *gradients.scales.shape), np.float32)
    samples = np.empty((count, knob_count), np.float32)
    for batch in np.arange(count).reshape(-1, batch_size):
        hidden = gradients.knobs.prefix(train.inputs, rows[batch])
        _, jacobian = gradients.logit_gradients(
            hidden, at_reference, mix[batch], against_the_cut=False
        )
        samples[batch] = jacobian.reshape(batch_size, -1)
    return samples


def gradient_batch_size(gradients: Gradients, train: Rows) -> int:
    """Return how many rows go into one batch of per-row gradients."""
    return min(gradients.knobs.cost(train.inputs).largest_chunk, _LARGEST_BATCH)


def steering_samples(gradients: Gradients, train: Rows, rng: np.random.Generator) -> np.ndarray:
    """Return the `fisher_samples` that tune steering, with no NaN or infinity."""
    return np.nan_to_num(fisher_samples(gradients, train, _STEERING_SAMPLES, rng), copy=False)


def pace(samples: np.ndarray) -> float:
    """Return a factor of at most 1 on Adam's learning rate, from the `fisher_samples`.

    A step moves every knob alike, so where thousands pull the same way it would overshoot by far.
    The factor limits how much farther such a step moves the predictions than one with random signs.
    """
    if samples.shape[1] <= FEW_KNOBS:
        return 1.0
    # Power iteration finds the direction that moves the predictions most.
    stiffest = samples[np.square(samples).sum(axis=1).argmax()]
    for _ in range(_POWER_ITERATIONS):
        stiffest = (samples @ (stiffest / (np.linalg.norm(stiffest) + 1e-20))) @ samples
    random_effect = np.linalg.norm(samples)
    aligned_effect = np.linalg.norm(samples @ np.sign(stiffest))
    return float(min(1, _MOST_STRIDE * (random_effect + 1e-20) / (aligned_effect + 1e-20)))


def whitening(samples: np.ndarray, is_plain: np.ndarray) -> Whitening:
    """Return a preconditioner that shrinks the stiff directions, which move predictions most.

    Most decisions change along directions that hardly move the other rows. Adam finds those only
    slowly, unless the stiff ones are shrunk. `samples` are `fisher_samples`, and `is_plain` marks
    the members whose steps are left as they are.
    """
    held_out, fitted = np.split(samples, [len(samples) // 4])
    # GᵀG and GGᵀ have the same nonzero eigenvalues, so decompose the smaller.
    is_full = len(fitted) >= fitted.shape[1]
    gram = fitted.T @ fitted if is_full else fitted @ fitted.T
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(float))
    damping = max(_WHITENING_DAMPING * eigenvalues.mean(), 1e-20)
    eigenvalues = np.maximum(eigenvalues[-_STIFFEST:], 1e-30)
    eigenvectors = eigenvectors[:, -_STIFFEST:].T
    if is_full:
        basis = eigenvectors
    else:
        # Turn the eigenvectors of GGᵀ into those of GᵀG.
        basis = (eigenvectors / np.sqrt(eigenvalues)[:, None]).astype(np.float32) @ fitted
    basis = basis.astype(np.float32)
    gains = ((1 + eigenvalues / damping) ** -0.5).astype(np.float32)
    # So that a step moves the predictions as far as before, judged on the held-out samples.
    whitened = Whitening(basis, gains, 1).applied(held_out, np)
    stretch = (np.linalg.norm(held_out) + 1e-20) / (np.linalg.norm(whitened) + 1e-20)
    member_gains = np.where(is_plain[:, None], 1, stretch * gains)
    member_rest = np.where(is_plain[:, None], 1, stretch)
    return Whitening(basis, member_gains, member_rest)


class Ellipsoid:
    """Describe the directions that keep the training predictions, by H = GᵀG + δI."""

    def __init__(self, gradients: Gradients, train: Rows, rng: np.random.Generator) -> None:
        """Sample G, and factor H for `solve`. With fewer samples than knobs, factor GGᵀ + δI."""
        samples = self._samples = fisher_samples(gradients, train, _ELLIPSOID_SAMPLES, rng)
        count, size = samples.shape
        self._is_full = count >= size
        gram = (samples.T @ samples if self._is_full else samples @ samples.T).astype(float)
        share = _DAMPING["full" if self._is_full else "low rank"]
        self._damping = max(share * np.trace(gram) / size, 1e-20)
        self._factor = cho_factor(gram + self._damping * np.eye(len(gram)))

    def solve(self, gradients: np.ndarray) -> np.ndarray:
        """Return H⁻¹ times each gradient: the cheapest direction that moves what it measures.

        `gradients` and the result are (count, 2, channels).
        """
        flat = gradients.reshape(len(gradients), -1)
        if self._is_full:
            return cho_solve(self._factor, flat.T).T.reshape(gradients.shape)
        weights = cho_solve(self._factor, self._samples @ flat.T).T.astype(np.float32)  # Woodbury
        return ((flat - weights @ self._samples) / self._damping).reshape(gradients.shape)
