"""Say which better model a review recommends, or what to try if there is none."""

from collections.abc import Sequence

from diverse_tf.errors import and_list
from diverse_tf.improving.fair_choice import MEETS_FOR_LARGE, MEETS_LIMIT
from diverse_tf.improving.goals import STABILITY
from diverse_tf.report.words.limits import formatter_for
from diverse_tf.report.words.record_figures import figure_name, on_the_test_rows
from diverse_tf.runs.default_limits import CHURN, RATIO
from diverse_tf.runs.limits import FAILED, Limit
from diverse_tf.runs.recommendation import Recommendation
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judged_lines

_SHORT_NAMES = {
    "expected_churn": "churn",
    "withdrawn": "rarer decisions taken back",
    "worst_group.expected_churn": "the worst group's churn",
    "ratio.selection_rate": "the impact ratio",
    "gap.selection_rate": "the gap in selection rate",
    "reference_accuracy.test": "accuracy",
    "reference_loss.test": "loss",
}


def limit_name(figure: str) -> str:
    """Return a few words for the figure that a limit bounds."""
    return _SHORT_NAMES.get(figure, figure.replace("_", " "))


def recommended_name(recommended: Recommendation) -> str:
    """Return what the user knows the recommended model by."""
    return recommended.file or "result.recommended"


def why_recommended(run: Run, recommended: Recommendation) -> str:
    """Say what the recommended model gains, and which limits it mends and still fails."""
    record = recommended.record
    sentences = [_gain(recommended)]
    if recommended.candidate == record.chosen and not record.is_confirmed:
        sentences.append("Those rows do not confirm that gain beyond chance.")
    if recommended.candidate == record.chosen and record.leaves_epsilon:
        sentences.append("Its loss there is past epsilon.")
    if recommended.mends:
        sentences.append(f"It comes within the limit on {_valued(recommended, recommended.mends)}.")
    failed = [figure for figure, line in judged_lines(run).items() if line["status"] == FAILED]
    still = [limit for limit in recommended.its.fails if limit.figure in failed]
    if still:
        sentences.append(f"It still fails the limit on {_valued(recommended, still)}.")
    if others := [limit for limit in recommended.its.fails if limit not in still]:
        sentences.append(f"It is beyond the limit on {_valued(recommended, others)}.")
    if recommended.step == STABILITY and RATIO in recommended.its.fails:
        sentences.append("Its review will look for a fairer version of it.")
    if unknown := recommended.its.not_measured:
        sentences.append(f"Only its own review can judge {_joined(unknown)}.")
    return " ".join(sentences)


def costlier_models(run: Run, recommended: Recommendation | None) -> list[str]:
    """Return a sentence on each further model that meets a limit between groups, at any cost."""
    sentences = []
    named = recommended and (recommended.step, recommended.candidate)
    for step, record in run.records.items():
        for role, scope in ((MEETS_LIMIT, ""), (MEETS_FOR_LARGE, " among the large groups")):
            other = record.others.get(role)
            if other and (step, other["candidate"]) != named and (accuracy := other["accuracy"]):
                name = f"{step}/{other['file']}" if other["file"] else f"The model {role!r}"
                sentences.append(
                    f"{name} meets the limit{scope} on the validation rows, and takes accuracy "
                    f"from {accuracy['before']:.1%} to {accuracy['after']:.1%}."
                )
    return sentences


def what_to_try(run: Run) -> str:
    """Say how many models were tried in vain, and what else may give a better one."""
    count = sum(len(record.trade_off) for record in run.records.values())
    tried = (
        "The one other model that was tried is not"
        if count == 1
        else f"None of the {count} other models that were tried is"
    )
    ideas = ["more validation and training rows"]
    if STABILITY in run.records:
        ideas.append("other kinds of model for less churn, by --alternatives (alternatives=)")
    if any(step != STABILITY for step in run.records):
        ideas.append("a higher --epsilon (epsilon=), if some accuracy may go")
    return f"{tried} both as good as yours and clearly better. Try {'; '.join(ideas)}."


def _gain(recommended: Recommendation) -> str:
    """Say how the figure of the recommended model's goal moves, and its accuracy."""
    record = recommended.record
    goal = record.summary["goal"]
    name = "churn" if goal == STABILITY else figure_name(goal, record.summary["grouping"])
    moves = []
    for figure, words in ((goal, f"the {name}"), ("accuracy", "accuracy")):
        if line := record.line(figure):
            before = line["before"]
            if figure == STABILITY:  # the review's own figure, which rests on all its refits
                before = recommended.yours.values.get(CHURN) or before
            moves.append(f"{words} from {before:.1%} to {recommended.line[f'test_{figure}']:.1%}")
    return f"{on_the_test_rows(record.summary)}, it takes {', and '.join(moves)}."


def _joined(limits: Sequence[Limit]) -> str:
    return and_list([limit_name(limit.figure) for limit in limits])


def _valued(recommended: Recommendation, limits: Sequence[Limit]) -> str:
    """Name these limits, each with the recommended model's value and the bound."""
    parts = []
    for limit in limits:
        written = formatter_for(limit.figure)
        value = written(recommended.its.values[limit] or 0)
        side = "at most" if limit.side == "max" else "at least"
        if (yours := recommended.yours.values[limit]) is not None:
            value += f", where yours has {written(yours)}"
        parts.append(f"{limit_name(limit.figure)} ({value}; {side} {written(limit.limit)})")
    return and_list(parts)
