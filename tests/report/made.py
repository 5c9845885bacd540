"""Comparisons of made-up predictions, in which each test chooses what the figures are."""

import warnings
from dataclasses import replace

import numpy as np

import diverse_tf as dv


def world(rows=2000, seed=0):
    """A model's logits, and labels that follow them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, rows)
    return rng, logits, (logits + rng.logistic(size=rows) > 0).astype(int)


def compared(logits, labels, **options):
    """The first of `logits` is the reference."""
    models = {f"m{k}": 1 / (1 + np.exp(-own)) for k, own in enumerate(logits)}
    with warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
        return dv.compare(models, test=(None, labels), reference="m0", **options)


def noisy(rows=2000, noise=0.3, models=4, **options):
    rng, logits, labels = world(rows)
    others = [logits + rng.normal(0, noise, rows) for _ in range(models)]
    return compared([logits, *others], labels, **options)


def changed(result, **figures):
    """Its run, with other figures in the summary."""

    return replace(result._run, summary=result.summary | figures)
