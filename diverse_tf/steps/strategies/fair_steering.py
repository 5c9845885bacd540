"""Steer a model's knobs at the gap in each grouping, without leaning on a group that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.errors import listing
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.group_inputs import GroupInputs
from diverse_tf.improving.search import Improving, InTurn
from diverse_tf.models.model_set import ModelSet, Union
from diverse_tf.models.rows import Scored
from diverse_tf.search.loaded import KnobPlan, LoadedKnobs
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.steps.context import Context
from diverse_tf.steps.strategies.steering import steered

_SHUFFLES = 8


class Pass(NamedTuple):
    """Names a grouping to steer at, and whether its gap must be closed at any cost."""

    grouping: int
    has_need: bool


def steered_fairly(
    context: Context,
    plan: KnobPlan,
    goal: Goal,
    passes: Sequence[Pass],
    admission: Admission,
    inputs: GroupInputs,
    options: Mapping[str, Any],
    progress: bool | None,
) -> tuple[Candidates, ModelSet]:
    """Steer once for each of the `passes`, and return the results as candidates and as models.

    The first pass gets all the strengths if no other is of its kind, and every other half of them.
    On the real rows, steering lowers the effect of a group input, and then goes on to turn it
    round. So a model with such an input is steered once more, on rows where that gains nothing.
    """

    def steer(
        loaded: LoadedKnobs, sized: Sequence[tuple[Pass, bool]], how: str
    ) -> tuple[Candidates, ModelSet]:
        searches = []
        names = []
        for (grouping, has_need), is_coarse in sized:
            rates = goal.rates("train", grouping)
            assert rates, "only groupings that every split can measure are aimed at"
            count = max(options["strengths"] // 2, 2) if is_coarse else options["strengths"]
            searches.append(
                Improving(
                    candidates=count,
                    seed=options["seed"],
                    goal=rates,
                    has_need=has_need,
                    is_coarse=is_coarse,
                )
            )
            verb = "steered hard" if has_need else "steered"
            names += [f"{verb} at the gap by {goal.groupings['val'][grouping][0]}{how}"] * count
        search = InTurn(candidates=len(names), seed=options["seed"], searches=searches)
        candidates, models = steered(context, plan, loaded, search, admission, progress)
        strengths = zip(names, candidates.table["strength"], strict=True)
        differs = [f"{name}, at strength {strength:.3g}" for name, strength in strengths]
        return replace(candidates, table=candidates.table.assign(differs=differs)), models

    first, *others = passes
    has_its_like = any(other.has_need == first.has_need for other in others)
    sized = [(first, has_its_like), *((other, True) for other in others)]
    candidates, models = steer(context.load_knobs(plan), sized, "")
    if not inputs.places:
        return candidates, models
    how = f" with {listing(list(inputs.places))} shuffled"
    blind, blind_models = steer(_blinded(context, plan, inputs), [(first, True)], how)
    return _one_after_the_other(candidates, blind), Union(models, blind_models)


def _one_after_the_other(first: Candidates, second: Candidates) -> Candidates:
    count = len(first.table)

    def evaluate(split: str, chosen: np.ndarray) -> Iterator[Scored]:
        yield from first.evaluate(split, chosen[chosen < count])
        yield from second.evaluate(split, chosen[chosen >= count] - count)

    table = pd.concat([first.table, second.table], ignore_index=True)
    return Candidates(first.admission, table, evaluate)


def _blinded(context: Context, plan: KnobPlan, inputs: GroupInputs) -> LoadedKnobs:
    """Set the knobs up on training rows whose group inputs are shuffled.

    Those inputs then say nothing of a row's group, so nothing is gained by reading them. The
    predictions to stay near are the model's means over such shuffles, which lack their effect.
    """

    def load() -> LoadedKnobs:
        data = context.data()
        train = data.splits["train"]
        loaded = plan.load(replace(data, splits=data.splits | {"train": inputs.shuffled(train)}))
        shuffles = (inputs.shuffled(train, draw=draw).inputs for draw in range(_SHUFFLES))
        mean = np.mean([*map(context.model.predict, shuffles)], axis=0).astype(np.float32)
        return replace(loaded, guide=replace(loaded.guide, reference=mean))

    return context.verb_memo.get(("blinded", plan, inputs.seed), load)
