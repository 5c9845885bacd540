"""Find the edge of the set along a direction, and scales that make all parts of θ count alike.

A *direction* has the shape of θ, which is tanh(scales * direction).
"""

import math

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.search.judge import Judge

# Stopping this many standard errors short of ε keeps most members within it on new rows.
STANDARD_ERRORS = 1.5

# The share of a limit that a member should use at least, where passes are cheap and costly.
_CLOSE_ENOUGH = (0.9, 0.7)
_EVALUATIONS = 8
_LONGEST_STRIDE = 8.0
_POWER = 1.7
_PROBE = 0.02
_PROBES = 64
_PROBE_ROWS = 128
_SHARE_AT_THE_EDGE = 0.3  # the margin and the guards take the rest
_WIDEST_RATIO = 10
_STREAM = 5


def modulations_of(knobs: Knobs, steps: np.ndarray) -> np.ndarray:
    """Return the modulation for each of `steps`, which are directions times their scales."""
    return knobs.identity + np.tanh(steps, dtype=np.float32)


def to_edge(judge: Judge, steps: np.ndarray, first_length: float = 1) -> Columns:
    """Stretch each step until it nearly reaches a limit of the rule: ε less a margin, or a guard.

    `steps` are directions times their scales, and `first_length` is the first factor to try. The
    longest one that was evaluated and fits is kept; if none fits, the shortest. Return each step's
    "length", validation scores and "modulation".
    """
    knobs = judge.knobs
    slack = judge.rule.slack
    count = len(steps)
    lengths = np.full(count, float(first_length))
    kept_lengths = np.ones(count)
    # Each is (2, count): the nearest length on that side of the edge, and how much it used.
    inside, outside = np.zeros((2, count)), np.full((2, count), np.inf)
    close_enough = _CLOSE_ENOUGH[judge.is_costly]
    scores: Columns = {}
    pending = np.arange(count)
    for _ in range(_EVALUATIONS):
        tried_lengths = lengths[pending]
        tried_scores = judge.columns(
            modulations_of(knobs, tried_lengths[:, None, None] * steps[pending])
        )
        used = judge.used(tried_scores, STANDARD_ERRORS)
        fits = used <= slack
        # Until some length fits, keep the latest, which is the shortest so far.
        keep = fits | (inside[0, pending] == 0)
        kept_lengths[pending[keep]] = tried_lengths[keep]
        for name, column in tried_scores.items():
            scores.setdefault(name, np.zeros(count))[pending[keep]] = column[keep]
        inside[:, pending[fits]] = tried_lengths[fits], used[fits]
        outside[:, pending[~fits]] = tried_lengths[~fits], np.nan_to_num(used[~fits], nan=np.inf)
        # Aim for the middle of the range that is close enough.
        lengths = _next_lengths(inside, outside, (1 + close_enough) / 2 * slack)
        # A guard on decisions moves in jumps, and may have no value that is close enough.
        is_cornered = inside[0, pending] >= close_enough * outside[0, pending]
        is_close = fits & (used >= close_enough * slack)
        pending = pending[~(is_close | is_cornered)]
        if not len(pending):
            break
    modulations = modulations_of(knobs, kept_lengths[:, None, None] * steps)
    return {"length": kept_lengths, **scores, "modulation": modulations}


def site_scales(judge: Judge, knobs: Knobs, train: Rows, seed: int) -> np.ndarray:
    """Return a scale for each knob, so that a random direction changes all parts alike.

    Each of the knobs' `parts` is nudged on a sample of `train`, and scaled inversely to how far
    that moves the predictions. All are then scaled together, so that a standard normal direction
    ends near the edge of the set. `knobs` are the judge's, or their linear surrogate.
    """
    parts = knobs.parts
    evaluator = knobs.evaluator
    rng = np.random.default_rng([seed, _STREAM])
    if judge.is_costly:
        sample_size = min(evaluator.chunk_rows, _PROBE_ROWS)
    else:
        sample_size = max(evaluator.chunk_rows, _PROBE_ROWS)
    rows = np.sort(rng.permutation(len(train))[:sample_size])
    sample = evaluator.load(Split(tuple(array[rows] for array in train.inputs), None), "train")
    effects = []
    for theta_row, columns in parts:
        probes = np.zeros((min(max(_PROBES // len(parts), 1), 8), *knobs.identity.shape))
        probes[:, theta_row, columns] = rng.choice(
            [-_PROBE, _PROBE], probes[:, theta_row, columns].shape
        )
        scores = evaluator.score(sample, modulations_of(knobs, probes))
        effects.append(scores.tvd.mean() / judge.unit)
    # A part with next to no effect would otherwise be driven until its tanh saturates.
    floor = max(np.nanmedian(effects) / _WIDEST_RATIO, 1e-12)
    scales = np.zeros(knobs.identity.shape)
    for (theta_row, columns), effect in zip(parts, effects, strict=True):
        scales[theta_row, columns] = floor / np.fmax(effect, floor)
    scales /= math.sqrt(len(parts))
    steps = scales * rng.standard_normal((4, *scales.shape))
    if knobs is judge.knobs:
        lengths = to_edge(judge, steps)["length"]
    else:
        lengths = _at_epsilon(judge, knobs, train, steps)
    return np.minimum(scales * np.median(lengths), 1).astype(np.float32)


def _at_epsilon(judge: Judge, knobs: Knobs, train: Rows, steps: np.ndarray) -> np.ndarray:
    """Estimate how far each step is from the edge, in the linear surrogate `knobs`.

    The divergence from the model's predictions is measured at a short length. It grows like the
    square of the length, which gives the length at which it would be a set share of ε.
    """
    ops = knobs.backend.ops
    hidden = knobs.repeated(knobs.prefix(train.inputs, np.arange(len(train))), len(steps))
    logits = knobs.logits(hidden, modulations_of(knobs, _PROBE * steps)).astype(float) / judge.unit
    reference_logits = knobs.logits(hidden, modulations_of(knobs, 0 * steps[:1]))[0].astype(float)
    reference = knobs.task.predict(reference_logits, ops) / judge.unit
    divergence = np.mean(knobs.task.divergences(reference, logits, ops) * train.weights, axis=1)
    return _PROBE * np.sqrt(_SHARE_AT_THE_EDGE * judge.rule.epsilon / np.maximum(divergence, 1e-30))


def _next_lengths(inside: np.ndarray, outside: np.ndarray, target_use: float) -> np.ndarray:
    """Return the lengths to try next, by interpolating between the two sides of the edge.

    `inside` and `outside` hold each step's nearest length on that side, and how much of the allowed
    loss it used; they are 0 and infinite until one is found. The new lengths should use
    `target_use`. With only one side, follow a power law: the margin of standard errors grows like
    the length, and the loss like its square.
    """
    low, low_used = inside
    high, high_used = outside
    with np.errstate(all="ignore"):
        longer = np.where(low_used > 0, (target_use / low_used) ** (1 / _POWER), 2)
        shorter = (target_use / high_used) ** (1 / _POWER)
        share = np.clip((target_use - low_used) / (high_used - low_used), 0.05, 0.95)
        return np.select(
            [np.isinf(high), low == 0],
            [
                low * np.minimum(longer, _LONGEST_STRIDE),
                high * np.maximum(shorter, 1 / _LONGEST_STRIDE),
            ],
            np.sqrt(low**2 + share * (high**2 - low**2)),
        )
