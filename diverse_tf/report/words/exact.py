"""Put the exact Rashomon set of a linear model into plain words.

Only `exact_method` and `describe_exact_flips` are for specialists. The rest stands above the page's
Method section, so it names no ε, guard or loss.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from diverse_tf.report.words.rule import allowance, loss_name, quantity
from diverse_tf.runs.run import EXACT, Run
from diverse_tf.sets.rules import Rule

_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "ambiguity": ("ambiguity", "{:.2%}".format),
    "vpr": ("mean range of a row's probability (VPR)", "{:.3f}".format),
    "prediction_range": ("mean range of a prediction", quantity),
}


def ceiling(run: Run) -> list[str]:
    """Return a review's sentence on the most that any weights of its linear model can change."""
    if not run.summary["review"] or not (facts := run.summary.get(EXACT)):
        return []
    return [
        "For this kind of model the upper end is known too: however its weights are set, the "
        f"versions that fit as well change at most {facts['ambiguity']:.1%} of the decisions "
        "between them."
    ]


def exact_finding(run: Run) -> list[str]:
    """Return the main result of an audit by the method "exact"."""
    summary = run.summary
    rows = summary["rows"]["test"]
    every = "That counts every way to set the model's weights, so no search can find more."
    if run.is_solved("ambiguity"):
        amount = "At most" if run.exact_rows["flip_cost"].isna().any() else "Exactly"
        share = summary["ambiguity"]
        first = (
            f"{amount} {round(share * rows):,} of the {rows:,} test decisions ({share:.1%}) depend "
            "on which equally good model is used."
        )
        return [first, every]
    if run.is_solved("prediction_range"):
        first = (
            f"A prediction varies by exactly {quantity(summary['prediction_range'])} on average, "
            "depending on which equally good model is used."
        )
        return [first, every]
    spans = _spans(run)
    known = spans[np.isfinite(spans)]
    sentences = [
        f"For {rows - len(known):,} of the {rows:,} test rows, no bound was found on what an "
        "equally good model predicts."
    ]
    if len(known):
        sentences.append(
            f"The others' predictions vary by exactly {quantity(known.mean())} on average."
        )
    return sentences


def describe_bracket(run: Run) -> list[str]:
    """Return a review's paragraph on why its two figures for equally good models differ."""
    if not run.summary["review"]:
        return []
    share = run.summary[EXACT]["ambiguity"]
    text = (
        "This model adds up its inputs with a weight for each, so every way to set those weights "
        f"can be checked. Between them, the versions that fit as well change {share:.1%} of the "
        f"decisions, and none of them changes any of the other {1 - share:.1%}. That is a worst "
        "case, and no forecast: each decision may take a version that is built to change it."
    )
    if (found := run.summary["ambiguity"]) is not None:
        text += f" The equally good models that this review found change {found:.1%}."
        if run.summary["guards"]:
            text += " Those had to pass stricter checks, such as deciding about as accurately."
    return [text]


def describe_exact(run: Run) -> list[str]:
    """Return paragraphs on the ranges of scores and weights, and on what has no bound."""
    if not (facts := run.summary.get(EXACT)):
        return []
    sentences = [*_of_the_scores(run), *_of_the_weights(run.coefficients)]
    if -facts["least_loss_increase"] > run.summary["epsilon"] > 0:
        sentences.append(
            f"The range is wide because the {run.summary['rows']['val']:,} rows that judge the fit "
            "leave much room: weights that are tuned to them beat your model there. More such "
            "validation rows usually narrow it."
        )
    if facts["free_rows"]:
        sentences.append(
            f"Test rows whose score can be anything: {facts['free_rows']:,}. They have a value, "
            "such as a rare category, that the validation rows do not pin down."
        )
    if facts["unsolved_rows"]:
        sentences.append(
            f"Test rows that could not be solved: {facts['unsolved_rows']:,}. What is not known is "
            "left empty, and an unknown decision counts as one that can change."
        )
    return [" ".join(sentences)] if sentences else []


def exact_method(run: Run) -> list[str]:
    """Return a paragraph on what was solved, and in an audit on what was only searched for."""
    summary = run.summary
    rule = run.rashomon_set.rule
    if not (facts := summary.get(EXACT)) or not isinstance(rule, Rule):
        return []
    whole_set = (
        f"all the coefficients whose validation {loss_name(summary)} is at most {allowance(rule)} "
        "above the model's"
    )
    if summary["review"]:
        return [
            f"The upper end, {facts['ambiguity']:.2%}, is the exact ambiguity of {whole_set}, with "
            "no guards. It does not bind a retraining that also changes the steps ahead of them."
        ]
    sentences = [f"The equally good models are {whole_set}."]
    for name in facts["figures"]:
        title, formatter = _FIGURES[name]
        low, high = map(formatter, summary[f"{name}_interval"])
        sentences.append(
            f"The exact {title} is {formatter(summary[name])}; with other test rows, expect "
            f"{low} to {high} (95% interval)."
        )
    sentences.append(
        "Each row's bounds and each coefficient's range are exact too. The other figures are of "
        f"the {summary['members']:,} members that a search found."
    )
    if discrepancy := summary["discrepancy"]:
        sentences.append(
            f"One of those changes {round(discrepancy * summary['rows']['test']):,} decisions "
            f"(discrepancy {discrepancy:.2%}), which is a lower bound."
        )
    return [" ".join(sentences)]


def _spans(run: Run) -> pd.Series:
    return run.exact_rows["highest_score"] - run.exact_rows["lowest_score"]


def _of_the_scores(run: Run) -> list[str]:
    if not len(run.exact_rows) or not np.isfinite(median := _spans(run).median()):
        return []
    return [f"The median test row's lowest and highest score are {quantity(median)} apart."]


def _of_the_weights(table: pd.DataFrame) -> list[str]:
    if not len(table):
        return []
    keep_sign = ((table["lowest"] > 0) | (table["highest"] < 0)).sum()
    sentences = [f"Weights (coefficients) that keep their sign: {keep_sign:,} of {len(table):,}."]
    if endless := np.isinf(table[["lowest", "highest"]]).any(axis=1).sum():
        sentences.append(
            f"Weights without a bound: {endless:,}. On the validation rows their columns are "
            "empty, add up to other columns (as a full one-hot code does), or separate the "
            "outcomes."
        )
    return sentences


def describe_exact_flips(table: pd.DataFrame, epsilon: float) -> str:
    """Say for how many rows of a linear model any coefficients within `epsilon` flip it."""
    return (
        f"For {table['flipped'].sum():,} of {len(table):,} rows, some coefficients within epsilon "
        f"{epsilon:g} change the decision. The model is linear, so this is solved and not searched "
        "for: loss_increase is the exact cost of the cheapest change."
    )
