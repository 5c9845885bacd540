"""Say what an update keeps of the previous model, and of the new one's gain."""

from diverse_tf.improving.alternatives import JOINED
from diverse_tf.improving.gain import KEPT
from diverse_tf.improving.record import Record
from diverse_tf.report.words.rule import loss_name, quantity


def update_details(record: Record) -> list[str]:
    """Return the paragraphs that only an update has, whether or not a model was found."""
    if "retraining_gain" not in record.summary:  # another goal's record, or an older one
        return []
    return [paragraph for paragraph in (_gain(record), _making(record)) if paragraph]


def _gain(record: Record) -> str:
    """Say how much of plain retraining's gain the update keeps, or why that cannot be said."""
    summary = record.summary
    gains = summary["retraining_gain"]
    if not gains:
        return (
            "The previous model gives only decisions, so it is not known how much of your model's "
            "gain in loss an update keeps. Pass that model or its scores as --previous (previous=)."
        )
    split, rows = ("test", "test") if "test" in gains else ("val", "validation")
    gain = gains[split]
    previous_loss = gain["previous_loss"]
    losses = (
        f"On the {rows} rows, the previous model has a {loss_name(summary)} of "
        f"{quantity(previous_loss)} and yours {quantity(previous_loss - gain['gain'])}."
    )
    if gain["gain_high"] < 0:
        return f"{losses} So yours has no gain to keep: consider staying with the previous model."
    if gain["gain_low"] <= 0:
        return f"{losses} That difference is within noise, so there is no clear gain to keep."
    if not summary["found"]:
        return f"{losses} {_too_little_kept(record)}".strip()
    if split == "val":
        return f"{losses} The update keeps {record.chosen_line[f'val_{KEPT}']:.0%} of that gain."
    low, high = summary[f"{KEPT}_interval"]
    return (
        f"{losses} The update keeps {summary[KEPT]:.0%} of that gain (95% interval {low:.0%} to "
        f"{high:.0%})."
    )


def _too_little_kept(record: Record) -> str:
    """Say how many candidates were turned down for keeping too little of the gain, if any were."""
    count = record.trade_off["outcome"].str.contains(KEPT).sum()
    if not count:
        return ""
    return (
        f"An update must keep {record.summary[f'least_{KEPT}']:.0%} of the gain on the validation "
        f"rows, and {count} of those tried did not. To allow that, state the figure that you need "
        "with --at-most (at_most=)."
    )


def _making(record: Record) -> str:
    """Say what a joined model is made of, or why the two models were not joined."""
    summary = record.summary
    if why := summary["why_unjoined"]:
        return f"The two models could not be joined into one. {why}"
    if record.strategy != JOINED or not summary["found"]:
        return ""
    text = (
        "It is one model of your type: a weighted mean of yours and the previous one, which counts "
        f"for {summary['strength']:.0%}."
    )
    trees = summary["trees"]
    if trees["after"] is None:
        return f"{text} A prediction costs what yours does."
    return f"{text} It has {trees['after']:,} trees, and yours {trees['before']:,}."
