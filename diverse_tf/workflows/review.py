"""List a review's steps: a forecast, the strongest search, better models, ranking and reasons."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from diverse_tf.data.options import filled
from diverse_tf.errors import DiverseError, FileError, NoKnobsError, listing
from diverse_tf.improving.goals import STABILITY
from diverse_tf.models.networks import network_traits
from diverse_tf.models.threads import RunsInThreads, Threads, is_small
from diverse_tf.report.words.early import early_verdict
from diverse_tf.retraining.digests import digest_of_each
from diverse_tf.runs.folder import PROVENANCE
from diverse_tf.runs.run import FORECAST, RANKING
from diverse_tf.search.settings import Settings
from diverse_tf.steps.context import Context
from diverse_tf.steps.exact import ExactStep
from diverse_tf.steps.forecast import ForecastStep, check_recipe
from diverse_tf.steps.gap_reasons import GapReasonsStep
from diverse_tf.steps.learning_curve import LearningCurveStep
from diverse_tf.steps.progress import tell
from diverse_tf.steps.ranking import RankingStep
from diverse_tf.steps.reasons import ReasonsStep
from diverse_tf.steps.refit_search import RefitSearch
from diverse_tf.steps.registry import ADDED_STEPS
from diverse_tf.steps.search import SEARCH, KnobSearch, SearchStep, knob_plan
from diverse_tf.steps.step import ResultStep, Step
from diverse_tf.workflows.announcement import Announcement
from diverse_tf.workflows.options import ForecastOptions
from diverse_tf.workflows.plans import folder_of
from diverse_tf.workflows.review_goals import group_goals, plan_goals
from diverse_tf.workflows.review_time import Timetable
from diverse_tf.workflows.runner import Plan, merged

_RECORDED_OPTIONS = (
    *("retrainings", "resample", "epochs", "batch_size", "patience", "learning_rate"),
    *("max", "min"),
)
_USERS_CODE = ("refit", "alternatives")
_NO_GRADIENT = "The model has no gradient, so the search took random directions, which find less."
NO_GROUPS = "No groups were named: pass --group (groups=)."
NO_RANKING = (
    "Unasked, only a table of up to 100 columns is ranked, and no image or text. Pass "
    "--rank-features (rank_features=True), or for images --patch-size (patch_size=)."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReviewPlan(Plan):
    """Lists a review's steps.

    Attributes:
        identity: what tells this review from another, besides its search.
        goals: the goals that compare groups.
        announcement: tells the user the planned sizes, and the time.
    """

    identity: Mapping[str, Any]
    goals: Sequence[str]
    announcement: Announcement

    def provenance(self) -> dict[str, Any]:
        return merged(super().provenance(), self.identity)

    def former_settings(self) -> Mapping[str, Any]:
        return {"minutes": 1}

    def begin(self, folder: Path | None, progress: bool | None, began: float) -> None:
        """Announce the review, after checking that no step would overwrite the user's files.

        A folder that already has a run.json is an earlier run's, and is not checked here.
        """
        if folder and not (folder / PROVENANCE).exists():
            names = [FORECAST, *(step.name for step in self.others if isinstance(step, ResultStep))]
            if clashing := [name for name in dict.fromkeys(names) if _is_in_use(folder / name)]:
                raise DiverseError(
                    f"{folder} already holds {listing(clashing)}, which the review would write to. "
                    "Choose another folder."
                )
        self.announcement.begin(began, progress)

    def tell_early(self, so_far: Callable[[], Any], progress: bool | None) -> None:
        if progress is not False:
            tell(early_verdict(so_far().run), progress)

    def facts(self, finished: Sequence[str], skipped: Mapping[str, str]) -> dict[str, Any]:
        """Return the summary's "review": the steps that ran, why others did not, and the plan."""
        skipped = dict(skipped)
        # Stability is built from the forecast's refits, so the forecast's reason covers it.
        if FORECAST in skipped:
            skipped.pop(STABILITY, None)
        if self.goals and skipped.keys() >= {*self.goals}:  # one reason stands for them all
            skipped["improve"], *_ = [skipped.pop(goal) for goal in self.goals]
        planned = dict(self.announcement.planned)
        return {"review": {"steps": list(finished), "skipped": skipped, "planned": planned}}


def review_plan(context: Context, options: Mapping[str, Any]) -> ReviewPlan:
    """List a review's steps, with sizes that fit its minutes, and the reasons for any left out.

    A model with knobs, the parameters that a search can vary, is searched: by "aimed" if it has
    gradients, and else by "rays". For any other model, its refits are the set.
    """
    check_recipe(options)
    options = {**options, "sites": options["sites"] or network_traits(context.model).trained_sites}
    data = context.data()
    features = context.features(options)
    goals = group_goals(data, options)
    skipped = {}
    if not data.annotations.groups:
        skipped["improve"] = NO_GROUPS
    if features is None and options["rank_features"] is None:
        skipped[RANKING] = NO_RANKING
    exact: list[ExactStep] = []
    try:
        knobs = context.knobs(options["sites"], options["seed"])
    except NoKnobsError as cause:
        skipped[SEARCH] = f"{cause} So its refits are the set."
        refit_search = RefitSearch(context, options, cause)
        search: SearchStep = refit_search
        timetable = Timetable(options["minutes"])
        forecast = _plan_forecast(context, options, timetable, skipped)
        candidates = refit_search.refits.count
    else:
        settings = Settings.of({**options, "method": "aimed" if knobs.has_gradients() else "rays"})
        if settings.method != "aimed":
            skipped["aimed"] = _NO_GRADIENT
        data.note_caveats()  # ahead of the forecast, which would warn of the same again
        timetable = Timetable.of(options["minutes"], knobs, data, len(goals))
        forecast = _plan_forecast(context, options, timetable, skipped)
        candidates = options["candidates"] or timetable.candidates(forecast)
        settings = replace(settings, search=replace(settings.search, candidates=candidates))
        plan = knob_plan(knobs, settings, folder_of(options))
        context = context.for_a_verb(plan)
        search = KnobSearch(context, plan, settings)
        exact = ExactStep.for_a_review(knobs, data, skipped)
    steps: list[Step[Any]] = []
    if forecast:
        # The forecast was planned first, since the search gets the time that it leaves. So only now
        # can it get the context that has the search's plan.
        forecast.context = context
        steps.append(forecast)
    steps += plan_goals(context, options, forecast, goals, skipped)
    if features:
        steps.append(RankingStep(search, features))
    steps.append(ReasonsStep(data, timetable.minutes))
    steps += [*exact, *closing_steps(context, forecast)]
    threads = _threads_for(context, options)
    announcement = Announcement(
        timetable.planned(candidates, forecast),
        timetable.seconds_besides_refits(candidates),
        [search, *steps],
        forecast,
        is_side_by_side=threads is not None,
    )
    return ReviewPlan(
        search,
        steps,
        skipped,
        threads=threads,
        identity=review_identity(context, options, forecast, goals, timetable.minutes),
        goals=goals,
        announcement=announcement,
    )


def closing_steps(context: Context, forecast: ForecastStep | None) -> list[Step[Any]]:
    """Return the steps with which every review ends, whichever splits it has."""
    steps: list[Step[Any]] = [GapReasonsStep(context)]
    if forecast and forecast.options["learning_curve"] is not False:
        steps.append(LearningCurveStep(forecast))
    return [*steps, *(step(context) for step in ADDED_STEPS.values())]


def _threads_for(context: Context, options: Mapping[str, Any]) -> Threads | None:
    """Return how to run the steps side by side, if the rows are few and no user's code runs."""
    data = context.data()
    has_users_code = data.preprocess or any(options[name] is not None for name in _USERS_CODE)
    has_workers = options["jobs"] is not None or options["scheduler"] is not None
    if has_users_code or has_workers or not is_small(data.splits["train"]):
        return None
    return context.model.threads() if isinstance(context.model, RunsInThreads) else None


def _plan_forecast(
    context: Context, options: Mapping[str, Any], timetable: Timetable, skipped: dict[str, str]
) -> ForecastStep | None:
    """Return the forecast, or add to `skipped` why there is none.

    It must run if the user has passed a training of their own.
    """
    is_required = options["refit"] is not None or options["alternatives"] is not None
    folder = folder_of(options)
    try:
        forecast = ForecastStep(
            context, filled(ForecastOptions, options), folder and folder / FORECAST, timetable.allow
        )
    except DiverseError as error:
        if is_required or isinstance(error, FileError):
            raise
        skipped[FORECAST] = str(error)
        return None
    forecast.is_required = is_required
    return forecast


def review_identity(
    context: Context,
    options: Mapping[str, Any],
    forecast: ForecastStep | None,
    goals: Sequence[str],
    minutes: float,
) -> dict[str, Any]:
    """Return the review's own part of run.json, which tells it from another review in a folder.

    The search records the model and the data. This adds the settings of the other steps, and hashes
    of what only they read: the training recipe and the training rows' groups.
    """
    groups = context.groups().get("train")
    step_inputs = {
        "recipe": forecast and forecast.retrainer.recipe(),
        "train_groups": None if groups is None else groups.to_dict("list"),
    }
    settings = {name: options[name] for name in _RECORDED_OPTIONS}
    settings["minutes"] = minutes
    settings["new_rows"] = forecast and forecast.row_settings["new_rows"]
    identity: dict[str, Any] = {
        "settings": settings | {"steps": [FORECAST, *goals]},
        "sha256": {
            name: part and hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for name, part in step_inputs.items()
        },
    }
    identity["sha256"]["alternatives"] = digest_of_each(options["alternatives"])
    if options["name"]:
        identity["model_name"] = str(options["name"])
    return identity


def _is_in_use(path: Path) -> bool:
    """Return whether `path` holds anything. A step that produced nothing leaves only its lock."""
    return path.is_file() or any(path.glob("[!.]*"))
