"""Say what a model does, and on which cases it was checked. That opens every page."""

from diverse_tf.analysis.reference_metrics import reference_error
from diverse_tf.errors import and_list
from diverse_tf.report.cases import is_prose, kept_rows, values_of
from diverse_tf.report.words.rule import amount, has_own_rule
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.update import UPDATE


def subject(run: Run) -> str:
    """Return a few sentences for a reader who knows nothing of the model."""
    sentences = [*_what_it_does(run), *_what_people_want(run), _checked_on(run)]
    if run.summary["review"] and run.summary[UPDATE]:
        sentences.append("It is an update, which is meant to replace the model in use.")
    return " ".join(sentences)


def _case_noun(run: Run) -> str:
    """Return "image" or "text" if that is all that a case consists of, and else "case"."""
    if not (rows := kept_rows(run) or kept_rows(run, "examples")):
        return "case"
    if any(array.ndim > 3 for array in rows.as_given.inputs):
        return "image"
    values = values_of(rows, 0)
    is_text = len(values) == 1 and isinstance(values[0], str)
    return "text" if is_text and is_prose(values[0]) else "case"


def _what_it_does(run: Run) -> list[str]:
    """Say what the model predicts, and by which rule that becomes a decision."""
    summary = run.summary
    task = run.rashomon_set.task
    noun = _case_noun(run)
    model = "The model" if summary["reference"] is None else "Each model"
    target = repr(summary["target"]) if summary["target"] else None
    threshold = summary["threshold"]
    if summary["by_label"]:
        rule = "" if threshold is None else f" whose chance is above {_percent(threshold)}"
        return [f"{model} gives each {noun} any of {len(summary['by_label']):,} labels{rule}."]
    if selection := summary["selection"]:
        score = f"its prediction of {target or 'a number'}"
        if task.shape:
            score = f"the chance of {_outcome(run, 1)}"
        length = selection["selected"]
        return [f"{model} ranks the {noun}s by {score}, and puts the top {length:,} on a list."]
    if not task.shape:
        predicts = f"{model} predicts {target or 'a number'} for each {noun}"
        if threshold is not None:
            return [f"{predicts}, and the decision is whether that is above {threshold:,.10g}."]
        return [f"{predicts}.", *_range_of_the_target(run)]
    if not task.is_binary:
        first, last = (repr(class_name(summary, index)) for index in (0, task.shape[0] - 1))
        return [
            f"{model} decides which of {task.shape[0]:,} categories each {noun} belongs to, from "
            f"{first} to {last}."
        ]
    no, yes = (repr(decision_name(run, decision)) for decision in (0, 1))
    choice = f"between {no} and {yes} for each {noun}"
    if target and summary["classes"]:
        choice = f"for each {noun} whether {target} is {no} or {yes}"
    sentences = [f"{model} decides {choice}."]
    if threshold is not None:
        sentences.append(
            f"It decides {yes} once it puts the chance of that above {_percent(threshold)}."
        )
    if not (summary["classes"] or target):
        sentences.append("The classes were given no names.")
    return sentences


def _range_of_the_target(run: Run) -> list[str]:
    if (labels := run.rashomon_set.labels) is None:
        return []
    return [f"The real values run from {amount(labels.min())} to {amount(labels.max())}."]


def _outcome(run: Run, index: int) -> str:
    """Name a class, with its target where the class's name alone may say little."""
    summary = run.summary
    name = repr(class_name(summary, index))
    return f"{name} for {summary['target']!r}" if summary["classes"] and summary["target"] else name


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def _what_people_want(run: Run) -> list[str]:
    if (favourable := run.annotations.favourable) is None:
        return []
    return [f"The favourable decision is {decision_name(run, favourable)!r}."]


def _checked_on(run: Run) -> str:
    """Say how many test rows there are, and how well the reviewed model does on them."""
    summary = run.summary
    cases = f"{summary['rows']['test']:,} {_case_noun(run)}s"
    models = "The model was" if summary["reference"] is None else "They were"
    checked = f"{models} checked on {cases}"
    if summary.get("folds"):
        checked = (
            f"The model was checked on {cases}, by building it several times and each time testing "
            "it on those that were left out"
        )
    task = run.rashomon_set.task
    if (
        not summary["review"]
        or has_own_rule(run)
        or not (error := reference_error(run.rashomon_set))
    ):
        fit = ""
    elif task.decides:
        fit = f", and is right for {1 - error.value:.1%} of them"
    else:
        fit = f", and is off by {amount(error.value)} on average"
    if groups := [*map(repr, run.annotations.groups)]:
        return f"{checked}{fit}. Groups were compared by {and_list(groups)}."
    return f"{checked}{fit}."
