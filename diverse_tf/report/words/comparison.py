"""What is said of models that were fitted elsewhere."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.annotations import SMALL
from diverse_tf.report.words.rule import allowance, loss_name, quantity
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
from diverse_tf.sets.guards import in_words
from diverse_tf.sets.rules import AnyRule, Rule, Threshold

_TRANSITIONS = 4


def comparison_headline(summary: Mapping[str, Any], rule: AnyRule) -> str:
    members, models, reference = summary["members"], summary["candidates"], summary["reference"]
    if isinstance(rule, Rule):
        anchor = "the best one's" if reference else f"{rule.reference_loss:.3g}"
        test = f"a validation {loss_name(summary)} at most {allowance(rule)} above {anchor}"
    elif isinstance(rule, Threshold):
        test = f"a validation score of at least {rule.alpha:.4g}"
    else:
        return f"{models:,} models are compared, with {reference!r} as the reference."
    said = f"{members:,} of the {models:,} models {'counts' if members == 1 else 'count'} as "
    said += f"equally good. The rule is {test}."
    return f"{said} The reference, {reference!r}, always counts." if reference else said


def failed_rule(run: Run) -> list[str]:
    """Say so if the new one of two versions is not as good on the validation rows."""
    name, table = run.summary["changes"]["to"], run.candidates
    [line] = table[table["model"] == name].to_dict("records")
    if line["member"]:
        return []
    [old] = table[table["model"] != name].to_dict("records")
    causes = []
    for part in line["rejected_by"].split(", "):
        figure = loss_name(run.summary) if part == "loss" else in_words(part)
        column = f"val_{part}"
        causes.append(f"its {figure} is {quantity(line[column])} against {quantity(old[column])}")
    return [f"On the validation rows, {name!r} does not count as good enough: {'; '.join(causes)}."]


def describe_changes(run: Run) -> list[str]:
    facts, rows, by_group = run.summary["changes"], run.summary["rows"]["test"], run.changes
    step = f"From {facts['from']!r} to {facts['to']!r}"
    if not (changed := facts["changed"]):
        return [f"{step}, none of the {rows:,} test decisions changes."]
    ways = [
        f"{way['rows']:,} from {decision_name(run, way['from_class'])} to "
        f"{decision_name(run, way['to_class'])}"
        for way in facts["transitions"][:_TRANSITIONS]
    ]
    if others := changed - sum(way["rows"] for way in facts["transitions"][:_TRANSITIONS]):
        ways.append(f"{others:,} in other ways")
    said = f"{step}, {changed:,} of {rows:,} test decisions ({changed / rows:.1%}) change: "
    said += f"{', '.join(ways)}."
    if facts["right_to_wrong"] is not None:
        said += (
            f" Of them, {facts['right_to_wrong']:,} go from right to wrong, and "
            f"{facts['wrong_to_right']:,} from wrong to right."
        )
    return [said, *_changes_by_group(by_group[by_group["rows"] >= SMALL])]


def _changes_by_group(table: pd.DataFrame) -> list[str]:
    said = []
    for name, part in table.groupby("grouping", sort=False):
        if name != OVERALL and JOINER not in str(name) and part["share"].nunique() > 1:
            low, *_, high = part.sort_values("share").to_dict("records")
            said.append(
                f"By {name}, the share that changes runs from {low['share']:.1%} for "
                f"{low['group']} to {high['share']:.1%} for {high['group']}."
            )
    return [" ".join(said)] if said else []
