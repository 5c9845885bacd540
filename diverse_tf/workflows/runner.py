"""Run a verb's steps: skip those that fail, claim the folder, resume, and keep time."""

import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import (
    Caveat,
    DiverseError,
    FileError,
    caveat,
    holding_warnings,
    noted,
    noting,
)
from diverse_tf.models.threads import Threads
from diverse_tf.steps.step import FindingStep, NothingToDoError, ResultStep, Step, Work
from diverse_tf.workflows.conclusion import concluded
from diverse_tf.workflows.results import saving
from diverse_tf.workflows.results.loading import reopened
from diverse_tf.workflows.schedule import finishing, in_order


@dataclass(frozen=True, eq=False)
class Plan:
    """Lists the steps of one call of a verb.

    Attributes:
        main: makes the result, whose files lie in the folder itself.
        others: each adds a finding to that result, or has a folder inside it.
        skipped: why a step cannot run, as far as that is known ahead.
        results, errors: those of a larger verb's steps, if this one `is_a_part` of it.
        threads: how to run steps side by side, if they may.
    """

    main: ResultStep[Any]
    others: Sequence[Step[Any]] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    errors: Mapping[str, DiverseError] = field(default_factory=dict)
    is_a_part: bool = False
    threads: Threads | None = None

    def provenance(self) -> dict[str, Any]:
        """Return what identifies the result. A step with a folder records its own part there."""
        provenance = self.main.provenance()
        for step in self.others:
            if isinstance(step, FindingStep):
                provenance = merged(provenance, step.provenance())
        return provenance

    def former_settings(self) -> Mapping[str, Any]:
        """Return the value that each of its own settings had in runs from before it existed."""
        return {}

    def begin(self, folder: Path | None, progress: bool | None, began: float) -> None:
        """Do what comes before the work, if there is any left to do."""

    def tell_early(self, so_far: Callable[[], Any], progress: bool | None) -> None:
        """Speak once the verdict is known, if steps are left. `so_far` returns the result."""

    def facts(self, finished: Sequence[str], skipped: Mapping[str, str]) -> dict[str, Any]:
        """Return its entries of the summary, given the `finished` steps that have folders."""
        return {}


class Outcome(NamedTuple):
    """Holds a step's value, and the caveats that qualify it."""

    value: Any
    caveats: tuple[Caveat, ...]


def run_plan(plan: Plan, folder: Path | None, progress: bool | None, began: float) -> Any:
    """Run the steps and return their result, or read it if `folder` holds the same one.

    A `folder` is claimed first: it is locked, and refused if it holds another run. The result is
    then written there. `began` is the clock at the start of the user's call.
    """
    with noting(plan.main.caveats):
        provenance = plan.provenance()
        if folder is None:
            _check(plan, None, progress, began)
            return _stop_the_clock(_run_steps(plan, provenance, None, progress), began)
        claim = plan.main.claim(folder, provenance)
        # An older run is taken to have these values for the settings that it did not record.
        defaults = {**claim.defaults, **plan.former_settings()}
        files = [
            name for step in plan.others if isinstance(step, FindingStep) for name in step.files
        ]
        claim = replace(claim, defaults=defaults, other_files=files)
        # The checks come before the claim writes anything. Another call may finish in the meantime,
        # so the question is asked again under the lock.
        if not claim.is_finished():
            _check(plan, folder, progress, began)
        with claim.acquired() as is_finished:
            if is_finished:
                return reopened(plan.main, folder, plan.is_a_part)
            try:
                result = _stop_the_clock(_run_steps(plan, provenance, folder, progress), began)
            except DiverseError:
                with suppress(OSError):
                    claim.release_if_unstarted()
                raise
            saving.write_result(folder, result, is_a_part=plan.is_a_part)
            # Writing takes time too, which the summary then includes.
            saving.rewrite_summary(folder, _stop_the_clock(result, began))
            return result


def run_step(step: Step[Any], work: Work, caveats: Sequence[Caveat] = ()) -> Outcome:
    """Run one step, which starts with these `caveats` and notes its own apart from all others."""
    with noting(caveats):
        value = step.run(work)
        return Outcome(value, noted())


def merged(provenance: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Return the provenance with `more` added, section by section."""
    sections = {name: provenance[name] | more.get(name, {}) for name in ("settings", "sha256")}
    return {**provenance, **more, **sections}


def _check(plan: Plan, folder: Path | None, progress: bool | None, began: float) -> None:
    plan.begin(folder, progress, began)
    plan.main.check()


def _run_steps(
    plan: Plan, provenance: dict[str, Any], folder: Path | None, progress: bool | None
) -> Any:
    """Run each step after those that it reads, and return the result that they make together.

    An optional step that fails is skipped, and its error is the reason. A result step other than
    the main one runs as a verb of its own, in a subfolder.
    """
    results = dict(plan.results)
    errors = dict(plan.errors)
    outcomes: dict[str, Outcome] = {}

    def prepare(step: Step[Any]) -> Callable[[], Outcome | DiverseError | None]:
        # Seeding by name gives a step the same random numbers, whichever other steps run.
        seed = provenance["settings"]["seed"], zlib.crc32(step.name.encode())
        rng = np.random.default_rng(seed)
        work = Work({**results}, {**errors}, provenance, folder, progress, rng)
        return partial(_attempt, step, work, step is plan.main)

    steps = in_order([plan.main, *plan.others])
    left = {step.name for step in steps}
    deciding = {step.name for step in steps if step.decides_the_verdict}

    def so_far() -> Any:
        with noting(), holding_warnings([]):  # the whole result will warn of the same
            return _joined(plan, steps, outcomes, errors)

    with closing(finishing(steps, prepare, plan.threads, folder is not None)) as finished:
        for step, outcome in finished:
            if isinstance(outcome, DiverseError):
                errors[step.name] = outcome
            elif outcome:
                outcomes[step.name] = outcome
                results[step.name] = outcome.value
            left.remove(step.name)
            if step.name in deciding and left and left.isdisjoint(deciding):
                plan.tell_early(so_far, progress)
    return _joined(plan, steps, outcomes, errors)


def _attempt(step: Step[Any], work: Work, is_main: bool) -> Outcome | DiverseError | None:
    """Return a step's outcome, or the error that skips it, or None if it lacks what it needs."""
    if not work.results.keys() >= {*step.needs}:
        return None  # the reason why the other step was skipped stands for this one too
    try:
        if isinstance(step, ResultStep) and not is_main:
            return Outcome(_run_in_its_folder(step, work), ())
        return run_step(step, work)
    except DiverseError as error:
        if is_main or _stops_the_verb(error, step):
            raise
        return error


def _joined(
    plan: Plan,
    steps: Sequence[Step[Any]],
    outcomes: Mapping[str, Outcome],
    errors: Mapping[str, DiverseError],
) -> Any:
    """Return the result that these outcomes make. It does not depend on when each step ended."""
    with_folders: dict[str, Any] = {}
    findings: dict[str, Any] = {}
    facts: dict[str, Any] = {}
    skipped = {**plan.skipped, **{name: str(error) for name, error in plan.errors.items()}}
    for step in steps:
        if step.name in errors:
            skipped[step.name] = str(errors[step.name])
        if step.name not in outcomes:
            continue
        value, caveats = outcomes[step.name]
        # Each step noted its caveats apart, and has warned of them. Now they join the result's.
        for entry in caveats:
            caveat(*entry, is_warned=True)
        if isinstance(step, FindingStep):
            findings[step.name] = value
            facts |= step.facts(value)
        elif isinstance(step, ResultStep) and step is not plan.main:
            with_folders[step.name] = value
    facts |= plan.facts([*with_folders], skipped)
    return concluded(outcomes[plan.main.name].value, with_folders, findings, facts)


def _run_in_its_folder(step: ResultStep[Any], work: Work) -> Any:
    """Run a step as a verb of its own, in a folder inside that of the `work`."""
    plan = Plan(step, results=work.results, errors=work.errors, is_a_part=True)
    folder = work.folder and work.folder / step.name
    return run_plan(plan, folder, work.progress, time.perf_counter())


def _stops_the_verb(error: DiverseError, step: Step[Any]) -> bool:
    """Tell whether a step's error is raised. After a `FileError`, the same call can resume."""
    if isinstance(error, NothingToDoError):
        return False
    return step.is_required or isinstance(error, FileError)


def _stop_the_clock(result: Any, began: float) -> Any:
    result.summary["seconds"] = result.earlier_seconds + time.perf_counter() - began
    return result
