"""From any source of models to an `Audit`, in memory or in a folder."""

import os
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf import __version__
from diverse_tf.analysis.curves import most_contested
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import caveat, checked_path, noted
from diverse_tf.models.members import Members
from diverse_tf.models.model import Loading
from diverse_tf.ranking.members import Features, LossesOn, ranked
from diverse_tf.report.words.findings import headline
from diverse_tf.report.words.verdict import verdict
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.runs.folder import RunClaim, read_sensitivity
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import held_to_its_limits
from diverse_tf.runs.summary import summary_of
from diverse_tf.runs.validity import found_in_the_results
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.results.loading import opened_run, stored_step
from diverse_tf.workflows.results.saving import finish, restore_missing


@dataclass(frozen=True, eq=False)
class Found:
    """What a source hands over. `Run` describes `rows` and the next three.

    Attributes:
        facts: its part of the summary.
        losses_on, ranked: for the feature ranking, which is across so many of the first members.
        earlier_seconds: those of an interrupted call.
        steps: the results of the other verbs that a review ran.
    """

    rashomon_set: RashomonSet
    members: Members
    facts: dict[str, Any]
    losses_on: LossesOn | None = None
    earlier_seconds: float = 0.0
    rows: dict[str, Split] = field(default_factory=dict)
    on_val: RashomonSet | None = None
    val_decisions: np.ndarray | None = None
    other_version: np.ndarray | None = None
    steps: dict[str, Audit | Improvement] = field(default_factory=dict)
    ranked: int = 0
    other_predictions: np.ndarray | None = None


class Source(ABC):
    """One way to get equally good models. `features` are those to rank, if any."""

    data: Data
    features: Features | None

    @abstractmethod
    def provenance(self) -> dict[str, Any]:
        """Its part of run.json. Two runs are the same if "settings" and "sha256" agree."""

    @property
    def loading(self) -> Loading:
        """How to open the files of its steps."""
        return Loading()

    def defaults(self) -> Mapping[str, Any]:
        """What each setting was in a run from before it existed."""
        return {}

    @abstractmethod
    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        """Make the last checks, writing nothing, and return the long work."""

    def reasons(self, run: Run, found: Found) -> dict[str, np.ndarray]:
        """Those that the page gives. `Run` describes them."""
        return {}

    def finished(self, run: Run) -> None:  # noqa: B027
        """Told once the run is whole in its folder."""

    @abstractmethod
    def members(self, run: Run, folder: Path) -> Members:
        """Those of a finished run of this same source."""


def measure(
    source: Source, out: str | os.PathLike[str] | None, progress: bool | None, began: float
) -> Audit:
    """Call it inside `noting`. `began` is the clock at the start of the user's call."""
    source.data.note_doubts()
    provenance = provenance_of(source)
    folder = None if out is None else checked_path(out)
    claim = folder and RunClaim(folder, provenance, source.defaults())
    if folder and claim and claim.is_finished():
        return _stored(folder, source)
    find = source.begin(folder, progress)
    with claim.held() if claim else nullcontext(False) as finished:
        if folder and finished:
            return _stored(folder, source)
        found = find()
        run = _run(found, source, provenance, progress)
        for doubt in found_in_the_results(run, [doubt.code for doubt in noted()]):
            caveat(*doubt)
        run.summary["caveats"] = _caveats(run)
        run.summary["limits"] = (held := held_to_its_limits(run)) and held.facts()
        run.summary["verdict"] = verdict(run)
        run.reasons.update(source.reasons(run, found))

        def stop_the_clock() -> None:
            run.summary["seconds"] = found.earlier_seconds + time.perf_counter() - began

        if folder:
            finish(folder, run, found.members, None, stop_the_clock)
            source.finished(run)
        else:
            stop_the_clock()
    return Audit(run, found.members, source.data.preprocess, {}, found.steps)


def _caveats(run: Run) -> list[dict[str, str]]:
    """With those of a review's forecast."""
    own, step = [doubt._asdict() for doubt in noted()], run.steps.get(FORECAST)
    more = [doubt for doubt in step.summary["caveats"] if doubt not in own] if step else []
    return own + more


def provenance_of(source: Source) -> dict[str, Any]:
    own, data, features = source.provenance(), source.data, source.features
    hashes = {"features": features and features.sha256(), "annotations": data.annotations.sha256()}
    return own | {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "weights": data.weights_sha256(),
        "patch_size": features and features.patch_size,
        "sha256": own["sha256"] | hashes | data.sha256,
        "versions": versions() | own.get("versions", {}),
    }


def versions() -> dict[str, str]:
    return {
        "diverse_tf": __version__,
        "python": platform.python_version(),
        "numpy": version("numpy"),
    }


def _run(found: Found, source: Source, provenance: dict[str, Any], progress: bool | None) -> Run:
    rashomon_set, data, features = found.rashomon_set, source.data, source.features
    seed = provenance["settings"]["seed"]
    summary = summary_of(rashomon_set, data, seed, found.facts)
    summary["message"] = summary["message"] or headline(summary, rashomon_set.rule)
    ranking, facts = None, dict.fromkeys(("ranking", "ranking_measured"))
    if features and found.losses_on and found.ranked:
        with progress_bar("Ranking features", len(features.columns), progress, "features") as step:
            members = found.losses_on, found.ranked
            ranking, facts = ranked(*members, data, features, seed, step)
    summary |= facts
    shown = most_contested(with_forecast(rashomon_set.samples, rashomon_set, summary))
    test, kept = data.splits["test"], {}
    if source_of(summary).reads_rows:
        kept["examples"] = test.take(shown)
        if (every := test.stored_copy()) is not None:
            kept["test_rows"] = every
    return Run(
        provenance,
        summary,
        rashomon_set,
        data.annotations,
        found.rows | kept,
        found.members.arrays(),
        ranking,
        found.on_val,
        found.val_decisions,
        found.other_version,
        {k: own._run if isinstance(own, Audit) else own._record for k, own in found.steps.items()},
        found.other_predictions,
    )


def _stored(folder: Path, source: Source) -> Audit:
    run, sensitivity = opened_run(folder), read_sensitivity(folder)
    restore_missing(folder, run, sensitivity)
    preprocess = source.data.preprocess
    steps = {
        k: stored_step(folder / k, step, None, source.loading, preprocess)
        for k, step in run.steps.items()
    }
    return Audit(run, source.members(run, folder), preprocess, {"sensitivity": sensitivity}, steps)
