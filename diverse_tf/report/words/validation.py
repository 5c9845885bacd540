"""Say what stood for the validation rows, where a model came with test rows but without those."""

from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.run import Run


def in_place_of_validation_rows(run: Run) -> list[str]:
    """Say how a review's or a forecast's figures were obtained, if it had no validation rows."""
    if folds := run.summary.get("validation_folds"):
        sentences = [
            f"There are no validation rows, so {folds}-fold cross-validation of train says which "
            "retrainings fit as well, and the test rows are decided by your model and by "
            "retrainings that draw on all of train."
        ]
        if any(record.summary.get("val_source") == "drawn" for record in run.records.values()):
            sentences.append(
                "Only the fairer models were judged on a tenth of train, which your model has seen."
            )
        return sentences
    if run.summary["review"] and run.has_caveat("held_out_val"):
        return [
            "There are no validation rows, so the equally good models were chosen on a tenth of "
            "train, which your model may have been fitted to."
        ]
    return []


def search_on_a_refit(run: Run) -> list[str]:
    """Return a sentence on what a review's search found around a refit, if it ran on one."""
    if not (found := run.summary.get("search_on_a_refit")):
        return []
    search = (
        f"The search needs held-out rows, so it ran on a refit without {found['rows']['val']:,} "
        "rows of train"
    )
    if not found["members"]:
        return [f"{search}, and found no model as good as that."]
    if found["ambiguity"] is None:
        outcome = f"a case's prediction spans {quantity(found['prediction_range'])} on average"
    else:
        outcome = f"at least {found['ambiguity']:.1%} of the test decisions depend on which is used"
    return [f"{search}: among the {found['members']:,} models as good as that, {outcome}."]
