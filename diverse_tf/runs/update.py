"""Measure an update: what changes when a new version of a model replaces an old one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.update_groups import (
    Lines,
    beside_retraining,
    harmed_group,
    impact_ratios,
    update_by_group,
)
from diverse_tf.analysis.update_quality import FIGURES, quality
from diverse_tf.analysis.versions import Swaps, Version, row_shifts, swaps, swaps_at_equal_rate
from diverse_tf.data.files.spill import each
from diverse_tf.data.tables import records
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.runs.run import Run
from diverse_tf.sets.rashomon_set import RashomonSet

UPDATE = "update"
# A folder has these for people: the table by group, and the rows that change.
BY_GROUP_FILE, SWAPS_FILE = "update.csv", "swaps.csv"

# These are taken from the first line of the table by group, which covers all the rows.
_OF_ALL_ROWS = (
    *("changed", "changed_rows", "expected_from_retraining", "retraining_bound"),
    *("had", "lost", "gained", "lost_share", "expected_lost_share", "lost_share_bound"),
    *("right_to_wrong", "wrong_to_right", "shift", "firm_changed", "firm_changed_bound"),
)
_MOST_RUNS = 1000
_OF_A_CHANGE = ("old", "new", "change")
# What a limit can name after "update.".
LIMITED = (
    *_OF_ALL_ROWS,
    *("beyond_retraining", "beyond_overall", "groups_beyond", "worse", "better", "unjustified"),
    *("rises", "falls", "harmed_group.lost_share"),
    *(f"{figure}.{part}" for figure in (*FIGURES, "impact_ratio") for part in _OF_A_CHANGE),
)
NO_TRAINING_ROWS = (
    "To tell, compare the fitted models, and pass the rows that the new one was fitted to: "
    "--train (train=)."
)


@dataclass(frozen=True, eq=False)
class Update:
    """An update holds two versions on the test rows, and what changes between them.

    Attributes:
        groups: a line for all the rows, and then one for each group and intersection.
        facts: the summary's "update".
    """

    old: Version
    new: Version
    groups: pd.DataFrame
    facts: dict[str, Any]


def update_of(run: Run) -> Update | None:
    """Return the run's update, if it is a review with `previous` or compares two versions."""
    return run.findings.get(UPDATE)


def reference_version(rashomon_set: RashomonSet) -> Version:
    """Return the model that a set is built around, as a version."""
    decides = rashomon_set.task.decides
    return Version(rashomon_set.reference_decisions if decides else None, rashomon_set.reference)


def measured_update(
    run: Run, versions: Mapping[str, Version], forecast: Run | str, on_own_rows: bool = False
) -> Update:
    """Measure what changes from one version to another, on the test rows of `run`.

    Args:
        versions: the old and then the new one, by name.
        forecast: that of the new version on the same rows, or sentences on why there is none.
        on_own_rows: whether the new version was fitted to these rows. They would flatter it, so
            nothing is then said of which version is right.
    """
    (old_name, old), (new_name, new) = versions.items()
    rashomon_set = run.rashomon_set
    task = rashomon_set.task
    labels = None if on_own_rows else rashomon_set.labels
    truth = task.truth(labels) if labels is not None and task.decides else None
    positive = run.positive if task.decides else None
    lines = Lines(len(rashomon_set.reference), run.groupings)
    table = update_by_group(old, new, lines, positive, truth)
    facts: dict[str, Any] = {"from": old_name, "to": new_name, "on_own_rows": on_own_rows}
    why_unjudged = forecast if isinstance(forecast, str) else _why_unfit(forecast)
    if isinstance(forecast, Run) and not why_unjudged:
        table = beside_retraining(table, old, new, _refits(forecast.rashomon_set), lines, positive)
        facts |= _judgement(table, forecast)
    else:
        facts |= dict.fromkeys(("beyond_retraining", "beyond_overall", "groups_beyond"))
        facts |= {"retraining": None, "why_unjudged": why_unjudged}
    [overall] = records(table.head(1))
    facts |= {name: overall.get(name) for name in ("rows", *_OF_ALL_ROWS)}
    shifts = None if task.decides else row_shifts(old, new)
    facts["rises"] = None if shifts is None else float(np.mean(shifts > 0))
    facts["falls"] = None if shifts is None else float(np.mean(shifts < 0))
    facts |= dict.fromkeys(("swaps", "swaps_at_equal_rate", "harmed_group", "impact_ratio"))
    if positive is not None:
        facts |= _of_the_decision(run, old, new, table, truth)
    figures = {} if labels is None else quality(task, old, new, labels, rashomon_set.clusters)
    verdicts = [figure["verdict"] for figure in figures.values()]
    facts |= {name: figures.get(name) for name in FIGURES}
    facts |= {verdict: verdict in verdicts if figures else None for verdict in ("worse", "better")}
    facts["unjustified"] = _is_unjustified(facts)
    return Update(old, new, table, facts)


def _is_unjustified(facts: Mapping[str, Any]) -> bool | None:
    """Tell whether the change is beyond retraining, although the new version is not clearly better.

    It is None if that turns on something that was not measured.
    """
    if not facts["changed"] or facts["beyond_retraining"] is False:
        return False
    if facts["better"] and not facts["worse"]:
        return False
    if facts["beyond_retraining"] is None or facts["better"] is None:
        return None
    return True


def _why_unfit(forecast: Run) -> str | None:
    """Say why a forecast's refits do not show what ordinary retraining changes, if they do not."""
    facts = forecast.summary["forecast"]
    if facts["unlike"]:
        return "The refit function did not reproduce the new model. Pass the training that made it."
    if facts["share"] < 1 or facts["runs"] < 2:
        runs = 2 * LEAST_FULL_RUNS
        return f"The retrainings were shortened. Pass --retrainings {runs} (retrainings={runs})."
    return None


def _refits(runs: RashomonSet) -> Iterator[Version]:
    """Yield each refit of a forecast, with only what is compared of it."""
    if runs.task.decides:
        return (Version(decisions, None) for decisions in runs.member_decisions())
    return (Version(None, predictions) for predictions in each(runs.predictions))


def _judgement(table: pd.DataFrame, forecast: Run) -> dict[str, Any]:
    """Return the summary's entries on whether the change is beyond retraining, and beyond which."""
    overall, *of_groups = table["beyond_retraining"].tolist()
    facts = forecast.summary["forecast"]
    judgement = {
        "beyond_retraining": overall or any(of_groups),
        "beyond_overall": overall,
        "groups_beyond": sum(of_groups),
        "retraining": {name: facts[name] for name in ("runs", "new_rows", "resample")},
        "why_unjudged": None,
    }
    if judgement["beyond_retraining"] or not table["needs_retrainings"][0]:
        return judgement
    runs = min(4 * facts["runs"], _MOST_RUNS)
    remedy = f"More retrainings would decide it: pass --retrainings {runs} (retrainings={runs})."
    return judgement | {"beyond_retraining": None, "beyond_overall": None, "why_unjudged": remedy}


def _of_the_decision(
    run: Run, old: Version, new: Version, table: pd.DataFrame, truth: np.ndarray | None
) -> dict[str, Any]:
    """Return the summary's entries on who gains and loses the decision that the rates count."""
    positive = run.positive
    assert positive is not None

    def counted(swapped: Swaps | None) -> dict[str, Any] | None:
        if swapped is None:
            return None
        counts: dict[str, Any] = {}
        for name, rows in zip(("in", "out"), swapped, strict=True):
            counts[name] = int(rows.sum())
            deserving = None if truth is None else int((truth[rows] == positive).sum())
            counts[f"{name}_with_outcome"] = deserving
        return counts

    columns = run.groupings[: len(run.annotations.groups)]
    at_equal_rate = swaps_at_equal_rate(run.rashomon_set.task, old, new, positive)
    return {
        "swaps": counted(swaps(old, new, positive)),
        "swaps_at_equal_rate": counted(at_equal_rate),
        "harmed_group": harmed_group(old, new, columns, positive, run.rashomon_set.clusters),
        "impact_ratio": next(iter(impact_ratios(table)), None),
    }
