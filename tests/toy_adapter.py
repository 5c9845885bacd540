"""A library from outside the package, a logistic model in NumPy, and its whole adapter."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from diverse_tf.models import Knobs, Model, ModelFiles, Refitting, register
from diverse_tf.tasks import Classification


@dataclass(frozen=True)
class Logistic:
    """The last of its `weights` is the intercept."""

    weights: np.ndarray

    @classmethod
    def fit(cls, x, y, seed):
        rng, x = np.random.default_rng(seed), with_ones(x)
        weights = rng.normal(0, 0.1, x.shape[1])
        for rows in rng.integers(len(x), size=(200, 16)):
            weights -= 0.2 * (expit(x[rows] @ weights) - y[rows]) @ x[rows] / len(rows)
        return cls(weights)

    def chance(self, x):
        return expit(with_ones(x) @ self.weights)


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


class Coefficients(Knobs):
    def logits(self, hidden, modulations):
        scores = np.einsum("mrf,mf->mr", self._rows(hidden, modulations), modulations[:, 0])
        return np.stack([np.zeros_like(scores), scores], axis=-1)

    def logit_gradients(self, hidden, modulations, weigh):
        weights, other = weigh(self.logits(hidden, modulations))
        rows = self._rows(hidden, modulations)
        return np.einsum("mr,mrf->mf", weights[..., 1], rows)[:, None], other

    def export(self, modulation):
        return Logistic(modulation[0])

    def _rows(self, hidden, modulations):
        return with_ones(hidden[0]).reshape(len(modulations), -1, self.identity.size)


class WeightFiles(ModelFiles):
    suffix = ".npy"

    def save(self, plain, path):
        np.save(path, plain.weights)

    def load(self, path, loading):
        return Logistic(np.load(path))


class LogisticModel(Model):
    kind = "logistic"
    files = WeightFiles()

    @classmethod
    def takes(cls, candidate):
        return isinstance(candidate, Logistic)

    def infer_task(self, x, name):
        return replace(self, task=Classification(2))

    def predict(self, inputs):
        chance = self.wrapped.chance(inputs[0])
        return np.column_stack([1 - chance, chance])

    def knobs(self, options):
        return Coefficients(self.task, self.wrapped.weights[None], options)

    def retrainer(self, data, options):
        def fit(train, val, seed):
            return Logistic.fit(*train.inputs, train.labels, seed)

        return Refitting(self, data, options, fit)


register(LogisticModel)
