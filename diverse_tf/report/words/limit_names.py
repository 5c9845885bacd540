"""Name the figures that limits bound, in words that a reader who is no specialist knows."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from diverse_tf.report.words.forecast import forecast_cause, is_another_training
from diverse_tf.report.words.rule import amount
from diverse_tf.runs.limits import Limit
from diverse_tf.runs.named_figures import LARGEST_CHANGE, ReviewFigures
from diverse_tf.runs.names import decision_name, withdrawn_kind
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import stated_limits
from diverse_tf.runs.update import UPDATE

_YES_OR_NO = {
    "update.unjustified": "Update changes more than retraining, with no clear gain in accuracy",
    "update.beyond_retraining": "Update changes more than retraining, overall or for a group",
    "update.beyond_overall": "Update changes more than retraining",
    "update.worse": "Update is clearly less accurate",
    "update.better": "Update is clearly more accurate",
}


class Concern(Enum):
    """A concern is what several limits have in common. A page gives one reason for each."""

    UPDATE = auto()
    FAIRNESS = auto()
    STEADINESS = auto()
    OTHER = auto()


class FigureWords(NamedTuple):
    """Holds a figure's concern, its title, and a clause that states its value.

    The clause is in two parts, which stand `before` and `after` the value.
    """

    concern: Concern
    title: str
    before: str
    after: str = ""

    @property
    def name(self) -> str:
        """The title, for use within a sentence."""
        return f"the {self.title[0].lower()}{self.title[1:]}"

    def stating(self, value: str) -> str:
        """Return the clause with this value."""
        return f"{self.before} {value} {self.after}".strip()


def figure_words(run: Run, figure: str) -> FigureWords:
    """Return the words for a limit's figure, such as "worst_group.expected_churn"."""
    root, _, rest = figure.partition(".")
    if root == "worst_group":
        of_all = figure_words(run, rest)
        title = f"{of_all.title}, in the group where that is highest"
        return of_all._replace(title=title, before=f"in one group, {of_all.before}")
    if root == UPDATE:
        words = rest.replace("_", " ").replace(".", ", ")
        return _titled(Concern.UPDATE, _YES_OR_NO.get(figure, f"Update's {words}"))
    if root == "ratio":
        return _titled(Concern.FAIRNESS, _ratio_title(run))
    if root == "gap":
        return _titled(Concern.FAIRNESS, f"Gap between the groups in {rest.replace('_', ' ')}")
    if figure in (of_steadiness := _of_steadiness(run)):
        return FigureWords(Concern.STEADINESS, *of_steadiness[figure])
    if figure == "reference_accuracy.test":
        return _titled(Concern.OTHER, "Share of the decisions that are right")
    return _titled(Concern.OTHER, figure.replace("_", " ").replace(".", ", ").capitalize())


def is_yes_or_no(figure: str) -> bool:
    """Return whether a figure is 1 for yes and 0 for no."""
    return figure in _YES_OR_NO


def formatter_for(figure: str) -> Callable[[float], str]:
    """Return the function that writes a value of a limit's figure."""
    if is_yes_or_no(figure):
        return lambda value: "yes" if value else "no"
    if figure.startswith("ratio."):
        return "{:.2f}".format
    return "{:.1%}".format if ReviewFigures().is_share(figure) else amount


def bound_of(limit: Limit) -> str:
    """Return a limit's bound in words, such as "at most 5.0%"."""
    if is_yes_or_no(limit.figure):
        allowed = (word for value, word in enumerate(("no", "yes")) if limit.admits(value))
        return f"must be {' or '.join(allowed)}"
    side = "at most" if limit.side == "max" else "at least"
    return f"{side} {formatter_for(limit.figure)(limit.limit)}"


def _titled(concern: Concern, title: str) -> FigureWords:
    """Return the words for a figure that has no clause of its own."""
    words = FigureWords(concern, title, "")
    return words._replace(before=f"{words.name} is")


def what_retraining_is(run: Run) -> str:
    """Describe the retraining that the forecast is for, as the subject of a sentence."""
    if run.retrained is None or is_another_training(run):
        return forecast_cause(run)
    facts = run.retrained.summary["forecast"]
    cases = "the past cases that it learned from"
    if facts["resample"]:
        return f"building the model again from a new random draw of {cases}"
    if share := facts.get("new_rows"):
        return f"building the model again, with {100 * share:.3g}% of {cases} swapped for new ones,"
    return "building the model again from the same past cases, with a new random start,"


def _of_steadiness(run: Run) -> dict[str, tuple[str, str, str]]:
    """Return the title and the clause of each figure on what another model changes."""
    cause, in_full = _causes(run)
    another = "switching to an equally good model"
    rows, verb, where = "the decisions", "change", ""
    if run.rashomon_set.task.top_share is not None:
        rows, verb, where = "all cases", "move", " on or off the list"
    target = run.summary["target"]
    prediction = f"the predicted {target!r}" if target else "a prediction"
    return {
        "expected_churn": (
            f"Share of {rows} that {cause} {verb}s{where}",
            f"{in_full} {verb}s",
            f"of {rows}{where}",
        ),
        "withdrawn": _of_withdrawals(run),
        "discrepancy": (
            f"Share of {rows} that {another} can {verb}{where}",
            f"{another} can {verb}",
            f"of {rows}{where}",
        ),
        "ambiguity": (
            f"Share of {rows} that at least one equally good model {verb}s{where}",
            f"one equally good model or another {verb}s",
            f"of {rows}{where}",
        ),
        "expected_change": (
            f"Average amount by which {cause} changes {prediction}",
            f"{in_full} changes {prediction} by",
            "on average",
        ),
        LARGEST_CHANGE: (
            f"Average amount by which {another} can change {prediction}",
            f"{another} can change {prediction} by",
            "on average",
        ),
    }


def _causes(run: Run) -> tuple[str, str]:
    """Name the event that the forecast is for: in short for a title, and in full for a clause."""
    in_short = "switching to this training" if is_another_training(run) else "retraining"
    return in_short, what_retraining_is(run)


def _of_withdrawals(run: Run) -> tuple[str, str, str]:
    """Return the title and the clause for the share of a rarer decision that is taken back."""
    cause, in_full = _causes(run)
    if run.rashomon_set.task.top_share is not None:
        return f"Share of the list that {cause} replaces", f"{in_full} replaces", "of the list"
    decisions = "rarer decisions"
    scope = ""
    if (forecast := run.retrained) and (withdrawals := forecast.withdrawals):
        decisions = withdrawn_kind(forecast, withdrawals.worst)
        scope = " (the least steady category)" if len(withdrawals.decisions) > 1 else ""
    title = f"Share of the {decisions}{scope} that {cause} changes"
    return title, f"{in_full} changes", f"of the {decisions}"


def _ratio_title(run: Run) -> str:
    """Name the ratio of selection rates.

    Without `favourable`, a stated limit is on class 1, and the default on every decision.
    """
    decision = run.positive if stated_limits(run) else run.annotations.favourable
    name = "a decision" if decision is None else repr(decision_name(run, decision))
    return f"Lowest rate of {name} in a group, divided by the highest"
