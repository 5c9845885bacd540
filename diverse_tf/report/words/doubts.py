"""Doubts that follow from the figures themselves. The page shows them with the caveats."""

import math

from diverse_tf.analysis.differences import Z
from diverse_tf.analysis.yardsticks import less_accurate
from diverse_tf.report.words.rule import loss_name, quantity, reference_name
from diverse_tf.runs.run import Run, other_members

_ACCURACY_STEP = 0.02
_LOSS_FACTOR = 1.5
_LEAST_HOLDING = 0.8


def all_doubts(run: Run) -> list[str]:
    stored = [caveat["message"] for caveat in run.summary["caveats"]]
    return [*stored, *filter(None, (_unlike_rows(run), _not_holding(run), _told_apart(run)))]


def _unlike_rows(run: Run) -> str | None:
    summary, yours = run.summary, reference_name(run.summary)
    if not {"val", "test"} <= summary["reference_loss"].keys():
        return None
    so = "So what fits the validation rows need not fit rows like the test rows."
    if not run.rashomon_set.task.decides:
        val, test = (summary["reference_loss"][split] for split in ("val", "test"))
        if max(val, test) <= _LOSS_FACTOR * min(val, test):
            return None
        return (
            f"The {loss_name(summary)} of {yours} is {quantity(val)} on the validation rows, but "
            f"{quantity(test)} on the test rows. {so}"
        )
    shares = {split: summary["reference_accuracy"][split] for split in ("val", "test")}
    error = math.sqrt(sum(p * (1 - p) / summary["rows"][split] for split, p in shares.items()))
    if abs(shares["val"] - shares["test"]) <= max(Z * error, _ACCURACY_STEP):
        return None
    return (
        f"The accuracy of {yours} is {shares['val']:.1%} on the validation rows, but "
        f"{shares['test']:.1%} on the test rows, which is more than chance explains. {so}"
    )


def _not_holding(run: Run) -> str | None:
    if (share := run.summary["holding_on_test"]) is None or share >= _LEAST_HOLDING:
        return None
    return (
        f"Only {share:.0%} of the models that are equally good on the validation rows are so on "
        "the test rows too. The figures count them all, and may overstate what is arbitrary."
    )


def _told_apart(run: Run) -> str | None:
    """For two versions the verdict says it."""
    if run.summary["changes"] or not (worse := less_accurate(run.rashomon_set)):
        return None
    return (
        f"On the test rows, {worse:,} of the {other_members(run.summary):,} other models are "
        f"clearly less accurate than {reference_name(run.summary)}. The figures count them."
    )
