"""Say which better model a review recommends, or what to try if there is none."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from diverse_tf.data.tables import records
from diverse_tf.errors import and_list
from diverse_tf.improving.fair_choice import MEETS_FOR_LARGE, MEETS_LIMIT
from diverse_tf.improving.goals import STABILITY
from diverse_tf.report.words.limit_names import bound_of, figure_words, formatter_for
from diverse_tf.report.words.record_figures import figure_name, on_the_test_rows
from diverse_tf.report.words.rule import has_own_rule
from diverse_tf.runs.default_limits import CHURN, RATIO
from diverse_tf.runs.limits import FAILED, Limit
from diverse_tf.runs.recommendation import Recommendation
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judged_lines

_SCOPES = {MEETS_LIMIT: "", MEETS_FOR_LARGE: ", leaving out the smaller ones"}


def recommended_name(recommended: Recommendation) -> str:
    """Return what the user knows the recommended model by."""
    return recommended.file or "result.recommended"


def what_it_mends(run: Run, recommended: Recommendation) -> str:
    """Say in short what the recommended model mends, and what it costs."""
    limit, *_ = *recommended.mends, *recommended.narrows
    value = formatter_for(limit.figure)(recommended.its.values[limit] or 0)
    sentences = [f"With that model, {figure_words(run, limit.figure).name} is {value}."]
    if line := None if has_own_rule(run) else recommended.record.line("accuracy"):
        accuracy = recommended.line["test_accuracy"]
        sentences.append(
            f"It is right for {accuracy:.1%} of the cases, against {line['before']:.1%}."
        )
    else:
        sentences.append("It predicts about as accurately as this one.")
    if fails := recommended.its.fails:
        sentences.append(f"It still misses {len(fails)} of the limits.")
    elif recommended.its.not_measured:
        sentences.append("It has not yet been checked against every limit.")
    return " ".join(sentences)


def why_recommended(run: Run, recommended: Recommendation) -> str:
    """Say what the recommended model gains, and which limits it mends and still fails."""
    record = recommended.record
    sentences = [_gain(run, recommended)]
    if recommended.candidate == record.chosen and not record.is_confirmed:
        sentences.append("Those rows do not confirm that gain beyond chance.")
    if recommended.candidate == record.chosen and record.leaves_epsilon:
        sentences.append("It fits those rows a little too poorly to count as equally good.")
    failed = [figure for figure, line in judged_lines(run).items() if line["status"] == FAILED]
    still = [limit for limit in recommended.its.fails if limit.figure in failed]
    standings = {
        "comes within": recommended.mends,
        "still fails": still,
        "is beyond": [limit for limit in recommended.its.fails if limit not in still],
    }
    sentences += [
        f"It {verb} the limit on {_valued(run, recommended, limits)}."
        for verb, limits in standings.items()
        if limits
    ]
    if recommended.step == STABILITY and RATIO in recommended.its.fails:
        sentences.append("Its review will look for a fairer version of it.")
    if unknown := recommended.its.not_measured:
        names = and_list([figure_words(run, limit.figure).name for limit in unknown])
        sentences.append(f"Only its own review can judge {names}.")
    return " ".join(sentences)


class FairerModel(NamedTuple):
    """A fairer model was made to meet a limit between groups, at any cost.

    Its `place` is its goal and its number there. `effects` is a sentence on its test figures,
    and `is_short` says that those do not reach the limit.
    """

    place: tuple[str, int]
    name: str
    scope: str
    effects: str
    is_short: bool


def fairer_models(run: Run) -> Iterator[FairerModel]:
    """Yield the models that meet a limit between groups on the validation rows."""
    for role, scope in _SCOPES.items():
        for step, record in run.records.items():
            if not ((other := record.others.get(role)) and (accuracy := other["accuracy"])):
                continue
            effects = f"is right for {accuracy['after']:.1%} of the cases"
            effects += f", against {accuracy['before']:.1%} now"
            ratio = records(record.trade_off)[other["candidate"]].get("test_impact_ratio")
            is_short = False
            if other["is_ratio"] and ratio is not None:
                bound = record.summary["limit"]["bound"]
                is_short = ratio < bound
                short = f", still short of {bound:.2f}," if is_short else ""
                effects = f"takes the groups' ratio to {ratio:.2f}{short} and {effects}"
            name = f"{step}/{other['file']}" if other["file"] else f"{role!r} of the goal {step}"
            place = step, other["candidate"]
            yield FairerModel(place, name, scope, f"That model {effects}.", is_short)


def what_to_try(run: Run) -> str:
    """Say how many models were tried in vain, and what else may give a better one."""
    advice = "For a steadier model, train on more rows, regularise more, or use an ensemble."
    if STABILITY in run.records:
        advice += " A review tries models of your own choice with --alternatives (alternatives=)."
    if not (count := sum(len(record.trade_off) for record in run.records.values())):
        return advice
    tried = f"None of the {count} other models that this review tried is"
    if count == 1:
        tried = "The one other model that this review tried is not"
    return f"{tried} both as accurate and clearly better on these limits. {advice}"


def _gain(run: Run, recommended: Recommendation) -> str:
    """Say how the figure of the recommended model's goal moves, and its accuracy."""
    record = recommended.record
    goal = record.summary["goal"]
    moves = []
    if line := record.line(goal):
        name = f"the {figure_name(goal, record.summary['grouping'])}"
        before = line["before"]
        if goal == STABILITY:  # the review's own figure, which rests on all its refits
            name = figure_words(run, CHURN.figure).name
            before = recommended.yours.values.get(CHURN) or before
        moves.append(f"{name} from {before:.1%} to {recommended.line[f'test_{goal}']:.1%}")
    moves += _accuracy_move(recommended)
    return f"{on_the_test_rows(record.summary)}, it takes {', and '.join(moves)}."


def _accuracy_move(recommended: Recommendation) -> list[str]:
    if not (line := recommended.record.line("accuracy")):
        return []
    return [f"accuracy from {line['before']:.1%} to {recommended.line['test_accuracy']:.1%}"]


def _valued(run: Run, recommended: Recommendation, limits: Sequence[Limit]) -> str:
    """Name these limits, each with the recommended model's value and the bound."""
    parts = []
    for limit in limits:
        written = formatter_for(limit.figure)
        value = written(recommended.its.values[limit] or 0)
        if (yours := recommended.yours.values[limit]) is not None:
            value += f", where yours has {written(yours)}"
        parts.append(f"{figure_words(run, limit.figure).name} ({value}; {bound_of(limit)})")
    return and_list(parts)
