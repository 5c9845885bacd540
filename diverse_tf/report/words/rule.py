"""Say in plain words what counted as equally good, and what a decision is."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.errors import listing
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.guarded_figures import EXPECTED_ACCURACY
from diverse_tf.sets.guards import in_words
from diverse_tf.sets.rules import Rule
from diverse_tf.tasks.regression_losses import RegressionLoss

_MAX_CLASSES_NAMED = 100


def reference_name(summary: Mapping[str, Any]) -> str:
    """Return what the report calls the reference model."""
    if source_of(summary).is_drawn:
        return "your model"
    return repr(summary["reference"]) if summary["reference"] else "the reference"


def loss_name(summary: Mapping[str, Any]) -> str:
    """Return the name of the validation loss in words."""
    name = summary["loss"]
    words = "loss" if name == "log_loss" else RegressionLoss.named(name).words
    return f"weighted {words}" if "val" in summary["weighted"] else words


def allowance(rule: Rule) -> str:
    """Format the rule's epsilon, as a percentage if it is relative."""
    return f"{100 * rule.epsilon:.3g}%" if rule.relative else f"{rule.epsilon:.3g}"


def quantity(value: float) -> str:
    """Format a number with four significant digits, or with all those before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def amount(value: float) -> str:
    """Format an estimate with three significant digits, which is all that its interval bears."""
    return quantity(float(f"{value:.3g}"))


def capitalized(text: str) -> str:
    """Return the text with a capital first letter. Unlike `str.capitalize`, it keeps the rest."""
    return text[:1].upper() + text[1:]


def has_own_rule(run: Run) -> bool:
    """Return whether the user set a threshold or a top k, under which accuracy says little."""
    return run.rashomon_set.task.top_share is not None or run.summary["threshold"] is not None


def describe_guards(run: Run) -> list[str]:
    """Return a paragraph on what the guards require and how many models they rule out.

    A guard is a bound on a validation figure, such as recall, that an equally good model must keep
    besides a loss within epsilon.
    """
    summary = run.summary
    rule = run.rashomon_set.rule
    guards = run.summary["guards"]
    if not guards:
        return []
    if summary["by_label"]:
        figures = ", ".join(dict.fromkeys(in_words(guard["figure"]) for guard in guards))
        text = f"On the validation rows, guards hold each label's {figures}."
    else:
        bounds = (bounds_of(guard, repr(decision_name(run, 1))) for guard in guards)
        text = f"On the validation rows, guards hold {', '.join(bounds)}."
    if any(guard["figure"] == EXPECTED_ACCURACY for guard in guards):
        text += " Expected accuracy judges a variant's decisions by your model's calibrated scores."
    if getattr(rule, "tempered_loss", None) is not None:
        text += " The loss must also hold once each model's confidence is calibrated."
    within_epsilon = rule.admits(run.rashomon_set.candidates[rule.column])
    if rejected := int(within_epsilon.sum() - within_epsilon[run.rashomon_set.members].sum()):
        text += f" That rules out {rejected:,} that would otherwise count."
    return [text]


def describe_decisions(run: Run) -> list[str]:
    """Return sentences on the classes, the threshold and the favourable decision."""
    summary = run.summary
    sentences = []
    if summary["classes"]:
        kind = "labels" if summary["by_label"] else "classes"
        sentences.append(
            f"The {kind}, from 0, are {listing(summary['classes'], _MAX_CLASSES_NAMED)}."
        )
    if (threshold := summary["threshold"]) is not None:
        rules = {
            "regression": "The decision is whether the prediction is above",
            "multilabel": "A label is given above a probability of",
        }
        rule = rules.get(summary["task"], "Class 1 is decided above a probability of")
        sentences.append(f"{rule} {threshold:.10g}.")
    if (favourable := run.annotations.favourable) is not None:
        sentences.append(f"The favourable decision is {decision_name(run, favourable)!r}.")
    return sentences


def bounds_of(guard: Mapping[str, Any], class_1: str) -> str:
    """Say what a guard holds. Its rates are those of `class_1`, whichever is favourable."""
    name = in_words(guard["figure"])
    if guard["figure"] == "selection_rate":
        return f"the rate of {class_1} between {guard['lowest']:.1%} and {guard['highest']:.1%}"
    if guard["figure"] in ("recall", "precision"):
        name += f" for {class_1}"
    return f"{name} at {guard['lowest']:.1%} or more"
