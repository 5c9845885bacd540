"""Say what has to be done next about a review's limits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.errors import and_list
from diverse_tf.report.words.disparity import leading_columns
from diverse_tf.report.words.limit_names import Concern, figure_words
from diverse_tf.report.words.recommendation import (
    fairer_models,
    what_it_mends,
    what_to_try,
)
from diverse_tf.report.words.release import deciding_lines
from diverse_tf.runs.action import RELEASE, REPLACE, action_for
from diverse_tf.runs.default_limits import RATIO
from diverse_tf.runs.judging import ROWS, with_more_data
from diverse_tf.runs.limits import FAILED, UNDECIDED, Judgement
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import LimitCheck

_OWN_LIMITS = "To change a limit, state all that you need with --min and --max (min=, max=)."
_DECIDER = "Whoever is responsible for the model's use must decide"
_IF_ACCEPTED = "If it is, they should write down why, and set their own limit for a new review."


class Advice(NamedTuple):
    """Hold a recommended step and its reason.

    Attributes:
        section: the target of its link, as `report.links` describes: the part that has more.
        how: the options and files that it takes, which only the model's builder needs.
    """

    step: str
    reason: str
    section: str = "method"
    how: str = ""

    def __str__(self) -> str:
        return f"{self.step} {self.reason} {self.how}".strip()


def required_steps(run: Run, limit_check: LimitCheck) -> list[Advice]:
    """Return the steps that stand between the model and its release. There is at least one."""
    action = action_for(run, limit_check)
    if action == RELEASE:
        reason = "By signing, you accept the limits below"
        if limit_check.are_defaults:
            reason += ", and that the model is accurate enough for its use"
        return [Advice("Sign this review, at the end of the page.", f"{reason}.", "signature")]
    if action == REPLACE:
        return [
            _about_the_recommended(run, "run this review on {}, and to release it if it passes")
        ]
    if not limit_check.having(FAILED):
        return list(settling_steps(limit_check))
    steps = [
        _answer_to(run, limit_check, concern, line)
        for concern, line in deciding_lines(run, limit_check).items()
    ]
    return list(dict.fromkeys(steps))


def settling_steps(limit_check: LimitCheck) -> Iterator[Advice]:
    """Yield what would decide the undecided limits. One step covers all that need more data."""
    undecided = limit_check.having(UNDECIDED)
    needs: dict[str, int] = {}
    for line in undecided:
        for option, count in (line.needs or {}).items():
            needs[option] = max(count, needs.get(option, 0))
    if others := dict.fromkeys(line.to_decide for line in undecided if line.needs is None):
        step = _ask("supply what is missing, and to run this review again")
        # The sentences that name an option are for the builder alone.
        sentences = dict.fromkeys(re.split(r"(?<=\.) (?=[A-Z])", " ".join(others)))
        how = [sentence for sentence in sentences if "--" in sentence]
        reason = [sentence for sentence in sentences if sentence not in how]
        yield Advice(step, " ".join(reason), "limits", " ".join(how))
    if needs:
        more = [f"about {needs[ROWS]:,} cases"] if ROWS in needs else []
        more += ["more models to compare"] if needs.keys() - {ROWS} else []
        step = _ask(f"run this review again with {and_list(more)}")
        yield Advice(step, "That would probably settle it.", "limits", with_more_data(needs))
    if any(line.needs == {} for line in undecided):
        yield Advice(
            f"{_DECIDER} whether a result this near the limit is good enough.",
            f"{_IF_ACCEPTED} If it is not, the model should not be released.",
            "limits",
            _OWN_LIMITS,
        )


def _ask(task: str) -> str:
    return f"Ask the model's builder to {task}."


def _answer_to(run: Run, limit_check: LimitCheck, concern: Concern, line: Judgement) -> Advice:
    """Return the step for the failed limit that stands for a concern."""
    again = "Then run this review again."
    if line.value is None:  # a stated limit fails where its figure is missing
        return Advice(_ask("supply what is missing, or to drop that limit"), again, "limits")
    recommended = recommendation(run)
    mended = recommended.mends if recommended else []
    if concern in (figure_words(run, limit.figure).concern for limit in mended):
        return _about_the_recommended(run, "run this review on {} instead")
    if concern == Concern.UPDATE:
        task = "find out why the new one differs so much, to correct it, and to repeat this review"
        return Advice("Stay with the old model, the one that is in use now.", _ask(task), "changes")
    if concern == Concern.FAIRNESS:
        return _about_a_gap(run, limit_check, line)
    if concern == Concern.STEADINESS:
        if recommended and line.limit in recommended.narrows:
            return _about_the_recommended(run, "start again from {}")
        step = _ask("make a steadier model, and to run this review on it")
        return Advice(step, "A simpler model is often steadier.", "better", what_to_try(run))
    return Advice(_ask("mend what fails, or have the limit changed"), again, "limits")


def _about_the_recommended(run: Run, task: str) -> Advice:
    """Ask for a `task` that names the recommended model, and say what that mends."""
    recommended = recommendation(run)
    assert recommended
    name = "the proposed replacement"
    how = "It has no file, so take it from the review's result in Python: result.recommended."
    if recommended.file:
        name = f"the file {recommended.file}"
        how = f"{recommended.file} is in this report's folder."
    return Advice(_ask(task.format(name)), what_it_mends(run, recommended), "better", how)


def _about_a_gap(run: Run, limit_check: LimitCheck, line: Judgement) -> Advice:
    """Ask for a decision on a gap between groups, and say what follows from either answer.

    Where chance could explain every gap that fails a stated ratio, ask for more test rows instead.
    """
    if not limit_check.are_defaults and line.limit.figure == RATIO.figure:
        p_values = run.gaps.query("measure == 'selection_rate'").get("p_value", pd.Series())
        if (p_values >= LEVEL).any() and not (p_values < LEVEL).any():
            return Advice(
                "Measure the groups on more cases.",
                "Their rates fail the limit, but chance could explain the difference.",
                "groups",
            )
    # A page without rows gives no columns for a group that it may not name.
    has_columns = line.disparity and not line.is_private and leading_columns(run, line.disparity)
    question = "it is fair to go by those inputs" if has_columns else "that gap is justified"
    remedy = "make a model without them." if has_columns else "make a fairer model."
    how = _OWN_LIMITS
    if fairer := next(fairer_models(run), None):
        verb = "improve on" if fairer.is_short else "review"
        remedy = f"{verb} a fairer model that comes with this report. {fairer.effects}"
        how = f"The fairer model is {fairer.name}. {how}"
    return Advice(
        f"{_DECIDER} whether {question}.",
        f"{_IF_ACCEPTED} If it is not, the model's builder should {remedy}",
        "groups",
        how,
    )
