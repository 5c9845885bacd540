"""Put the exact Rashomon set of a linear model into plain words."""

import numpy as np

from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.run import EXACT, Run


def exact_ambiguity(run: Run) -> list[str]:
    """Return a sentence that sets the exact ambiguity beside what was found, if there is one."""
    facts = run.summary.get(EXACT)
    if not facts or facts["ambiguity"] is None:
        return []
    rows = run.summary["rows"]["test"]
    share = facts["ambiguity"]
    found = run.summary["ambiguity"] or 0
    if run.summary["review"]:
        guarded = " under the guards" if run.summary["guards"] else ""
        return [
            f"The ambiguity found{guarded} is {found:.1%}. Since the model is linear, its ceiling "
            f"is known: all the coefficients within epsilon, with no guards, change {share:.1%} of "
            "the decisions between them."
        ]
    amount = "at most" if facts["unsolved_rows"] else "exactly"
    return [
        f"Over all the coefficients within epsilon, {amount} {round(share * rows):,} of the "
        f"{rows:,} test decisions can change (exact ambiguity {share:.1%}). The other figures are "
        f"of the models that a search tried, which change {found:.1%}."
    ]


def describe_exact(run: Run) -> list[str]:
    """Return paragraphs on the ranges of scores and coefficients, and on what has no bound."""
    if not (facts := run.summary.get(EXACT)):
        return []
    sentences = []
    if "lowest_score" in run.exact_rows:
        spans = run.exact_rows["highest_score"] - run.exact_rows["lowest_score"]
        if np.isfinite(median := spans.median()):
            sentences.append(
                f"Within epsilon, the median test row's score spans exactly {quantity(median)}."
            )
    if len(table := run.coefficients):
        keep_sign = ((table["lowest"] > 0) | (table["highest"] < 0)).sum()
        sentences.append(f"Coefficients that keep their sign: {keep_sign:,} of {len(table):,}.")
        if endless := np.isinf(table[["lowest", "highest"]]).any(axis=1).sum():
            sentences.append(
                f"Coefficients without a bound: {endless:,}. On the validation rows their columns "
                "are empty, add up to other columns (as a full one-hot code does), or separate the "
                "outcomes."
            )
    if (gain := -facts["least_loss_increase"]) > (epsilon := run.summary["epsilon"]) > 0:
        sentences.append(
            f"The set is wide because coefficients fitted to the {run.summary['rows']['val']:,} "
            f"validation rows beat your model there by {gain / epsilon:.1f} times epsilon, which "
            "they can spend too. More validation rows usually narrow it."
        )
    if facts["free_rows"]:
        sentences.append(
            f"Test rows whose score can be anything: {facts['free_rows']:,}. They have a value, "
            "such as a rare category, that the validation rows do not pin down."
        )
    if facts["unsolved_rows"]:
        sentences.append(
            f"Test rows for which the solver did not converge: {facts['unsolved_rows']:,}. What it "
            "did not find is left empty, and an unknown decision counts as one that can change."
        )
    return [" ".join(sentences)] if sentences else []
