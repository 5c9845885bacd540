"""Whether a review meets its limits, in plain words."""

from typing import NamedTuple

from diverse_tf.report.words.forecast import what_changes
from diverse_tf.report.words.rule import decision_name, quantity
from diverse_tf.runs.limits import Limit, Line
from diverse_tf.runs.named_figures import OfARun
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import Held


class LimitLine(NamedTuple):
    passed: bool
    what: str
    value: str
    limit: str


def outcome(held: Held) -> str:
    count, failed = len(held.lines), len(held.failed)
    limits = f"{'default ' * held.are_defaults}limit{'s' * (count > 1)}"
    if held.faults:
        return f"This review cannot show that the model meets its {limits}."
    if failed:
        return f"The model fails {f'{failed} of its {count}' if count > 1 else 'its'} {limits}."
    every = {1: "its", 2: "both of its"}.get(count, f"all {count} of its")
    return f"The model meets {every} {limits}."


def limit_lines(run: Run, held: Held) -> list[LimitLine]:
    """Those that fail come first."""
    return sorted((_line(run, *own) for own in held.lines), key=lambda line: line.passed)


def _line(run: Run, limit: Limit, line: Line) -> LimitLine:
    figures = OfARun(run)
    shown = "{:.1%}".format if figures.is_share(limit.figure) else quantity
    shown = "{:.2f}".format if limit.figure.startswith("ratio.") else shown
    bound = f"{'at most' if limit.side == 'max' else 'at least'} {shown(limit.limit)}"
    if line.value is None:
        return LimitLine(False, _name(run, limit.figure), "not measured", bound)
    where = figures.value(limit.figure, limit.side)[1]
    return LimitLine(line.passed, _name(run, limit.figure), shown(line.value) + where, bound)


def _name(run: Run, figure: str) -> str:
    root, _, rest = figure.partition(".")
    if root == "worst_group":
        return f"{_name(run, rest)}, in the worst group"
    if root == "ratio":
        return f"The lowest group's rate of {decision_name(run, 1)!r}, over the highest's"
    names = {
        "expected_churn": f"Decisions that {what_changes(run)} changes",
        "expected_change": f"How far {what_changes(run)} moves a prediction",
        "discrepancy": "The most that one equally good model changes",
        "ambiguity": "Decisions that some equally good model changes",
        "reference_accuracy.test": "Accuracy",
    }
    plain = figure.replace("gap.", "gap in ").replace("_", " ").replace(".", ", ")
    return names.get(figure, plain.capitalize())
