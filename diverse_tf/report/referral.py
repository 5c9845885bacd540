"""Build the page's control for referring cases to a person."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.analysis.reference_metrics import wrong_rows
from diverse_tf.analysis.referral import SHARES, Referrals
from diverse_tf.data.annotations import SMALL
from diverse_tf.report.case_columns import Scores
from diverse_tf.report.case_index import Coded, Index
from diverse_tf.report.case_words import score_phrase
from diverse_tf.report.links import Strategy, contested_percent, group_columns
from diverse_tf.report.words.headlines import other_model
from diverse_tf.runs.run import OWN_ROWS, Run, other_members

_GROUPS = 25


class _Rule(NamedTuple):
    """A rule says which cases are referred: words, a cut-off, and perhaps more words.

    `cut_off` takes the referred rows' least priority, and the two ends of their scores or, under
    top k, of their ranks.
    """

    before: str
    cut_off: Callable[[float, float, float], str]
    after: str = ""


class _Way(NamedTuple):
    """A way to refer gives each row a priority, and the highest are referred first."""

    value: Strategy
    label: str
    priorities: np.ndarray
    rule: _Rule


def add_referral(run: Run, rows: np.ndarray, scores: Scores, index: Index) -> dict[str, Any] | None:
    """Return the template's values for the referral control, or None if it does not apply.

    The control lets a reader send a share of the cases to a person, and see what that catches. The
    figures cover all test rows. `index` gains those of each way at each limit, and the *level* of
    each of `rows`: the position of the first limit that refers it.
    """
    if (
        not run.rashomon_set.task.decides
        or run.other_version is not None
        or run.has_caveat(OWN_ROWS)  # the model's errors on those rows are too few
        or not other_members(run.summary)
    ):
        return None
    # The page's advice counts the contested cases, so their share is a limit too.
    limits = np.append(100 * SHARES, min(contested_percent(run), 100 * SHARES[-1]))
    limits = np.unique(limits.round(8))
    catches = _catches(run)
    groups, hidden_groups = _largest_groups(run)
    weights = {str(line): by_row for line, (_, by_row) in enumerate([*catches, *groups])}
    ways = [*_ways(run, scores)]
    positions = np.asarray(run.measured_rows.get("rank", scores.reference))
    figures = {}
    for way in ways:
        referrals = Referrals.of(way.priorities, positions, weights, limits / 100)
        levels = np.where(referrals.levels < len(limits), referrals.levels, -1)[rows]
        index.columns[f"referred {way.value}"] = Coded([*map(str, range(len(limits)))], levels)
        least = np.sort(way.priorities)[::-1][referrals.counts - 1]
        cut_offs = zip(referrals.counts, least, referrals.lowest, referrals.highest, strict=True)
        figures[way.value] = {
            "counts": referrals.counts.tolist(),
            "rule": [way.rule.before, way.rule.after],
            "cutOffs": [way.rule.cut_off(*ends) if count else "" for count, *ends in cut_offs],
            "caught": [sums.round().astype(int).tolist() for sums in referrals.caught.values()],
        }
    index.about["referral"] = {
        "ways": figures,
        "limits": limits.tolist(),
        "rows": len(scores.reference),
    }
    return {
        "ways": ways,
        "totals": [(name, round(float(by_row.sum()))) for name, by_row in catches],
        "groups": [(name, int(in_group.sum())) for name, in_group in groups],
        "hidden_groups": hidden_groups,
    }


def _ways(run: Run, scores: Scores) -> Iterator[_Way]:
    rashomon_set = run.rashomon_set
    doubts = rashomon_set.task.doubt(rashomon_set.reference)
    yield _Way("least sure", "Those that the model is least sure of", doubts, _unsure(run, scores))

    # An exact set has endless models, and contests rows that none of its stored ones does.
    against = np.maximum(rashomon_set.dissent.against, run.is_contested).astype(float)
    of_all = "" if len(run.exact_rows) else f" of the {len(rashomon_set):,}"
    models = f" or more{of_all} {other_model(run)}s decide it otherwise"
    rule = _Rule("", lambda least, *_: f"{least:,.0f}", models)
    yield _Way("contested", "Those on which models disagree most", against, rule)

    if "flip_probability" in run.measured_rows:
        chances = run.measured_rows["flip_probability"].to_numpy()
        subject = "the chance that retraining changes its decision is "
        rule = _Rule(subject, lambda least, *_: f"{100 * least:.3g}", "% or more")
        yield _Way("likely to change", "Those that retraining may change", chances, rule)


def _unsure(run: Run, scores: Scores) -> _Rule:
    """Return the rule for the cases that the model is least sure of."""
    task = run.rashomon_set.task
    shown = scores.shown
    if "rank" in run.measured_rows:
        return _Rule("its rank is from ", lambda _, best, worst: f"{best:,.0f} to {worst:,.0f}")
    if len(run.by_label):  # the priority is minus the distance of the nearest label
        subject = "the model's probability for some label is within "
        return _Rule(subject, lambda least, *_: shown(-least), " of the threshold")
    subject = f"the model's {score_phrase(run)} is "
    if task.shape and not task.is_binary:
        return _Rule(subject, lambda _, low, high: shown(high), " or less")
    return _Rule(f"{subject}from ", lambda _, low, high: f"{shown(low)} to {shown(high)}")


def _catches(run: Run) -> list[tuple[str, np.ndarray]]:
    """Return what a referral may catch, each with its amount in every test row."""
    rashomon_set = run.rashomon_set
    catches: dict[str, Any] = {
        "Wrong decisions": wrong_rows(rashomon_set),
        "Decisions on which models disagree": run.is_contested,
        "Changes to expect from retraining": run.measured_rows.get("flip_probability"),
    }
    return [(name, np.asarray(by_row)) for name, by_row in catches.items() if by_row is not None]


def _largest_groups(run: Run) -> tuple[list[tuple[str, np.ndarray]], int]:
    """Return the names and masks of the largest groups, in order, and how many remain."""
    groups = [
        (f"{grouping}: {names[code]}", size, codes, code)
        for grouping, codes, names in group_columns(run)
        for code, size in enumerate(np.bincount(codes).tolist())
    ]
    largest = np.argsort([-size for _, size, _, _ in groups], kind="stable")[:_GROUPS]
    kept = [groups[position] for position in np.sort(largest)]
    masks = [(name, codes == code) for name, size, codes, code in kept if size >= SMALL]
    return masks, len(groups) - len(masks)
