"""Compute the channel capacity (Eq. A.5) of many rows at once, to a certified gap.

For any weights w over the members, with q = sum_j w_j p_j,

    I(w) = sum_j w_j KL(p_j || q)  <=  capacity  <=  max_j KL(p_j || q).

Few members carry weight at the optimum. So each row is solved on a small working set, by an
interior-point method, and the set grows until the two bounds meet over *all* members.
Blahut–Arimoto needs thousands of passes for that when the members are close to each other.
"""

import numpy as np

_BLOCK_FLOATS = 2**21
_FIRST_MEMBERS = 12
_NEWTON_STEPS = 200
_TINY = 1e-300


def capacity_bits(probs: np.ndarray, gap_bits: float) -> np.ndarray:
    """Return each row's capacity, at most `gap_bits` too low.

    `probs` is (members, rows, classes), and the result (rows,).
    """
    members, rows, classes = probs.shape
    bits = np.zeros(rows)
    if members < 2:
        return bits
    if classes == 2 and members > 2:  # the others lie between these two, and add nothing
        extremes = np.stack([probs[..., 1].argmin(axis=0), probs[..., 1].argmax(axis=0)])
        return capacity_bits(np.take_along_axis(probs, extremes[..., None], axis=0), gap_bits)
    block = max(1, _BLOCK_FLOATS // (members * classes))
    for start in range(0, rows, block):
        p = np.array(probs[:, start : start + block].swapaxes(0, 1), np.float64, order="C")
        p /= (p @ np.ones(classes))[..., None]
        bits[start : start + block] = _capacity_nats(p, gap_bits * np.log(2)) / np.log(2)
    return np.maximum(bits, 0.0)


def _capacity_nats(p: np.ndarray, gap: float) -> np.ndarray:
    """Return each row's capacity in nats, at most `gap` too low.

    `p` is (rows, members, classes) from here on. A row is done once no member's divergence exceeds
    the lower bound by more than `gap`. Until then, the members that diverge most join its working
    set.
    """
    neg_entropy = np.einsum("rmk,rmk->rm", p, np.log(np.maximum(p, _TINY)))
    nats = np.zeros(len(p))
    open_rows = np.arange(len(p))
    working = _extreme_members(p)
    while True:
        row = np.arange(len(p))[:, None]
        lower, q = _solve(p[row, working], neg_entropy[row, working], gap / 2)
        nats[open_rows] = lower
        divergence = _divergence(p, neg_entropy, q)
        unproved = divergence.max(axis=1) - lower > gap
        if not unproved.any():
            return nats
        divergence[row, working] = -np.inf
        extra = min(max(4, working.shape[1] // 3), p.shape[1])
        farthest = np.argpartition(divergence[unproved], -extra, axis=1)[:, -extra:]
        working = np.concatenate([working[unproved], farthest], axis=1)
        p, neg_entropy, open_rows = p[unproved], neg_entropy[unproved], open_rows[unproved]


def _extreme_members(p: np.ndarray) -> np.ndarray:
    """Return, for the classes that vary most, the member that favours each.

    For two classes these members give the exact capacity.
    """
    favourite = p.argmax(axis=1)
    if p.shape[2] <= _FIRST_MEMBERS:
        return favourite
    varied = np.argsort(-np.ptp(p, axis=1), axis=1)[:, :_FIRST_MEMBERS]
    return np.take_along_axis(favourite, varied, axis=1)


def _divergence(p: np.ndarray, neg_entropy: np.ndarray, q: np.ndarray) -> np.ndarray:
    return neg_entropy - (p @ np.log(q)[..., None])[..., 0]


def _solve(p: np.ndarray, neg_entropy: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Maximise I(w) over the weights of these members, until its bounds are within `gap`.

    Return each row's I(w), and its mixture q, (rows, classes). `neg_entropy` is each member's sum
    of p log p. A row leaves the iteration once it is solved; an `ArithmeticError` is raised if any
    never is.
    """
    rows, size, classes = p.shape
    lowers = np.zeros(rows)
    centres = np.zeros((rows, classes))
    open_rows = np.arange(rows)
    weights = np.full((rows, size), 1 / size)
    slack = None
    for _ in range(_NEWTON_STEPS):
        q = np.maximum((weights[:, None] @ p)[:, 0], _TINY)
        divergence = _divergence(p, neg_entropy, q)
        lower = np.einsum("rm,rm->r", weights, divergence)
        upper = divergence.max(axis=1)
        lowers[open_rows], centres[open_rows] = lower, q
        if slack is None:
            # A member's slack is how far its divergence lies below a common level. That starts one
            # gap above the upper bound, so that every slack is positive.
            slack = (2 * upper - lower)[:, None] - divergence
        keep = ~(upper - lower <= gap)
        if not keep.any():
            return lowers, centres
        if not keep.all():
            p, neg_entropy, open_rows = p[keep], neg_entropy[keep], open_rows[keep]
            q, divergence, weights, slack = q[keep], divergence[keep], weights[keep], slack[keep]
        # Tying the barrier to the true gap keeps it from vanishing ahead of the iterate.
        barrier = np.maximum((weights * slack).sum(axis=1), 0.1 * (upper - lower)[keep])
        weights, slack = _newton_step(p, q, divergence, weights, slack, 0.1 * barrier / size)
    raise ArithmeticError(f"The capacity of {len(open_rows)} rows did not reach its gap.")


def _newton_step(
    p: np.ndarray,
    q: np.ndarray,
    divergence: np.ndarray,
    weights: np.ndarray,
    slack: np.ndarray,
    barrier: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the slack after one primal-dual step of the interior-point method.

    The step is toward divergence + slack = constant, and weights * slack = barrier, for every
    member. `system` is minus the Hessian of I(w), with slack / weights added to its diagonal.
    """
    system = (p / q[:, None]) @ p.swapaxes(1, 2)
    np.einsum("rii->ri", system)[...] += slack / weights
    pull = barrier[:, None] / weights
    solved = np.linalg.solve(system, np.stack([divergence + pull, np.ones_like(pull)], axis=-1))
    ascent, uniform = solved[..., 0], solved[..., 1]
    # Mix the two solutions so that the step sums to 0, and the weights still sum to 1.
    step = ascent - uniform * (ascent.sum(axis=1) / uniform.sum(axis=1))[:, None]
    slack_step = pull - slack - slack * step / weights
    weights = _advance(weights, step)
    return weights / weights.sum(axis=1, keepdims=True), _advance(slack, slack_step)


def _advance(positive: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Take as much of `step` as keeps every entry above a twentieth of its value."""
    steepest = (-step / positive).max(axis=1, keepdims=True)
    return positive + step * (0.95 / np.maximum(steepest, 0.95))
