"""Summarise a run, without any of its rows, for the terminal and as `summary.md`."""

import re

from diverse_tf.report.private import without_rows
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.findings import wrapped
from diverse_tf.report.words.first_screen import FirstScreen, first_screen
from diverse_tf.report.words.headlines import headlines, shown
from diverse_tf.report.words.review import first_screen_text
from diverse_tf.report.words.risk import risk_figures
from diverse_tf.report.words.verdict import finding, has_no_verdict
from diverse_tf.runs.limits import MET
from diverse_tf.runs.run import FORECAST, Run


def for_a_terminal(run: Run) -> str:
    """Return what a review's first screen says, and then its finding."""
    paragraphs = first_screen_text(run)
    if has_no_verdict(run):
        return wrapped(paragraphs)
    # Say why the forecast was skipped, unless a next step has already said so.
    if (reason := run.skipped.get(FORECAST)) and reason not in " ".join(paragraphs):
        paragraphs.append(f"No forecast: {reason}")
    return wrapped([*paragraphs, finding(run)])


def markdown(run: Run) -> str:
    """Return the text of summary.md."""
    screen = first_screen(run, with_rows=False)
    name = run.provenance.get("model_name") or run.summary["reference"] or "the model"
    parts = [f"## Multiplicity of {_text(name)}"]
    if screen.decision:
        parts.append(f"**{_text(screen.decision)}**")
    parts += [f"**{passage.label}:** {_text(passage.text)}" for passage in screen.passages]
    if screen.how:
        parts.append(_text(screen.how))
    if screen.limits:
        parts += _limits(screen)
    if not has_no_verdict(run):
        parts += [_text(finding(run)), _figures(run)]
    caveats = (f"Caveat: {_text(caveat)}" for caveat in all_caveats(without_rows(run)))
    return "\n\n".join([*parts, *caveats]) + "\n"


def _limits(screen: FirstScreen) -> list[str]:
    """Return Markdown paragraphs: a table of the limits, and the notes on it."""
    table = ["| | Figure | Is | 95% interval | Limit | Notes |", "|---" * 6 + "|"]
    for line in screen.limits:
        status = "Met" if line.status == MET else f"**{line.status.capitalize()}**"
        # The line's other fields are in the order of the table's columns.
        table.append(f"| {status} | {' | '.join(map(_text, line[1:]))} |")
    notes = " ".join([*screen.notes, *screen.small_groups])
    return [screen.outcome, "\n".join(table), _text(notes)]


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
