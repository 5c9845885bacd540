"""A run in a few lines, without any of its rows: for the terminal, and as `summary.md`."""

import re

from diverse_tf.report.private import without_rows
from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.doubts import all_doubts
from diverse_tf.report.words.findings import wrapped
from diverse_tf.report.words.headlines import headlines, shown
from diverse_tf.report.words.limits import limit_lines, outcome
from diverse_tf.report.words.verdict import finding, verdict
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.runs.stated_limits import held_to_its_limits


def for_a_terminal(run: Run) -> str:
    held = held_to_its_limits(run)
    failed = [own for own in limit_lines(run, held) if not own.passed] if held else []
    said = [verdict(run), *(f"- {own.what}: {own.value}, not {own.limit}." for own in failed)]
    said += [f"No forecast: {run.skipped[FORECAST]}"] if FORECAST in run.skipped else []
    return wrapped([*said, *(f"Next: {own.step} {own.reason}" for own in advice(run)[:1])])


def markdown(run: Run) -> str:
    held = held_to_its_limits(run)
    name = run.provenance.get("model_name") or run.summary["reference"] or "the model"
    parts = [f"## Multiplicity of {_text(name)}"]
    if held:
        lines = (
            f"| {'Met' if own.passed else '**Failed**'} | {' | '.join(map(_text, own[1:]))} |"
            for own in limit_lines(run, held)
        )
        parts += [
            f"**{outcome(held)}**",
            "\n".join(["| | Figure | Is | Limit |", "|---" * 4 + "|", *lines]),
        ]
    figures = (
        f"- {_text(own.title)}: {shown(run, at.value)} "
        f"({shown(run, at.low)} to {shown(run, at.high)})"
        for own in headlines(run)
        if (at := own.estimate)
    )
    parts += [_text(finding(run)), "\n".join(figures)]
    parts += [f"**Next:** {_text(f'{own.step} {own.reason}')}" for own in advice(run)[:1]]
    doubts = (f"Caveat: {_text(own)}" for own in all_doubts(without_rows(run)))
    return "\n\n".join([*parts, *doubts]) + "\n"


def _text(text: str) -> str:
    """Users' words make no markup, link or mention. An unseen joiner breaks the last two."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", " ".join(str(text).split()))
    return re.sub(r"@|#|:(?=//)|(?<=www)", "\\g<0>\u2060", escaped)
