"""Derive caveats from the figures themselves. The page shows them with the stored caveats."""

import math

from diverse_tf.analysis.differences import Z
from diverse_tf.analysis.reference_metrics import less_accurate
from diverse_tf.report.words.rule import loss_name, quantity, reference_name
from diverse_tf.runs.run import Run, other_members

_MIN_ACCURACY_GAP = 0.02
_MAX_LOSS_RATIO = 1.5
_MIN_SHARE_HOLDING = 0.8


def all_caveats(run: Run) -> list[str]:
    """Return the run's stored caveats, then those that follow from its figures."""
    stored = [caveat["message"] for caveat in run.summary["caveats"]]
    return [
        *stored,
        *filter(None, (_split_mismatch(run), _not_holding(run), _less_accurate_members(run))),
    ]


def _split_mismatch(run: Run) -> str | None:
    """Warn if the reference model performs differently on the validation and test rows."""
    summary = run.summary
    reference = reference_name(run.summary)
    if not {"val", "test"} <= summary["reference_loss"].keys():
        return None
    consequence = "So what fits the validation rows need not fit rows like the test rows."
    if not run.rashomon_set.task.decides:
        val, test = (summary["reference_loss"][split] for split in ("val", "test"))
        if max(val, test) <= _MAX_LOSS_RATIO * min(val, test):
            return None
        return (
            f"The {loss_name(summary)} of {reference} is {quantity(val)} "
            "on the validation rows, but "
            f"{quantity(test)} on the test rows. {consequence}"
        )
    accuracies = {split: summary["reference_accuracy"][split] for split in ("val", "test")}
    standard_error = math.sqrt(
        sum(
            accuracy * (1 - accuracy) / summary["rows"][split]
            for split, accuracy in accuracies.items()
        )
    )
    if abs(accuracies["val"] - accuracies["test"]) <= max(Z * standard_error, _MIN_ACCURACY_GAP):
        return None
    return (
        f"The accuracy of {reference} is {accuracies['val']:.1%} on the validation rows, but "
        f"{accuracies['test']:.1%} on the test rows, "
        f"which is more than chance explains. {consequence}"
    )


def _not_holding(run: Run) -> str | None:
    """Warn if too few members are also equally good on the test rows."""
    if (share := run.summary["holding_on_test"]) is None or share >= _MIN_SHARE_HOLDING:
        return None
    return (
        f"Only {share:.0%} of the models that are equally good on the validation rows are so on "
        "the test rows too. The figures count them all, and may overstate what is arbitrary."
    )


def _less_accurate_members(run: Run) -> str | None:
    """Warn of members that are clearly less accurate. For two versions, the verdict does."""
    if run.summary["changes"] or not (worse := less_accurate(run.rashomon_set)):
        return None
    return (
        f"On the test rows, {worse:,} of the {other_members(run.summary):,} other models are "
        f"clearly less accurate than {reference_name(run.summary)}. The figures count them."
    )
