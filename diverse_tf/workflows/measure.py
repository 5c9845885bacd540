"""`measure` turns any source of models into an `Audit`, in memory or in a folder."""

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
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.runs.summary import summary_of
from diverse_tf.runs.validity import caveats_of_test_rows
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.results.loading import opened_run, stored_step
from diverse_tf.workflows.results.saving import finish, restore_missing


@dataclass(frozen=True, eq=False)
class Found:
    """A source hands these results to `measure`. `Run` describes `rows` and the next three.

    Attributes:
        facts: the source's part of the summary.
        losses_on: gives the members' losses on each row, for the feature ranking.
        ranked: how many of the first members the feature ranking covers.
        earlier_seconds: the time that an interrupted call has already spent.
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
    """A source supplies equally good models. `features` are those to rank, if any."""

    data: Data
    features: Features | None

    @abstractmethod
    def provenance(self) -> dict[str, Any]:
        """Return this source's part of run.json.

        Two runs are the same if their "settings" and "sha256" agree.
        """

    @property
    def loading(self) -> Loading:
        """The options for opening the model files of this source's steps."""
        return Loading()

    def defaults(self) -> Mapping[str, Any]:
        """Return the value that each setting had in runs from before it existed."""
        return {}

    @abstractmethod
    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        """Make the last checks, writing nothing, and return a function that does the long work."""

    def reasons(self, run: Run, findings: Found) -> dict[str, np.ndarray]:
        """Return the reasons that the page gives for some rows. `Run` describes them."""
        return {}

    def finished(self, run: Run) -> None:  # noqa: B027
        """Do any last work, once the whole run is in its folder."""

    @abstractmethod
    def members(self, run: Run, folder: Path) -> Members:
        """Return the members of a finished run of this same source."""


def measure(
    source: Source, out: str | os.PathLike[str] | None, progress: bool | None, began: float
) -> Audit:
    """Get the source's models and measure them, or load the same run if `out` holds it.

    Call it inside `noting`. `began` is the clock at the start of the user's call.
    """
    source.data.note_caveats()
    provenance = provenance_of(source)
    folder = None if out is None else checked_path(out)
    claim = folder and RunClaim(folder, provenance, source.defaults())
    if folder and claim and claim.is_finished():
        return _load_finished(folder, source)
    find = source.begin(folder, progress)
    with claim.held() if claim else nullcontext(False) as finished:
        if folder and finished:
            return _load_finished(folder, source)
        findings = find()
        run = _build_run(findings, source, provenance, progress)
        for new_caveat in caveats_of_test_rows(run, [earlier.code for earlier in noted()]):
            caveat(*new_caveat)
        run.summary["caveats"] = _caveats(run)
        limit_check = judge_limits(run)
        run.summary["limits"] = limit_check and limit_check.facts()
        run.summary["verdict"] = verdict(run)
        run.reasons.update(source.reasons(run, findings))

        def stop_the_clock() -> None:
            run.summary["seconds"] = findings.earlier_seconds + time.perf_counter() - began

        if folder:
            finish(folder, run, findings.members, None, stop_the_clock)
            source.finished(run)
        else:
            stop_the_clock()
    return Audit(run, findings.members, source.data.preprocess, {}, findings.steps)


def _caveats(run: Run) -> list[dict[str, str]]:
    """Return the caveats noted so far, followed by any others of a review's forecast."""
    caveats = [entry._asdict() for entry in noted()]
    forecast = run.steps.get(FORECAST)
    from_forecast = (
        [entry for entry in forecast.summary["caveats"] if entry not in caveats] if forecast else []
    )
    return caveats + from_forecast


def provenance_of(source: Source) -> dict[str, Any]:
    """Return the source's provenance, with the date, the data's hashes and the versions."""
    provenance = source.provenance()
    data = source.data
    features = source.features
    hashes = {"features": features and features.sha256(), "annotations": data.annotations.sha256()}
    return provenance | {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "weights": data.weights_sha256(),
        "patch_size": features and features.patch_size,
        "sha256": provenance["sha256"] | hashes | data.sha256,
        "versions": versions() | provenance.get("versions", {}),
    }


def versions() -> dict[str, str]:
    """Return the versions of this package, Python and NumPy."""
    return {
        "diverse_tf": __version__,
        "python": platform.python_version(),
        "numpy": version("numpy"),
    }


def _build_run(
    findings: Found, source: Source, provenance: dict[str, Any], progress: bool | None
) -> Run:
    """Summarise the set, rank the features, and gather all that a run stores."""
    rashomon_set = findings.rashomon_set
    data = source.data
    features = source.features
    seed = provenance["settings"]["seed"]
    summary = summary_of(rashomon_set, data, seed, findings.facts)
    summary["message"] = summary["message"] or headline(summary, rashomon_set.rule)
    ranking = None
    ranking_facts = dict.fromkeys(("ranking", "ranking_measured"))
    if features and findings.losses_on and findings.ranked:
        with progress_bar(
            "Ranking features", len(features.columns), progress, "features"
        ) as advance:
            ranking, ranking_facts = ranked(
                findings.losses_on, findings.ranked, data, features, seed, advance
            )
    summary |= ranking_facts
    contested = most_contested(with_forecast(rashomon_set.samples, rashomon_set, summary))
    test = data.splits["test"]
    stored_rows = {}
    if source_of(summary).reads_rows:
        stored_rows["examples"] = test.take(contested)
        if (test_rows := test.stored_copy()) is not None:
            stored_rows["test_rows"] = test_rows
    return Run(
        provenance,
        summary,
        rashomon_set,
        data.annotations,
        findings.rows | stored_rows,
        findings.members.arrays(),
        ranking,
        findings.on_val,
        findings.val_decisions,
        findings.other_version,
        {
            name: step._run if isinstance(step, Audit) else step._record
            for name, step in findings.steps.items()
        },
        findings.other_predictions,
    )


def _load_finished(folder: Path, source: Source) -> Audit:
    """Load the finished run in `folder`, and restore its missing files."""
    run = opened_run(folder)
    sensitivity = read_sensitivity(folder)
    restore_missing(folder, run, sensitivity)
    preprocess = source.data.preprocess
    steps = {
        name: stored_step(folder / name, step, None, source.loading, preprocess)
        for name, step in run.steps.items()
    }
    return Audit(run, source.members(run, folder), preprocess, {"sensitivity": sensitivity}, steps)
