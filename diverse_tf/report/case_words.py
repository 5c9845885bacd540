"""Word the table of cases: what its columns mean, and the sentences that a row opens to."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from diverse_tf.report import cases
from diverse_tf.report.case_columns import Column, Rounding, Scores, is_a_pair, score_word
from diverse_tf.report.case_filters import POSSIBLE, list_places
from diverse_tf.report.case_versions import versions_of
from diverse_tf.report.links import to_cases
from diverse_tf.report.words.forecast import forecast_cause
from diverse_tf.report.words.headlines import other_model
from diverse_tf.report.words.rule import reference_name
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of

# Words and columns' names in turn. A row gets a sentence if it has a text in all those columns.
Sentence = list[str]


def row_paragraphs(run: Run) -> list[list[Sentence]]:
    """Return what an opened row says: of the model's decision, and of what other models do."""
    return [_about_the_decision(run), _about_other_models(run)]


def score_phrase(run: Run) -> str:
    """Return what a score is, in words that can follow "the model's"."""
    task = run.rashomon_set.task
    if not task.shape:
        target = run.summary["target"]
        return f"prediction of “{target}”" if target else "prediction"
    if task.is_binary:
        return f"probability of “{class_name(run.summary, 1)}”"
    if len(run.by_label):
        return "probability for the label that is most in doubt"
    versions = versions_of(run)
    if not versions:
        return "probability for the class that it decides"
    return f"probability for the {'new' if versions.is_about_new else 'old'} decision"


def legend(run: Run, columns: Mapping[str, Column], scores: Scores) -> Iterator[tuple[str, str]]:
    """Yield the name and the meaning of each shown column that needs one."""
    word = score_word(run)
    cause = forecast_cause(run)
    others = f"{len(run.rashomon_set):,} {other_model(run)}s"
    if "score" in columns or "new score" in columns:
        yield word.title(), _score_meaning(run, scores)
    meanings = {
        "rank": ("Rank", f"The case's place by {word}. Rank 1 has the highest."),
        "best rank": ("Best and worst rank", "Those that other models give the case."),
        "lowest": (f"Lowest and highest {word}", "Those that other models give the case."),
        "range": ("Range", f"The highest {word} minus the lowest."),
        "against": ("Models that disagree", f"How many of the {others} decide otherwise."),
        "chance": ("Chance of change", f"How likely it is that {cause} changes the decision."),
        "move": ("Expected change", f"How far {cause} moves the {word}, on average."),
    }
    yield from (meanings[key] for key in columns if key in meanings and columns[key].is_shown)
    if "lowest" in columns:
        yield "Other models", _other_models(run)


def about_the_list(run: Run, scores: Scores) -> dict[str, Any] | None:
    """Return the cut-off under top k, with a count and a link for the cases that may cross it."""
    if not run.summary["selection"]:
        return None
    is_selected = run.rashomon_set.reference_decisions == 1
    crossing = {}
    if (places := list_places(run)) is not None:
        for place in ("by luck", "could get in"):
            crossing[place] = int(np.sum(places == place)), to_cases(run, place=place)
    if "flip_probability" in run.measured_rows:
        may_change = run.measured_rows["flip_probability"].to_numpy() >= POSSIBLE
        for name, decision in (("may drop out", 1), ("may get in", 0)):
            count = int(np.sum(may_change & (is_selected == decision)))
            crossing[name] = count, to_cases(run, decision=decision, chance="possible")
    return {
        "name": "The old model's list" if is_a_pair(run) else "The list",
        "length": int(is_selected.sum()),
        "cut_off": scores.shown(scores.reference[is_selected].min()),
        "link": to_cases(run, decision=1, sort="rank"),
        "crossing": crossing,
        "chance": f"{POSSIBLE:.0%}",
    }


def _about_the_decision(run: Run) -> list[Sentence]:
    model = reference_name(run.summary)
    model = f"{model[0].upper()}{model[1:]}"
    phrase = score_phrase(run)
    is_quantity = not run.rashomon_set.task.shape
    subject = phrase if is_quantity else f"score, which is the {phrase},"
    opening, closing = ("", "") if is_quantity else ("“", "”")
    ranked = "Under the old model, the case" if is_a_pair(run) else "The case"
    length = (run.summary["selection"] or {}).get("selected", 0)
    return [
        [f"{model} decides “", "decision", "”."],
        ["The old model decides “", "old decision", "”, and the new one “", "new decision", "”."],
        [f"The {subject} is ", "score", "."],
        [f"The {subject} goes from ", "old score", " to ", "new score", "."],
        [f"{ranked} has rank ", "rank", f", and the list ends at rank {length:,}."],
        [f"The true outcome is {opening}", "outcome", f"{closing}."],
    ]


def _about_other_models(run: Run) -> list[Sentence]:
    word = score_word(run)
    cause = forecast_cause(run)
    others = f"{other_model(run)}s"
    lowest = f"The lowest {word} that another model gives this case is "
    return [
        [f"The chance that {cause} changes the decision is ", "chance", "."],
        [f"Expect {cause} to move the {word} by about ", "move", "."],
        [f"Of the {len(run.rashomon_set):,} {others}, ", "against", " would decide otherwise."],
        [f"{others.capitalize()}: ", "agreement", " with this decision."],
        ["What other models decide instead, and how many do: ", "dissents", "."],
        ["Other models rank it as high as ", "best rank", ", and as low as ", "worst rank", "."],
        [lowest, "lowest", ", and the highest is ", "highest", "."],
    ]


def _other_models(run: Run) -> str:
    """Say which models give a case its range."""
    models = "every equally good model" if len(run.exact_rows) else cases.ranged_models(run)
    if source_of(run.summary).is_searched:
        return f"That means {models}. “Equally good” ones fit the data about as well as yours."
    if not run.retrained:
        models = f"the {len(run.rashomon_set):,} {other_model(run)}s"
    return f"That means {models}."


def _score_meaning(run: Run, scores: Scores) -> str:
    """Say what a score is, and from which score on the decision changes."""
    task = run.rashomon_set.task
    if isinstance(scores.shown, Rounding):
        target = f"“{run.summary['target']}”" if run.summary["target"] else "the outcome"
        meaning = f"What the model expects {target} to be."
        if scores.shown.decimals < 0:
            meaning += " It is rounded, since models differ by far more than that."
        return meaning
    meaning = f"The model's {score_phrase(run)}, from 0 to 1."
    # A model may have a rule of its own, whose threshold is not known.
    if task.is_binary and task.top_share is None and run.rashomon_set.own_decisions is None:
        threshold = 0.5 if task.threshold is None else task.threshold
        meaning += f" Above {threshold:.10g}, it decides “{decision_name(run, 1)}”."
    return meaning
