"""Put an audit's summary into plain words."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from diverse_tf.analysis.intervals import FEW_MEMBERS
from diverse_tf.errors import listing
from diverse_tf.ranking.agreement import RankSpread
from diverse_tf.report.words.comparison import comparison_headline, describe_changes
from diverse_tf.report.words.exact import describe_exact, exact_finding, exact_method
from diverse_tf.report.words.forecast import describe_forecast, forecast_headline
from diverse_tf.report.words.groups import describe_groups
from diverse_tf.report.words.learning_curve import more_data
from diverse_tf.report.words.rule import (
    allowance,
    describe_decisions,
    describe_guards,
    loss_name,
    quantity,
    reference_name,
)
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.rules import IS_RETRAINING, AnyRule, Rule
from diverse_tf.tasks.task import OF_DECISIONS

_WIDTH = 88
_MAX_COLUMNS_NAMED = 100
_MAX_MODELS_NAMED = 12


def describe(run: Run) -> str:
    """Return an audit's findings and timing as wrapped text."""
    summary = run.summary
    paragraphs = audit_findings(run)
    work = "The retrainings" if summary["forecast"] else "The search"
    if summary["search_seconds"] is not None:
        paragraphs.append(
            f"{work} took {summary['search_seconds']:.1f} s, "
            f"and the whole audit {summary['seconds']:.1f} s."
        )
    return wrapped(paragraphs)


def audit_findings(run: Run) -> list[str]:
    """Return an audit's paragraphs: its findings, how the data was read, and its caveats."""
    exact = [" ".join(exact_finding(run)), *describe_exact(run)] if run.is_exact else []
    return [*exact, *findings(run), *more_data(run), *data_choices(run), *caveat_lines(run.summary)]


def wrapped(paragraphs: Iterable[str]) -> str:
    """Wrap paragraphs and join them with blank lines, keeping the items of a list together."""
    text = "\n\n".join(
        textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False) for paragraph in paragraphs
    )
    return text.replace("\n\n- ", "\n- ")


def caveat_lines(summary: Mapping[str, Any]) -> list[str]:
    """Return a paragraph for each caveat stored in the summary."""
    return [f"Caveat: {caveat['message']}" for caveat in summary["caveats"]]


def findings(run: Run) -> list[str]:
    """Return paragraphs on what the run measured, which depend on the kind of run.

    It is a forecast, a comparison of two versions, or a set of equally good models, its members.
    """
    summary = run.summary
    paragraphs = [
        summary["message"] + _retrainings(run) + _accuracy_range(summary),
        *describe_guards(run),
    ]
    if summary["forecast"]:
        paragraphs = [*describe_forecast(run), *describe_groups(run)]
    elif run.is_exact:
        paragraphs = [*exact_method(run), *describe_groups(run)]
    elif summary["update"] and not summary["review"]:
        paragraphs += describe_changes(run)
    elif other_members(summary):
        paragraphs += [*_selection(summary), *_multiplicity(summary), *_labels(summary)]
        paragraphs += [*_probabilities(summary), *_ranges(run), *_uncertainty(run)]
        paragraphs += [*describe_groups(run), *exact_method(run)]
    elif not source_of(summary).is_searched:
        paragraphs.append("So nothing was measured. A looser rule would admit more models.")
    if summary.get("ranking"):
        paragraphs.append(_top_features(summary["ranking"], summary["ranking_measured"]))
    if summary["method"] == "diverse":
        paragraphs.append(
            "This was the paper's search. The methods 'rays' and 'aimed' usually find much more."
        )
    return paragraphs


def data_choices(run: Run) -> list[str]:
    """Say how the user's columns and labels were read, so that a wrong guess is noticed."""
    summary = run.summary
    sentences = []
    if summary["models"]:
        sentences.append(f"The models are {listing(summary['models'], _MAX_MODELS_NAMED)}.")
    if summary["columns"]:
        subject = "They read" if summary["models"] else "The model reads"
        sentences.append(
            f"{subject} the columns {listing(summary['columns'], _MAX_COLUMNS_NAMED)}."
        )
    sentences += describe_decisions(run)
    return [" ".join(sentences)] if sentences else []


def headline(summary: Mapping[str, Any], rule: AnyRule) -> str:
    """Return the summary's opening: the forecast, or how many models are equally good."""
    if summary["forecast"]:
        return forecast_headline(summary)
    if not source_of(summary).is_drawn or not isinstance(rule, Rule):
        return comparison_headline(summary, rule)
    return (
        f"{summary['members']:,} of the {summary['candidates']:,} models tried fit as well as "
        f"yours: their validation {loss_name(summary)} is at most {allowance(rule)} above its own."
    )


def _retrainings(run: Run) -> str:
    """Say how many retrainings count as equally good, if the candidates are a mix with others.

    The sentence starts with a space, to follow the headline. Otherwise the text is empty.
    """
    if (
        is_retraining := run.rashomon_set.candidates.get(IS_RETRAINING)
    ) is None or is_retraining.all():
        return ""
    return (
        f" That counts {len(run.rashomon_set.retrainings):,} of the "
        f"{is_retraining.sum():,} retrainings."
    )


def _accuracy_range(summary: Mapping[str, Any]) -> str:
    """Return a sentence to append on the members' validation accuracies, or "" without any."""
    if not summary["val_accuracy_range"] or not other_members(summary):
        return ""
    low, high = summary["val_accuracy_range"]
    text = f" The members are {low:.1%} to {high:.1%} accurate on the validation rows"
    accuracy = summary["reference_accuracy"].get("val")
    if accuracy is None:
        return f"{text}."
    return f"{text}, where {reference_name(summary)} is {accuracy:.1%}."


def _selection(summary: Mapping[str, Any]) -> list[str]:
    """Say how the selected rows differ among the members, if each selects its top k scores."""
    if not (selection := summary["selection"]):
        return []
    return [
        f"Each model selects its {selection['selected']:,} highest scores. Of the rows that "
        f"{reference_name(summary)} selects, "
        f"{selection['drop_out']:,} drop out under some member, and "
        f"{selection['get_in']:,} other rows get in. A single member replaces up to "
        f"{selection['most_replaced']:,}."
    ]


def _ranges(run: Run) -> list[str]:
    """Say how far the members' predictions of a quantity differ, beside the reference's error."""
    if (mean_range := run.summary["prediction_range"]) is None:
        return []
    samples = run.rashomon_set.samples
    text = (
        f"The members' predictions for a test row span {quantity(mean_range)} on average, in the "
        f"target's units, and up to {quantity(samples['prediction_range'].max())}."
    )
    if run.rashomon_set.labels is not None:
        error = (samples["reference_prediction"] - samples["label"]).abs().mean()
        text += f" For scale, {reference_name(run.summary)} is off by {quantity(error)} on average."
    if not run.rashomon_set.task.decides:
        text += " With a threshold or top_k, the audit also counts the decisions that change."
    return [text + _holding_on_test(run.summary)]


def _labels(summary: Mapping[str, Any]) -> list[str]:
    """Name the least and the most ambiguous label, for a task with several labels per row."""
    if not summary["by_label"]:
        return []
    low, *_, high = sorted(summary["by_label"], key=lambda label: label["ambiguity"])
    return [
        f"A row counts if any of its {len(summary['by_label']):,} labels changes. By label, "
        f"ambiguity runs from {low['ambiguity']:.1%} for {low['name']} to "
        f"{high['ambiguity']:.1%} for {high['name']}."
    ]


def _probabilities(summary: Mapping[str, Any]) -> list[str]:
    """Say how far a classifier's probabilities vary among the members.

    VPR is the viable prediction range: a row's highest probability less its lowest.
    """
    if summary["vpr"] is None:
        return []
    which_class = f"the {'true' if 'test' in summary['reference_loss'] else 'predicted'} class"
    return [
        f"The probability of {'a label' if summary['by_label'] else which_class} "
        "varies among the members "
        f"by {summary['vpr']:.3f} on average (VPR), and the mean Rashomon capacity is "
        f"{summary['capacity_bits']:.4f} bits.{_holding_on_test(summary)}"
    ]


def _holding_on_test(summary: Mapping[str, Any]) -> str:
    share = summary["holding_on_test"]
    return (
        "" if share is None else f" {share:.1%} of the members also fit as well on the test rows."
    )


def _multiplicity(summary: Mapping[str, Any]) -> list[str]:
    """Return a paragraph on how many test decisions the equally good models change.

    Ambiguity is the share of the rows that at least one of them changes, and discrepancy is the
    largest share that a single one does. A task without decisions has no such paragraph.
    """
    if summary["ambiguity"] is None:
        return []
    rows = summary["rows"]["test"]
    reference = reference_name(summary)
    contested, most_by_one = (round(summary[name] * rows) for name in ("ambiguity", "discrepancy"))
    text = (
        f"On {contested:,} of {rows:,} test rows (ambiguity {summary['ambiguity']:.2%}), at least "
        f"one of them decides differently from {reference}. A single one changes up to "
        f"{most_by_one:,} (discrepancy {summary['discrepancy']:.2%})."
        if contested
        else f"They all decide the {rows:,} test rows as {reference} does (ambiguity 0%)."
    )
    if contested and (smaller := summary["at_smaller_epsilon"]):
        levels = (
            f"{level['ambiguity']:.2%} at epsilon {level['epsilon']:.3g}" for level in smaller[::-1]
        )
        text += f" The same models give an ambiguity of {' and '.join(levels)}."
    if source_of(summary).is_searched:
        text += " These are lower bounds: a longer search can only find more."
    if contested and (pairwise := summary["pairwise_disagreement"]) is not None:
        text += f" Two members differ on {pairwise:.2%} of the rows, on average."
    if contested and (distinct := summary["distinct_members"]) < summary["members"]:
        text += (
            f" Only {distinct:,} of the {summary['members']:,} members are distinct in their "
            "decisions."
        )
    return [text]


def _uncertainty(run: Run) -> list[str]:
    """Give the 95% intervals, and say so if the search has not levelled off."""
    summary = run.summary
    decides = run.rashomon_set.task.decides
    formatter = "{:.1%}".format if decides else quantity
    names = OF_DECISIONS if decides else ["prediction_range"]
    spans = (" to ".join(map(formatter, summary[f"{name}_interval"])) for name in names)
    names = [name.replace("_", " ") for name in names]
    listed = " and ".join(f"{span} for {name}" for name, span in zip(names, spans, strict=True))
    # None means that the members are a fixed set and no sample, so only the test rows could vary.
    if summary["levelled_off"] is None:
        return [f"With other test rows, expect {listed} (95% intervals)."]
    text = f"With other test rows and members, expect {listed} (95% intervals)."
    if summary["method"] == "diverse":
        text += " Another seed also draws other projections, and may fall outside."
    if not summary["levelled_off"]:
        cause = f"the later half of the members gave {summary['late_share']:.0%} of the {names[0]}"
        text += (
            " The search has not levelled off: "
            f"{cause if summary['members'] >= FEW_MEMBERS else 'it has too few members to tell'}. "
            "More candidates would find more."
        )
    return [text]


def describe_agreement(spread: RankSpread) -> str:
    """Say how far the models' feature rankings agree."""
    pairs = len(spread.table) * (len(spread.table) - 1) // 2
    return (
        f"The models' rankings agree with Kendall's W = {spread.kendall_w:.2f}, where 1 is "
        f"identical.\nAll of them order {len(spread.agreed_pairs):,} of the {pairs:,} pairs of "
        "features the same way."
    )


def describe_flips(table: pd.DataFrame, epsilon: float) -> str:
    """Say for how many rows a model within `epsilon` was found that flips the decision."""
    flipped = table["flipped"].sum()
    text = (
        f"For {flipped:,} of {len(table):,} rows, a model that is built to change that one "
        f"decision stays within epsilon {epsilon:g}. One row hardly moves a mean loss, so that "
        "alone does not make a decision arbitrary. Compare the rows by loss_increase."
    )
    if flipped < len(table):
        text += " For the rest no such model was found, which does not show that they are stable."
    return text


def _top_features(ranking: Mapping[str, Any], measured: float) -> str:
    """Name the features that matter most, and say how far the members agree on their order.

    `measured` is the share of all combinations of member, feature and row that were evaluated.
    """
    if ranking["kendall_w"] is None:
        return "No feature matters more than another to any member."
    names = ", ".join(f"{name} ({rank:g})" for name, rank in ranking["leaders"].items())
    sampled = " Most members were run on a sample of the rows." if measured < 1 else ""
    return (
        f"Across {ranking['members']:,} members, the features that matter most are, by rank: "
        f"{names}. Their rankings agree with Kendall's W = {ranking['kendall_w']:.2f}.{sampled}"
    )
