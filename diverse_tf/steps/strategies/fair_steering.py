"""Steer a model's knobs at the gap in each grouping, without leaning on a group that it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.group_inputs import GroupInputs
from diverse_tf.improving.search import Improving, InTurn
from diverse_tf.models.model_set import ModelSet
from diverse_tf.search.loaded import KnobPlan, LoadedKnobs
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.steps.context import Context
from diverse_tf.steps.strategies.steering import steered

_SHUFFLES = 8


def steered_fairly(
    context: Context,
    plan: KnobPlan,
    goal: Goal,
    passes: Sequence[tuple[int, bool]],
    admission: Admission,
    inputs: GroupInputs,
    options: Mapping[str, Any],
    progress: bool | None,
) -> tuple[Candidates, ModelSet]:
    """Steer once for each of the `passes`, and return the results as candidates and as models.

    A pass is a grouping, and whether its gap must be closed at any cost. The first gets all the
    strengths if no other is of its kind, and every other pass half of them.
    """
    searches = []
    names = []
    for grouping, has_need in passes:
        rates = goal.rates("train", grouping)
        assert rates, "only groupings that every split can measure are aimed at"
        is_coarse = bool(searches) or sum(need == has_need for _, need in passes) > 1
        count = max(options["strengths"] // 2, 2) if is_coarse else options["strengths"]
        settings = {"goal": rates, "has_need": has_need, "is_coarse": is_coarse}
        searches.append(Improving(candidates=count, seed=options["seed"], **settings))
        hard = " hard" if has_need else ""
        names += [f"steered{hard} at the gap by {goal.groupings['val'][grouping][0]}"] * count
    search = InTurn(candidates=len(names), seed=options["seed"], searches=searches)
    loaded = _blinded(context, plan, inputs) if inputs.places else context.load_knobs(plan)
    candidates, models = steered(context, plan, loaded, search, admission, progress)
    strengths = zip(names, candidates.table["strength"], strict=True)
    differs = [f"{name}, at strength {strength:.3g}" for name, strength in strengths]
    return replace(candidates, table=candidates.table.assign(differs=differs)), models


def _blinded(context: Context, plan: KnobPlan, inputs: GroupInputs) -> LoadedKnobs:
    """Set the knobs up on training rows whose group inputs are shuffled.

    Those inputs then say nothing of a row's group, so nothing is gained by reading them. The
    predictions to stay near are the model's means over such shuffles, which wears their effect down.
    """

    def load() -> LoadedKnobs:
        data = context.data()
        train = data.splits["train"]
        loaded = plan.load(replace(data, splits=data.splits | {"train": inputs.shuffled(train)}))
        shuffles = (inputs.shuffled(train, draw=draw).inputs for draw in range(_SHUFFLES))
        mean = np.mean([*map(context.model.predict, shuffles)], axis=0).astype(np.float32)
        return replace(loaded, guide=replace(loaded.guide, reference=mean))

    return context.verb_memo.get(("blinded", plan, inputs.seed), load)
