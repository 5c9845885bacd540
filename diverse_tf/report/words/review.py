"""Write a review as text: the page's first screen, the groups, and the better models."""

from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.findings import data_choices
from diverse_tf.report.words.groups import describe_each_grouping
from diverse_tf.report.words.learning_curve import more_data
from diverse_tf.report.words.limits import limit_lines, small_groups
from diverse_tf.report.words.verdict import has_no_verdict
from diverse_tf.runs.limits import MET
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.stated_limits import judge_limits


def review_findings(run: Run) -> list[str]:
    """Return the paragraphs that a review prints."""
    if has_no_verdict(run):
        return [run.summary["verdict"], *_next_steps(run)]
    groups = describe_each_grouping(run) if other_members(run.summary) else []
    return [
        run.summary["verdict"],
        *unmet_limits(run),
        *([" ".join(groups)] if groups else []),
        *(record.summary["message"] for record in run.records.values()),
        *more_data(run),
        *data_choices(run),
        *(f"Caveat: {caveat}" for caveat in all_caveats(run)),
        *(f"Skipped {step}: {reason}" for step, reason in run.skipped.items()),
        *_next_steps(run),
    ]


def unmet_limits(run: Run) -> list[str]:
    """Return an item for each limit that is not met, and name the groups that the limits excuse."""
    limit_check = judge_limits(run)
    items = []
    for line in limit_lines(run, limit_check) if limit_check else ():
        if line.status != MET:
            interval = f", 95% interval {line.interval}" if line.interval else ""
            item = f"- {line.status.capitalize()}. {line.what}: {line.value}{interval}; "
            items.append(f"{item}the limit is {line.limit}. {line.notes}".strip())
    return [*items, *small_groups(run, limit_check)]


def _next_steps(run: Run) -> list[str]:
    return [
        f"Next: {recommendation.step} {recommendation.reason}" for recommendation in advice(run)
    ]
