"""The edge of the set along a direction, and the scales that make all parts of θ count alike.

A *direction* has the shape of θ, which is tanh(scales * direction).
"""

import math

import numpy as np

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
    """`steps` are directions times their scales."""
    return knobs.identity + np.tanh(steps, dtype=np.float32)


def to_edge(judge: Judge, steps: np.ndarray, first_length: float = 1) -> Columns:
    """Stretch each step until it nearly reaches a limit of the rule: ε less a margin, or a guard.

    The longest one that was evaluated and fits is kept; if none fits, the shortest.
    """
    knobs, slack, count = judge.knobs, judge.rule.slack, len(steps)
    lengths, kept = np.full(count, float(first_length)), np.ones(count)
    # Each is (2, count): the nearest length on that side of the edge, and how much it used.
    inside, outside = np.zeros((2, count)), np.full((2, count), np.inf)
    close = _CLOSE_ENOUGH[judge.is_costly]
    scores: Columns = {}
    pending = np.arange(count)
    for _ in range(_EVALUATIONS):
        tried = lengths[pending]
        found = judge.columns(modulations_of(knobs, tried[:, None, None] * steps[pending]))
        used = judge.used(found, STANDARD_ERRORS)
        fits = used <= slack
        keep = fits | (inside[0, pending] == 0)
        kept[pending[keep]] = tried[keep]
        for name, column in found.items():
            scores.setdefault(name, np.zeros(count))[pending[keep]] = column[keep]
        inside[:, pending[fits]] = tried[fits], used[fits]
        outside[:, pending[~fits]] = tried[~fits], np.nan_to_num(used[~fits], nan=np.inf)
        lengths = _next_lengths(inside, outside, (1 + close) / 2 * slack)
        # A guard on decisions moves in jumps, and may have no value that is close enough.
        is_cornered = inside[0, pending] >= close * outside[0, pending]
        pending = pending[~(fits & (used >= close * slack) | is_cornered)]
        if not len(pending):
            break
    modulations = modulations_of(knobs, kept[:, None, None] * steps)
    return {"length": kept, **scores, "modulation": modulations}


def site_scales(judge: Judge, knobs: Knobs, train: Rows, seed: int) -> np.ndarray:
    """Under them, each of the knobs' `parts` moves the predictions alike, and a standard
    normal direction ends near the edge. `knobs` are the judge's, or their stand-in."""
    parts, rng = knobs.parts, np.random.default_rng([seed, _STREAM])
    count = (
        min(knobs.chunk_rows, _PROBE_ROWS)
        if judge.is_costly
        else max(knobs.chunk_rows, _PROBE_ROWS)
    )
    rows = np.sort(rng.permutation(len(train))[:count])
    sample = knobs.load([array[rows] for array in train.inputs], None, "train")
    effects = []
    for which, part in parts:
        probes = np.zeros((min(max(_PROBES // len(parts), 1), 8), *knobs.identity.shape))
        probes[:, which, part] = rng.choice([-_PROBE, _PROBE], probes[:, which, part].shape)
        effects.append(knobs.score(sample, modulations_of(knobs, probes)).tvd.mean() / judge.unit)
    # A part with next to no effect would otherwise be driven until its tanh saturates.
    floor = max(np.nanmedian(effects) / _WIDEST_RATIO, 1e-12)
    scales = np.zeros(knobs.identity.shape)
    for (which, part), effect in zip(parts, effects, strict=True):
        scales[which, part] = floor / np.fmax(effect, floor)
    scales /= math.sqrt(len(parts))
    steps = scales * rng.standard_normal((4, *scales.shape))
    is_real = knobs is judge.knobs
    lengths = (
        to_edge(judge, steps)["length"] if is_real else _at_epsilon(judge, knobs, train, steps)
    )
    return np.minimum(scales * np.median(lengths), 1).astype(np.float32)


def _at_epsilon(judge: Judge, knobs: Knobs, train: Rows, steps: np.ndarray) -> np.ndarray:
    """The lengths at which the divergence in a stand-in would be a share of ε."""
    hidden = knobs.repeated(knobs.prefix(train.inputs, np.arange(len(train))), len(steps))
    logits = knobs.logits(hidden, modulations_of(knobs, _PROBE * steps)).astype(float) / judge.unit
    at_rest = knobs.logits(hidden, modulations_of(knobs, 0 * steps[:1]))[0].astype(float)
    reference = knobs.task.predict(at_rest, knobs.ops) / judge.unit
    spent = np.mean(knobs.task.divergences(reference, logits, knobs.ops) * train.weights, axis=1)
    return _PROBE * np.sqrt(_SHARE_AT_THE_EDGE * judge.rule.epsilon / np.maximum(spent, 1e-30))


def _next_lengths(inside: np.ndarray, outside: np.ndarray, wanted: float) -> np.ndarray:
    """Interpolate between the two sides. With only one, follow a power law: the margin grows like
    the length, and the loss like its square."""
    (low, low_used), (high, high_used) = inside, outside
    with np.errstate(all="ignore"):
        longer = np.where(low_used > 0, (wanted / low_used) ** (1 / _POWER), 2)
        shorter = (wanted / high_used) ** (1 / _POWER)
        share = np.clip((wanted - low_used) / (high_used - low_used), 0.05, 0.95)
        return np.select(
            [np.isinf(high), low == 0],
            [
                low * np.minimum(longer, _LONGEST_STRIDE),
                high * np.maximum(shorter, 1 / _LONGEST_STRIDE),
            ],
            np.sqrt(low**2 + share * (high**2 - low**2)),
        )
