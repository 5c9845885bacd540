"""Write a review as text: the page's first screen, the groups, and the better models."""

from diverse_tf.report.words.advice import steps_for
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.findings import data_choices
from diverse_tf.report.words.first_screen import first_screen
from diverse_tf.report.words.groups import describe_each_grouping
from diverse_tf.report.words.learning_curve import more_data
from diverse_tf.report.words.verdict import finding, has_no_verdict
from diverse_tf.runs.limits import MET
from diverse_tf.runs.run import Run, other_members


def review_findings(run: Run) -> list[str]:
    """Return the paragraphs that a review prints."""
    if has_no_verdict(run):
        return first_screen_text(run)
    groups = describe_each_grouping(run) if other_members(run.summary) else []
    return [
        *first_screen_text(run),
        finding(run),
        *([" ".join(groups)] if groups else []),
        *(record.summary["message"] for record in run.records.values()),
        *more_data(run),
        *data_choices(run),
        *(f"Caveat: {caveat}" for caveat in all_caveats(run)),
        *(f"Skipped {step}: {reason}" for step, reason in run.skipped.items()),
        *(f"Further step: {step}" for step in steps_for(run).further),
    ]


def first_screen_text(run: Run) -> list[str]:
    """Return a review's first screen as paragraphs, without the limits that are met."""
    screen = first_screen(run)
    unmet = []
    for line in screen.limits:
        if line.status != MET:
            interval = f", likely range {line.interval}" if line.interval else ""
            figures = f": {line.value}{interval}; limit: {line.limit}" if line.value else ""
            unmet.append(
                f"- {line.status.capitalize()}. {line.what}{figures}. {line.notes}".strip()
            )
    paragraphs = [screen.decision, *map(str, screen.passages), screen.how, screen.outcome]
    return [*filter(None, paragraphs), *unmet, *screen.small_groups]
