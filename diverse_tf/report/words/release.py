"""Say whether a review's model can be released, and why."""

from diverse_tf.report.words.disparity import why_uneven
from diverse_tf.report.words.limit_names import (
    Concern,
    bound_of,
    figure_words,
    formatter_for,
    is_yes_or_no,
)
from diverse_tf.report.words.limits import covers_fairness, detail_of, is_too_close
from diverse_tf.report.words.replacement import update_sentences
from diverse_tf.report.words.rule import capitalized
from diverse_tf.runs.action import RELEASE, REPLACE, action_for
from diverse_tf.runs.default_limits import RATIO
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Judgement
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import LimitCheck
from diverse_tf.runs.update import UPDATE

_LEADS = {
    Concern.UPDATE: {
        MET: "The update is within bounds.",
        FAILED: "It is not a sound replacement for the model in use.",
        UNDECIDED: "It is not known whether it is a sound replacement for the model in use.",
    },
    Concern.FAIRNESS: {
        MET: "Its {outputs} differ little between groups.",
        FAILED: "Its {outputs} differ too much between groups.",
        UNDECIDED: "Its {outputs} may differ too much between groups.",
    },
    Concern.STEADINESS: {
        MET: "Its {outputs} are steady.",
        FAILED: "Its {outputs} are not steady enough.",
        UNDECIDED: "Its {outputs} may not be steady enough.",
    },
    Concern.OTHER: {
        MET: "It does what was asked of it.",
        FAILED: "It misses a limit that was set for it.",
        UNDECIDED: "It may miss a limit that was set for it.",
    },
}


def decision(run: Run, limit_check: LimitCheck) -> str:
    """Say in a sentence whether to release, hold or replace the model."""
    action = action_for(run, limit_check)
    if action == RELEASE:
        condition = "" if covers_fairness(limit_check) else ", if it needs no check of fairness"
        return f"Release this model{condition}."
    if action == REPLACE:
        recommended = recommendation(run)
        assert recommended
        where = f", in the file {recommended.file}" if recommended.file else ""
        return f"Do not release this model. A replacement is proposed{where}."
    if limit_check.having(FAILED):
        return "Hold this model: do not release it as it is."
    return "Hold this model for now: this review can neither pass nor fail it."


def deciding_lines(run: Run, limit_check: LimitCheck) -> dict[Concern, Judgement]:
    """Return the limit that stands for each concern which keeps the model from passing.

    Those are the failed limits or, if none fails, the undecided ones. Within a concern, one whose
    value is beyond its limit comes first.
    """
    lines = limit_check.having(FAILED) or limit_check.having(UNDECIDED)
    by_concern: dict[Concern, Judgement] = {}
    for line in sorted(lines, key=lambda line: line.value is None or line.limit.admits(line.value)):
        by_concern.setdefault(figure_words(run, line.limit.figure).concern, line)
    return {concern: by_concern[concern] for concern in Concern if concern in by_concern}


def reasons(run: Run, limit_check: LimitCheck, with_rows: bool = True) -> list[str]:
    """Return a paragraph on each concern that keeps the model from passing, or one on its pass."""
    if limit_check.passed:
        return [_why_it_passes(run, limit_check)]
    return [
        " ".join(filter(None, _why_not(run, concern, line, with_rows)))
        for concern, line in deciding_lines(run, limit_check).items()
    ]


def _why_it_passes(run: Run, limit_check: LimitCheck) -> str:
    """Say that every limit is met, with the leading figure of each concern."""
    by_concern: dict[Concern, str] = {}
    for line in limit_check.lines:
        if not is_yes_or_no(line.limit.figure):
            concern = figure_words(run, line.limit.figure).concern
            by_concern.setdefault(
                concern, f"{_lead(run, concern, MET)} {_stated(run, line)} {_limit(line)}."
            )
    return " ".join(["It meets every limit.", *by_concern.values()])


def _why_not(run: Run, concern: Concern, line: Judgement, with_rows: bool) -> list[str]:
    """Return the sentences on one limit that is failed or undecided."""
    detail = detail_of(line, with_rows)
    if is_yes_or_no(line.limit.figure) and run.summary[UPDATE]:
        return [_lead(run, concern, line.status), *update_sentences(run)]
    if line.value is None:
        name = figure_words(run, line.limit.figure).name
        return [f"{capitalized(name)} was not measured.", detail]
    lead = _lead(run, concern, line.status)
    limit = _limit(line)
    if is_too_close(line):
        low, high = map(formatter_for(line.limit.figure), line.interval or ())
        limit += (
            f", and the result is too close to that to tell: its likely range is {low} to {high}"
        )
    disparity = None if line.is_private and not with_rows else line.disparity
    causes = why_uneven(run, disparity) if disparity and not line.limit.admits(line.value) else []
    # The sentence on the two groups holds the value of a ratio already.
    is_told = disparity and line.limit.figure == RATIO.figure
    return [lead, "" if is_told else _stated(run, line), detail, f"{limit}.", *causes]


def _limit(line: Judgement) -> str:
    verb = "allows" if line.limit.side == "max" else "asks for"
    return f"The limit {verb} {bound_of(line.limit)}"


def _lead(run: Run, concern: Concern, status: str) -> str:
    """Say in a few words how the model stands on a concern."""
    task = run.rashomon_set.task
    outputs = "decisions" if task.decides else "predictions"
    if task.top_share is not None:
        outputs = "choices for the list"
    return _LEADS[concern][status].format(outputs=outputs)


def _stated(run: Run, line: Judgement) -> str:
    """Return the sentence that states a measured limit's value."""
    assert line.value is not None
    figure = line.limit.figure
    clause = figure_words(run, figure).stating(formatter_for(figure)(line.value))
    return f"{capitalized(clause)}."
