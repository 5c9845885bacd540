"""Say how a review's limits stand, while its other steps still run."""

from diverse_tf.report.words.limits import outcome
from diverse_tf.report.words.verdict import NO_VERDICT, is_invalidated
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judge_limits


def early_verdict(run: Run) -> str:
    """Return a line with the verdict, which the steps that are left cannot change."""
    limit_check = judge_limits(run)
    verdict = NO_VERDICT if limit_check is None or is_invalidated(run) else outcome(limit_check)
    return f"{verdict} The rest of the review follows."
