"""Summarise a run, without any of its rows, for the terminal and as `summary.md`."""

import re

from diverse_tf.report.private import without_rows
from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.findings import wrapped
from diverse_tf.report.words.headlines import headlines, shown
from diverse_tf.report.words.limits import limit_lines, small_groups
from diverse_tf.report.words.review import unmet_limits
from diverse_tf.report.words.risk import risk_figures
from diverse_tf.report.words.verdict import finding, has_no_verdict, opening, verdict
from diverse_tf.runs.limits import MET
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.runs.stated_limits import LimitCheck, judge_limits


def for_a_terminal(run: Run) -> str:
    """Return a review's verdict, the limits that are not met, and the next step."""
    paragraphs = [verdict(run)]
    if not has_no_verdict(run):
        paragraphs += unmet_limits(run)
        # Say why the forecast was skipped, unless an unmet limit has already said so.
        if (reason := run.skipped.get(FORECAST)) and not any(
            reason in paragraph for paragraph in paragraphs
        ):
            paragraphs.append(f"No forecast: {reason}")
    return wrapped([*paragraphs, *(f"Next: {step.step} {step.reason}" for step in advice(run)[:1])])


def markdown(run: Run) -> str:
    """Return the text of summary.md."""
    limit_check = judge_limits(run)
    name = run.provenance.get("model_name") or run.summary["reference"] or "the model"
    parts = [f"## Multiplicity of {_text(name)}"]
    if sentences := opening(run, limit_check):
        parts.append(f"**{' '.join(sentences)}**")
    if has_no_verdict(run):
        parts.append(_text(finding(run)))
    else:
        parts += _limits(run, limit_check) if limit_check else []
        parts += [_text(finding(run)), _figures(run)]
    parts += [f"**Next:** {_text(f'{step.step} {step.reason}')}" for step in advice(run)[:1]]
    caveats = (f"Caveat: {_text(caveat)}" for caveat in all_caveats(without_rows(run)))
    return "\n\n".join([*parts, *caveats]) + "\n"


def _limits(run: Run, limit_check: LimitCheck) -> list[str]:
    """Return Markdown paragraphs: a table of the limits, and a note on the groups they excuse."""
    table = ["| | Figure | Is | 95% interval | Limit | Notes |", "|---" * 6 + "|"]
    for line in limit_lines(run, limit_check, with_rows=False):
        status = "Met" if line.status == MET else f"**{line.status.capitalize()}**"
        # The line's other fields are in the order of the table's columns.
        table.append(f"| {status} | {' | '.join(map(_text, line[1:]))} |")
    return ["\n".join(table), *map(_text, small_groups(run, limit_check, with_rows=False))]


def _figures(run: Run) -> str:
    """Return a Markdown list of the headline figures and risk metrics that were measured."""
    items = [
        f"- {_text(headline.title)}: {shown(run, estimate.value)} "
        f"({shown(run, estimate.low)} to {shown(run, estimate.high)})"
        for headline in headlines(run)
        if (estimate := headline.estimate)
    ]
    for figure in risk_figures(run):
        spread = f" ({figure.spread})" if figure.spread else ""
        items.append(f"- {figure.title}: {figure.value}{spread}")
    return "\n".join(items)


def _text(text: str) -> str:
    """Escape user text so that it makes no markup, link or mention.

    An invisible word joiner breaks links and mentions.
    """
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", " ".join(str(text).split()))
    return re.sub(r"@|#|:(?=//)|(?<=www)", "\\g<0>\u2060", escaped)
