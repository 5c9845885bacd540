"""Word the table of cases: what its columns mean, and the sentences that a row opens to."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diverse_tf.report import cases
from diverse_tf.report.case_columns import Column, Rounding, Scores, score_word
from diverse_tf.report.case_filters import list_places
from diverse_tf.report.explanation import score_name
from diverse_tf.report.links import to_cases
from diverse_tf.report.words.forecast import forecast_cause
from diverse_tf.report.words.headlines import other_model
from diverse_tf.report.words.rule import reference_name
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run


def row_sentences(run: Run) -> list[list[str]]:
    """Return the sentences of an opened row, as words and columns' names in turn.

    A row gets those for which it has a text in every column.
    """
    model = reference_name(run.summary)
    model = f"{model[0].upper()}{model[1:]}"
    word = score_word(run)
    cause = forecast_cause(run)
    others = f"Among {cases.ranged_models(run)}"
    same_others = "Among those" if run.summary["selection"] else others
    outcome = ("“", "outcome", "”.") if run.rashomon_set.task.shape else ("", "outcome", ".")
    length = (run.summary["selection"] or {}).get("selected", 0)
    return [
        [f"{model} decides “", "decision", "”."],
        ["The old model decides “", "old decision", "”, and the new one “", "new decision", "”."],
        [f"The {word} is ", "score", "."],
        [f"The {word} goes from ", "old score", " to ", "new score", "."],
        ["It has rank ", "rank", f", and the list ends at rank {length:,}."],
        [f"The true outcome is {outcome[0]}", *outcome[1:]],
        [f"The chance that {cause} changes the decision is ", "chance", "."],
        [f"Expect {cause} to move the {word} by about ", "move", "."],
        [f"{others}, its best rank is ", "best rank", " and its worst is ", "worst rank", "."],
        [f"{same_others}, the lowest {word} is ", "lowest", " and the highest is ", "highest", "."],
        [
            f"{other_model(run).capitalize()}s that decide otherwise: ",
            "against",
            f" of {len(run.rashomon_set):,}.",
        ],
        ["What those decide, and how many: ", "dissents", "."],
    ]


def legend(run: Run, columns: Mapping[str, Column], scores: Scores) -> Iterator[tuple[str, str]]:
    """Yield the name and the meaning of each shown column that needs one."""
    word = score_word(run)
    cause = forecast_cause(run)
    models = cases.ranged_models(run)
    if meaning := _score_meaning(run, scores):
        yield word.title(), meaning
    meanings = {
        "rank": ("Rank", f"The place by {word}. Rank 1 is the highest."),
        "best rank": ("Best and worst rank", f"The case's ranks among {models}."),
        "lowest": ("Lowest and highest", f"The case's {word}s among {models}."),
        "range": ("Range", f"The highest {word} minus the lowest."),
        "against": (
            "Models against",
            f"How many {other_model(run)}s decide otherwise, out of {len(run.rashomon_set):,}.",
        ),
        "chance": ("Chance of change", f"How likely {cause} is to change the decision."),
        "move": ("Expected change", f"How far {cause} moves the {word}, on average."),
    }
    yield from (meanings[key] for key in columns if key in meanings and columns[key].is_shown)


def about_the_list(run: Run, scores: Scores) -> dict[str, Any] | None:
    """Return the cut-off under top k, with a count and a link for the places that may change."""
    if not run.summary["selection"]:
        return None
    is_selected = run.rashomon_set.reference_decisions == 1
    places = list_places(run)
    changing = {}
    if places is not None:
        changing = {
            place: (int(np.sum(places == place)), to_cases(run, place=place))
            for place in ("by luck", "could get in")
        }
    return {
        "length": int(is_selected.sum()),
        "cut_off": scores.shown(scores.own[is_selected].min()),
        "link": to_cases(run, decision=1, sort="rank"),
        "changing": changing,
        "models": cases.ranged_models(run),
    }


def _score_meaning(run: Run, scores: Scores) -> str | None:
    """Say what a score is, and from which score on the decision changes."""
    task = run.rashomon_set.task
    if isinstance(scores.shown, Rounding):
        target = run.summary["target"]
        sentences = [f"What the model expects “{target}” to be."] if target else []
        if scores.shown.decimals < 0:
            sentences.append("Large figures are rounded, since the models differ by far more.")
        return " ".join(sentences)
    if not task.is_binary:
        subject = "label that it is least sure of" if len(run.by_label) else "decision"
        return f"The model's probability, from 0 to 1, for the {subject}."
    meaning = f"The model's {score_name(run, 1)}, from 0 to 1."
    # A model may have a rule of its own, whose threshold is not known.
    if task.top_share is None and run.rashomon_set.own_decisions is None:
        threshold = 0.5 if task.threshold is None else task.threshold
        meaning += f" Above {threshold:.10g}, it decides “{decision_name(run, 1)}”."
    return meaning
