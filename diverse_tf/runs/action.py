"""Decide whether a review's model is to be released, held or replaced."""

from diverse_tf.runs.limits import FAILED
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import LimitCheck
from diverse_tf.runs.validity import invalidating_caveats

RELEASE, HOLD, REPLACE = "release", "hold", "replace"


def action_for(run: Run, limit_check: LimitCheck) -> str:
    """Return what a review's limits call for.

    A model that does not pass is to be replaced if the recommended one mends a limit, leaves none
    of the failed ones open, and is beyond no other. Otherwise it is to be held.
    """
    if limit_check.passed:
        return RELEASE
    if invalidating_caveats(run) or not (recommended := recommendation(run)):
        return HOLD
    failed = {line.limit for line in limit_check.having(FAILED)}
    mends_all = recommended.mends and failed <= {*recommended.its.meets}
    return REPLACE if mends_all and not recommended.its.fails else HOLD
