"""`review`: the strongest search under guards, a forecast, better models and the ranking."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from diverse_tf.data.options import filled
from diverse_tf.data.splits import Split
from diverse_tf.errors import (
    Caveat,
    DiverseError,
    FileError,
    NoKnobsError,
    RefitError,
    checked_path,
    listing,
    noted,
    noting,
)
from diverse_tf.models.members import RowLosses
from diverse_tf.models.variants import Variants
from diverse_tf.models.varied import VariedMembers
from diverse_tf.retraining.as_members import with_retrainings
from diverse_tf.retraining.no_search import REFITS, without_a_search
from diverse_tf.runs.folder import PROVENANCE, abandon
from diverse_tf.runs.run import FORECAST, all_decisions
from diverse_tf.runs.summary import OF_A_FORECAST
from diverse_tf.search.checkpoint import CHECKPOINT
from diverse_tf.search.settings import Settings
from diverse_tf.search.steering import COSTLY_ROW
from diverse_tf.search.trial import Trial
from diverse_tf.workflows.audit import Searched, searched
from diverse_tf.workflows.forecast import Retrained, check_recipe, retrained
from diverse_tf.workflows.improve import improved_among
from diverse_tf.workflows.measure import Found, measure
from diverse_tf.workflows.options import ForecastOptions, ImproveOptions, ReviewOptions
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.subject import Subject

_COSTLY_CANDIDATES = 32
_MOST_RANKED_REFITS = 8  # each predicts anew for every feature
_BEGUN = (CHECKPOINT, f"{FORECAST}/{PROVENANCE}")
_RECORDED = ("retrainings", "resample", "epochs", "batch_size", "patience", "learning_rate")
_NO_GRADIENT = "The model has no gradient, so the search took random directions, which find less."
_NO_GROUPS = "No groups were named: pass --group (groups=)."
_NO_RANKING = (
    "Unasked, only a table of up to 100 columns is ranked. Pass --rank-features "
    "(rank_features=True), or for images --patch-size (patch_size=)."
)
Step = Callable[[Path | None, Any], Audit | Improvement]  # gets its folder, and any forecast


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        calls: by name, the steps that may run. Each resumes by itself.
        skipped: why a step cannot run, as far as that is known ahead.
        settings: those of the steps, which tell one review from another.
        sha256: of what only the steps read: the training rows' groups, and the recipe.
        name: the user's for the model.
    """

    calls: dict[str, Step]
    skipped: dict[str, str]
    settings: dict[str, Any]
    sha256: dict[str, str | None]
    name: str | None


@dataclass(frozen=True, eq=False)
class Reviewed(Searched):
    plan: Plan

    def provenance(self) -> dict[str, Any]:
        own = super().provenance()
        named = {"model_name": self.plan.name} if self.plan.name else {}
        return own | named | {"sha256": own["sha256"] | self.plan.sha256}

    def _recorded(self) -> dict[str, Any]:
        return super()._recorded() | self.plan.settings

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        clashing = [
            step for step in self.plan.settings["steps"] if folder and _is_in_use(folder / step)
        ]
        if folder and clashing and not (folder / PROVENANCE).exists():
            raise DiverseError(
                f"{folder} already holds {listing(clashing)}, which the review would write to. "
                "Choose another folder."
            )
        return super().begin(folder, progress)

    def _find(
        self, trial: Trial, earlier_seconds: float, folder: Path | None, progress: bool | None
    ) -> Found:
        steps: dict[str, Audit | Improvement] = {}
        skipped, goals = dict(self.plan.skipped), [k for k in self.plan.calls if k != FORECAST]

        def run(name: str) -> None:
            try:
                steps[name] = self.plan.calls[name](folder and folder / name, steps.get(FORECAST))
            except (FileError, RefitError):  # once the user has mended that, the review goes on
                if folder and not any((folder / own).exists() for own in _BEGUN):
                    abandon(folder)
                raise
            except DiverseError as error:
                skipped[name] = str(error)

        if FORECAST in self.plan.calls:  # first, so that a fault in the user's training shows soon
            run(FORECAST)
        if self.settings.method == REFITS and FORECAST in skipped:
            if folder:
                abandon(folder)
            raise DiverseError(skipped[FORECAST])
        found = super()._find(trial, earlier_seconds, folder, progress)
        for name in goals:
            run(name)
        if goals and not steps.keys() & goals:  # then one reason speaks for them all
            skipped["improve"], *_ = [skipped.pop(goal) for goal in goals]
        if isinstance(forecast := steps.get(FORECAST), Audit):
            found = _counting(found, forecast, trial, folder)
        if self.features and not found.ranked:
            skipped["ranking"] = "The search found no equally good model."
        facts = found.facts | {"review": {"steps": [*steps], "skipped": skipped}}
        return replace(found, facts=facts, steps=steps)


def _is_in_use(path: Path) -> bool:
    """A step that came to nothing leaves only its lock."""
    return path.is_file() or any(path.glob("[!.]*"))


def _counting(found: Found, forecast: Audit, trial: Trial, folder: Path | None) -> Found:
    """With the forecast's figures, and with its runs as further candidates."""
    on_val, yardstick = forecast.on_validation(), trial.judge.yardstick
    joined = with_retrainings(found.rashomon_set, forecast.rashomon_set, on_val, yardstick, folder)
    decisions = found.val_decisions
    if decisions is not None:
        more = all_decisions(on_val)[1 + joined.retrainings]
        decisions = np.concatenate([decisions, more])
    facts = trial.facts_of(joined) | {figure: forecast.summary[figure] for figure in OF_A_FORECAST}
    if trial.settings.method == REFITS:
        chosen = joined.retrainings[:_MOST_RANKED_REFITS]
        found = replace(found, ranked=len(chosen), losses_on=partial(_losses_of, forecast, chosen))
    return replace(found, rashomon_set=joined, facts=found.facts | facts, val_decisions=decisions)


def _losses_of(forecast: Audit, runs: np.ndarray, like: Split, passes: int) -> RowLosses:
    losses = cast(VariedMembers, forecast._members).losses_on(like, passes)
    return lambda rows, chosen: losses(rows, runs[chosen])


def reviewed(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    check_recipe(options)
    options = {**options, "sites": options["sites"] or subject.model.trained_sites}
    data, features = subject.data(), subject.features(options)
    reasons = {
        "improve": not data.annotations.groups and _NO_GROUPS,
        "ranking": features is None and options["rank_features"] is None and _NO_RANKING,
    }
    if why := subject.why_no_knobs(options["sites"], options["seed"]):
        reasons["search"] = f"{why} So its refits are the set."
        variants: Variants = subject.no_variants()
        settings = without_a_search(Settings.of(options | {"method": "rays"}))
        options["retrainings"] = options["retrainings"] or options["candidates"]
    else:
        variants = knobs = subject.knobs(options["sites"], options["seed"])
        strongest: dict[str, Any] = {"method": "aimed" if knobs.has_slopes() else "rays"}
        if knobs.cost(data.splits["val"].inputs).operations > COSTLY_ROW:
            strongest["candidates"] = options["candidates"] or _COSTLY_CANDIDATES
        settings = Settings.of(options | strongest)
        reasons["aimed"] = settings.method != "aimed" and _NO_GRADIENT
    plan = _plan(subject, options, {step: why for step, why in reasons.items() if why})
    if why and FORECAST in plan.skipped:
        raise DiverseError(f"{why} Its refits could make up the set. {plan.skipped[FORECAST]}")
    source = Reviewed(data, features, subject.model, variants, settings, plan)
    return measure(source, options["out"], options["progress"], began)


def audited(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    """A model that cannot be searched gets the part of a review that stands in for that."""
    try:
        return searched(subject, options, began)
    except NoKnobsError:
        return reviewed(subject, filled(ReviewOptions, {**options, "goals": ()}), began)


def _plan(subject: Subject, options: Mapping[str, Any], skipped: dict[str, str]) -> Plan:
    data, calls, recipe = subject.data(), dict[str, Step](), None
    try:
        with noting():
            own = filled(ForecastOptions, {**options, "rank_features": False})
            out = None if options["out"] is None else checked_path(options["out"]) / FORECAST
            runs = retrained(subject, own, out)
            calls[FORECAST] = partial(_forecast, runs, noted(), options["progress"])
        recipe = runs.retrainer.recipe()
    except DiverseError as error:
        if isinstance(error, FileError) or options["refit"] is not None:
            raise
        skipped = {**skipped, FORECAST: str(error)}
    usual = ["selection_gap", "equalized_odds"] if data.task.is_binary else ["worst_group_error"]
    goals = (usual if options["goals"] is None else options["goals"]) * bool(
        data.annotations.groups
    )
    # A goal is worth some accuracy, and its record says how much.
    own = {**options, "guards": "auto" if options["guards"] == "strict" else options["guards"]}
    calls |= {goal: partial(_improve, subject, own | {"goal": goal}) for goal in goals}
    groups = subject.parts.groups(data).get("train")
    read: dict[str, Any] = {
        "recipe": recipe,
        "train_groups": None if groups is None else groups.to_dict("list"),
    }
    return Plan(
        calls,
        skipped,
        {name: options[name] for name in _RECORDED} | {"steps": [FORECAST, *goals]},
        {
            k: part and hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for k, part in read.items()
        },
        options["name"] and str(options["name"]),
    )


def _forecast(
    runs: Retrained, caveats: Iterable[Caveat], progress: Any, out: Path | None, _: Any
) -> Audit:
    with noting(caveats):
        return measure(runs, out, progress, time.perf_counter())


def _improve(
    subject: Subject, options: Mapping[str, Any], out: Path | None, forecast: Audit | None
) -> Improvement:
    own = filled(ImproveOptions, {**options, "out": out})
    with noting():
        return improved_among(subject, own, time.perf_counter(), lambda: forecast)
