"""Eq. 5 to 12 of the paper in plain NumPy, for a stack of Dense ELU layers."""

import numpy as np
from scipy.special import softmax


def forward(model, modulated, x, z, disabled=()):
    *hidden, last = [layer.get_weights() for layer in model.layers if layer.weights]
    h = x.astype(float)
    for name, (kernel, bias) in zip(modulated.sites, hidden, strict=True):
        h = h @ kernel + bias
        if name not in disabled:
            film = modulated.model.get_layer(name)
            h = (1 + np.tanh(z @ film.w_gamma.numpy())) * h + np.tanh(z @ film.w_beta.numpy())
        h = np.where(h > 0, h, np.expm1(np.minimum(h, 0)))
    return softmax(h @ last[0] + last[1], axis=1)


def loss(probs, y):
    return -np.log(probs[np.arange(len(y)), y]).mean()


def tvd(probs, reference):
    return np.abs(probs - reference).sum(axis=1).mean() / 2


def disagreement(probs, reference):
    return np.mean(probs.argmax(axis=1) != reference.argmax(axis=1))


def fitness(probs, reference, y, epsilon, lam):
    increase = (loss(probs, y) - loss(reference, y)) / (loss(reference, y) + 1e-8)
    diversity = lam * tvd(probs, reference) + (1 - lam) * disagreement(probs, reference)
    return diversity * np.exp(-(increase**2) / (2 * epsilon**2))
