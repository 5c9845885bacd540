"""A review as text: the page's first screen, the groups, and the better models."""

from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.doubts import all_doubts
from diverse_tf.report.words.findings import data_choices
from diverse_tf.report.words.groups import describe_each_grouping
from diverse_tf.runs.run import Run, other_members


def review_findings(run: Run) -> list[str]:
    groups = describe_each_grouping(run) if other_members(run.summary) else []
    return [
        run.summary["verdict"],
        *([" ".join(groups)] if groups else []),
        *(record.summary["message"] for record in run.records.values()),
        *data_choices(run),
        *(f"Caveat: {doubt}" for doubt in all_doubts(run)),
        *(f"Skipped {step}: {reason}" for step, reason in run.skipped.items()),
        *(f"Next: {piece.step} {piece.reason}" for piece in advice(run)),
    ]
