"""An audit's summary in plain words."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import listing
from diverse_tf.ranking.agreement import RankSpread

_WIDTH = 88
_NAMED = 100


def describe(summary: Mapping[str, Any], groups: pd.DataFrame) -> str:
    paragraphs = [*findings(summary, groups), *data_choices(summary)]
    paragraphs.append(
        f"The search took {summary['search_seconds']:.1f} s, "
        f"and the whole audit {summary['seconds']:.1f} s."
    )
    return "\n\n".join(textwrap.fill(p, _WIDTH, break_on_hyphens=False) for p in paragraphs)


def findings(summary: Mapping[str, Any], groups: pd.DataFrame) -> list[str]:
    paragraphs = [summary["message"]]
    if summary["members"]:
        paragraphs[0] += _in_accuracy(summary)
        paragraphs += [*_multiplicity(summary), *_by_group(groups)]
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
    if summary["columns"]:
        said.append(f"The model reads the columns {listing(summary['columns'], _NAMED)}.")
    if summary["classes"]:
        said.append(f"The classes, from 0, are {listing(summary['classes'], _NAMED)}.")
    if summary["threshold"] is not None:
        said.append(f"It decides 1 above a probability of {summary['threshold']:g}.")
    return [" ".join(said)] if said else []


def headline(members: int, candidates: int, epsilon: float) -> str:
    return (
        f"{members:,} of the {candidates:,} models tried fit as well as yours: their validation "
        f"loss is at most {epsilon:.3g} above its own."
    )


def empty_set_advice(closest: float, settings: Mapping[str, Any]) -> str:
    """`closest` is the smallest increase of the validation loss among the candidates."""
    if settings["method"] != "diverse":
        return "The set is empty: every candidate exceeded epsilon. Raise it."
    changes = []
    if any(settings["z0"]):
        changes.append("start from z0='zeros'")
    changes.append("try more candidates" if settings["sigma0"] == "auto" else "use sigma0='auto'")
    nearest = f"the closest was {closest:.3g} above" if np.isfinite(closest) else "all overflowed"
    return (
        f"The set is empty: no candidate came within epsilon = {settings['epsilon']:g} of the "
        f"model's validation loss ({nearest}). That does not show that its decisions are stable. "
        f"To find members, {', '.join(changes)}, or raise epsilon."
    )


def _in_accuracy(summary: Mapping[str, Any]) -> str:
    low, high = summary["val_accuracy_range"]
    return (
        f" They are {low:.1%} to {high:.1%} accurate there, where yours is "
        f"{summary['reference_accuracy']['val']:.1%}."
    )


def _by_group(groups: pd.DataFrame) -> list[str]:
    if not len(groups):
        return []
    single, said = groups[~groups["small"] & ~groups["grouping"].str.contains(" × ")], []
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
    rows = summary["rows"]["test"]
    contested, at_once = (round(summary[name] * rows) for name in ("ambiguity", "discrepancy"))
    decisions = (
        f"On {contested:,} of {rows:,} test rows (ambiguity {summary['ambiguity']:.2%}), at least "
        "one of them decides differently from your model. A single one changes up to "
        f"{at_once:,} (discrepancy {summary['discrepancy']:.2%})."
        if contested
        else f"They all decide the {rows:,} test rows as your model does (ambiguity 0%)."
    )
    if contested and (smaller := summary["at_smaller_epsilon"]):
        levels = (f"{at['ambiguity']:.2%} at epsilon {at['epsilon']:.3g}" for at in smaller[::-1])
        decisions += f" The same models give an ambiguity of {' and '.join(levels)}."
    labelled = summary["holding_on_test"] is not None
    scores = (
        f"The probability of the {'true' if labelled else 'predicted'} class varies among them by "
        f"{summary['vpr']:.3f} on average (VPR), and the mean Rashomon capacity is "
        f"{summary['capacity_bits']:.4f} bits."
    )
    if labelled:
        scores += f" {summary['holding_on_test']:.1%} of them also fit as well on the test rows."
    return [f"{decisions} These are lower bounds: a longer search can only find more.", scores]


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
