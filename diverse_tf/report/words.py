"""An audit's summary in plain words."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd

from diverse_tf.data.annotations import SMALL
from diverse_tf.errors import listing
from diverse_tf.ranking.agreement import RankSpread
from diverse_tf.report.comparison_words import comparison_headline, describe_changes
from diverse_tf.runs.run import Run
from diverse_tf.sets.groups import JOINER
from diverse_tf.sets.rules import AnyRule

_WIDTH = 88
_NAMED = 100
_NAMED_MODELS = 12


def describe(run: Run) -> str:
    summary = run.summary
    paragraphs = [*findings(run), *data_choices(summary), *doubts(summary)]
    if summary["search_seconds"] is not None:
        paragraphs.append(
            f"The search took {summary['search_seconds']:.1f} s, "
            f"and the whole audit {summary['seconds']:.1f} s."
        )
    return "\n\n".join(textwrap.fill(p, _WIDTH, break_on_hyphens=False) for p in paragraphs)


def reference_name(summary: Mapping[str, Any]) -> str:
    if summary["source"] == "search":
        return "your model"
    return repr(summary["reference"]) if summary["reference"] else "the reference"


def other_members(summary: Mapping[str, Any]) -> int:
    """A comparison counts its reference as a member. Alone, that shows nothing."""
    return summary["members"] - (summary["reference"] is not None)


def doubts(summary: Mapping[str, Any]) -> list[str]:
    return [f"Caveat: {caveat['message']}" for caveat in summary["caveats"]]


def findings(run: Run) -> list[str]:
    summary = run.summary
    paragraphs = [summary["message"] + _in_accuracy(summary)]
    if summary["changes"]:
        paragraphs += describe_changes(summary, run.changes, SMALL)
    elif other_members(summary):
        paragraphs += [*_multiplicity(summary), *_by_group(run.groups)]
    elif summary["source"] != "search":
        paragraphs.append("So nothing was measured. A looser rule would admit more models.")
    if summary.get("ranking"):
        paragraphs.append(_leaders(summary["ranking"]))
    if summary["method"] == "diverse":
        paragraphs.append(
            "This was the paper's search. The methods 'rays' and 'aimed' usually find much more."
        )
    return paragraphs


def data_choices(summary: Mapping[str, Any]) -> list[str]:
    """What was made of the user's columns and labels, so that a wrong guess is seen."""
    said = []
    if summary["models"]:
        said.append(f"The models are {listing(summary['models'], _NAMED_MODELS)}.")
    if summary["columns"]:
        who = "They read" if summary["models"] else "The model reads"
        said.append(f"{who} the columns {listing(summary['columns'], _NAMED)}.")
    if summary["classes"]:
        said.append(f"The classes, from 0, are {listing(summary['classes'], _NAMED)}.")
    if summary["threshold"] is not None:
        said.append(f"Class 1 is decided above a probability of {summary['threshold']:g}.")
    return [" ".join(said)] if said else []


def headline(summary: Mapping[str, Any], rule: AnyRule) -> str:
    if summary["source"] != "search":
        return comparison_headline(summary, rule)
    return (
        f"{summary['members']:,} of the {summary['candidates']:,} models tried fit as well as "
        f"yours: their validation loss is at most {summary['epsilon']:.3g} above its own."
    )


def _in_accuracy(summary: Mapping[str, Any]) -> str:
    if not summary["val_accuracy_range"] or not other_members(summary):
        return ""
    low, high = summary["val_accuracy_range"]
    said = f" The members are {low:.1%} to {high:.1%} accurate on the validation rows"
    own = summary["reference_accuracy"].get("val")
    return f"{said}." if own is None else f"{said}, where {reference_name(summary)} is {own:.1%}."


def _by_group(groups: pd.DataFrame) -> list[str]:
    if not len(groups):
        return []
    single, said = groups[~groups["small"] & ~groups["grouping"].str.contains(JOINER)], []
    for name, part in single.groupby("grouping", sort=False):
        if part["ambiguity"].nunique() > 1:
            low, *_, high = part.sort_values("ambiguity").to_dict("records")
            said.append(
                f"By {name}, ambiguity runs from {low['ambiguity']:.1%} for {low['group']} to "
                f"{high['ambiguity']:.1%} for {high['group']}."
            )
            above = part.loc[part["ambiguity_low"].idxmax()]
            below = part.loc[part["ambiguity_high"].idxmin()]
            said.append(
                f"The interval for {above['group']} lies above that for {below['group']}."
                if above["ambiguity_low"] > below["ambiguity_high"]
                else "All their intervals overlap."
            )
    return [" ".join(said)] if said else []


def _multiplicity(summary: Mapping[str, Any]) -> list[str]:
    rows, yours = summary["rows"]["test"], reference_name(summary)
    contested, at_once = (round(summary[name] * rows) for name in ("ambiguity", "discrepancy"))
    decisions = (
        f"On {contested:,} of {rows:,} test rows (ambiguity {summary['ambiguity']:.2%}), at least "
        f"one of them decides differently from {yours}. A single one changes up to "
        f"{at_once:,} (discrepancy {summary['discrepancy']:.2%})."
        if contested
        else f"They all decide the {rows:,} test rows as {yours} does (ambiguity 0%)."
    )
    if contested and (smaller := summary["at_smaller_epsilon"]):
        levels = (f"{at['ambiguity']:.2%} at epsilon {at['epsilon']:.3g}" for at in smaller[::-1])
        decisions += f" The same models give an ambiguity of {' and '.join(levels)}."
    if summary["source"] == "search":
        decisions += " These are lower bounds: a longer search can only find more."
    if contested and (pairwise := summary["pairwise_disagreement"]) is not None:
        decisions += f" Two members differ on {pairwise:.2%} of the rows, on average."
    if contested and (distinct := summary["distinct_members"]) < summary["members"]:
        decisions += (
            f" Only {distinct:,} of the {summary['members']:,} members are distinct in their "
            "decisions."
        )
    labelled = "test" in summary["reference_loss"]
    scores = (
        f"The probability of the {'true' if labelled else 'predicted'} class varies among them by "
        f"{summary['vpr']:.3f} on average (VPR), and the mean Rashomon capacity is "
        f"{summary['capacity_bits']:.4f} bits."
    )
    if summary["holding_on_test"] is not None:
        scores += f" {summary['holding_on_test']:.1%} of them also fit as well on the test rows."
    return [decisions, scores]


def describe_agreement(spread: RankSpread) -> str:
    pairs = len(spread.table) * (len(spread.table) - 1) // 2
    return (
        f"The models' rankings agree with Kendall's W = {spread.kendall_w:.2f}, where 1 is "
        f"identical.\nAll of them order {len(spread.agreed_pairs):,} of the {pairs:,} pairs of "
        "features the same way."
    )


def describe_flips(table: pd.DataFrame, epsilon: float) -> str:
    flipped = table["flipped"].sum()
    text = (
        f"{flipped:,} of {len(table):,} rows are decided otherwise by a model whose validation "
        f"loss is at most {epsilon:g} above yours. The lower a row's loss_increase, the more "
        "arbitrary its decision."
    )
    if flipped < len(table):
        text += " For the rest no such model was found, which does not show that they are stable."
    return textwrap.fill(text, _WIDTH)


def _leaders(ranking: Mapping[str, Any]) -> str:
    if ranking["kendall_w"] is None:
        return "No feature matters more than another to any member."
    names = ", ".join(f"{name} ({rank:g})" for name, rank in ranking["leaders"].items())
    return (
        f"Across {ranking['members']:,} members, the features that matter most are, by rank: "
        f"{names}. Their rankings agree with Kendall's W = {ranking['kendall_w']:.2f}."
    )
