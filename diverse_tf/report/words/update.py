"""Say what an update keeps of the previous model, and of the new one's gain."""

from diverse_tf.data.tables import records
from diverse_tf.improving.alternatives import JOINED
from diverse_tf.improving.gain import KEPT, LEAST_KEPT
from diverse_tf.improving.record import Record
from diverse_tf.report.words.record_figures import as_epsilon, figure_name
from diverse_tf.report.words.rule import loss_name, quantity


def update_details(record: Record) -> list[str]:
    """Return the paragraphs that only an update has, whether or not a model was found."""
    if "retraining_gain" not in record.summary:  # another goal's record, or an older one
        return []
    paragraphs = _gain(record), _making(record), _held_back(record)
    return [paragraph for paragraph in paragraphs if paragraph]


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


def _held_back(record: Record) -> str:
    """Name a much better candidate that keeps the gain, if only ε or a guard rules it out."""
    summary = record.summary
    table = record.trade_off
    goal = f"val_{summary['goal']}"
    is_held_back = table["outcome"].str.startswith("fails") & (table[f"val_{KEPT}"] >= LEAST_KEPT)
    # It must lower the figure clearly, and by clearly more than the chosen model does.
    to_beat = table["val_gain_needed"] + (record.chosen_line["val_gain"] if summary["found"] else 0)
    held_back = table[is_held_back & (table["val_gain"] > to_beat)]
    if held_back.empty:
        return ""
    [best] = records(held_back.nsmallest(1, goal))
    rise = best["val_loss_increase"]
    remedies = []
    if rise > summary["epsilon"]:
        remedies.append(f"raise --epsilon (epsilon=) past {as_epsilon(summary, rise)}")
    if best["outcome"] != "fails loss":
        remedies.append("pass --guards none (guards=None)")
    return (
        f"On the validation rows, one of the models lowers the {figure_name(summary['goal'])} from "
        f"{best[goal] + best['val_gain']:.1%} to {best[goal]:.1%} and keeps "
        f"{best[f'val_{KEPT}']:.0%} of the gain, but is not as good as yours. To allow it, "
        f"{' and '.join(remedies)}."
    )
