"""Put together what a reader sees first. The page, the terminal and summary.md all show this."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from diverse_tf.report.case_filters import list_places
from diverse_tf.report.links import Place, to_cases
from diverse_tf.report.words.advice import steps_for
from diverse_tf.report.words.limits import (
    LimitLine,
    how_to_read,
    limit_lines,
    outcome,
    small_groups,
    unchecked,
)
from diverse_tf.report.words.release import decision, reasons
from diverse_tf.report.words.replacement import update_sentences
from diverse_tf.report.words.rule import amount
from diverse_tf.report.words.verdict import NO_VERDICT, finding, has_no_verdict
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import judge_limits

_CHANGING_PLACES: tuple[Place, Place] = ("by luck", "could get in")


class Piece(NamedTuple):
    """A piece of text links to its `target`, if it has one."""

    text: str
    target: str = ""


class Passage(NamedTuple):
    """A passage is a paragraph with a `label`, such as "Why"."""

    label: str
    pieces: Sequence[Piece]

    @property
    def text(self) -> str:
        """The paragraph without its links."""
        return " ".join(piece.text for piece in self.pieces)

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


class FirstScreen(NamedTuple):
    """Holds a first screen. Only a review has more than the `passages`.

    Attributes:
        decision: whether to release, hold or replace the model.
        status: how the limits stand in all, which sets the colour.
        how: the options and files for the next steps, which only the model's builder needs.
        outcome: how many of the `limits` are met.
        notes: how to read those limits.
    """

    passages: Sequence[Passage]
    decision: str = ""
    status: str = UNDECIDED
    outcome: str = ""
    limits: Sequence[LimitLine] = ()
    notes: Sequence[str] = ()
    small_groups: Sequence[str] = ()
    how: str = ""


def first_screen(run: Run, with_rows: bool = True) -> FirstScreen:
    """Return a run's first screen. Without `with_rows`, it names no small group."""
    next_steps = [
        Passage("Also" if place else "Next", [Piece(step.step, step.section), Piece(step.reason)])
        for place, step in enumerate(steps_for(run).first)
    ]
    if (limit_check := judge_limits(run)) is None:
        return FirstScreen([*next_steps, *_about_the_list(run)])
    if has_no_verdict(run):
        return FirstScreen([Passage("Why", [Piece(finding(run))]), *next_steps], NO_VERDICT)
    paragraphs = reasons(run, limit_check, with_rows)
    why = [
        Passage("Also" if place else "Why", [Piece(paragraph)])
        for place, paragraph in enumerate(paragraphs)
    ]
    omitted = unchecked(run, limit_check)
    notes = [Passage("Note", [*map(Piece, omitted)])] if omitted else []
    # What a reason has just said is not said again.
    told = " ".join(paragraphs)
    untold = [Piece(sentence) for sentence in update_sentences(run) if sentence not in told]
    update = [Passage("Update", untold)] if untold else []
    limits = [
        line._replace(notes="") if line.notes in told else line
        for line in limit_lines(run, limit_check, with_rows)
    ]
    status = MET if limit_check.passed else FAILED if limit_check.having(FAILED) else UNDECIDED
    return FirstScreen(
        [*why, *next_steps, *update, *_about_the_list(run), *notes],
        decision(run, limit_check),
        status,
        outcome(limit_check),
        limits,
        how_to_read(run, limit_check),
        small_groups(run, limit_check, with_rows),
        _for_the_builder(run),
    )


def _for_the_builder(run: Run) -> str:
    """Name the options and the files that the first steps take."""
    sentences = [step.how for step in steps_for(run).first if step.how]
    if not run.annotations.groups:
        sentences.append("To compare groups, name their columns with --group (groups=).")
    return f"For the model's builder: {' '.join(dict.fromkeys(sentences))}" if sentences else ""


def _about_the_list(run: Run) -> Iterator[Passage]:
    """Under top k, give the cut-off, and link to those who may drop out and who may get in."""
    is_review = bool(run.summary["review"])
    run = run.by_row
    if (places := list_places(run)) is None:
        return
    rashomon_set = run.rashomon_set
    is_selected = rashomon_set.reference_decisions == 1
    lowest = rashomon_set.reference[is_selected].reshape(is_selected.sum(), -1)[:, -1].min()
    cut_off = (
        f"a chance of {lowest:.1%}"
        if rashomon_set.task.shape
        else f"a prediction of {amount(lowest)}"
    )
    dropping, entering = (to_cases(run, place=place) for place in _CHANGING_PLACES)
    pieces = [Piece(f"A case needs {cut_off} to get on it.")]
    if is_review:  # its limits say how much of the list is luck, and a second figure would confuse
        pieces += [
            Piece("See who could drop out,", dropping),
            Piece("and who could get in.", entering),
        ]
    else:
        by_luck, could_get_in = (int(np.sum(places == place)) for place in _CHANGING_PLACES)
        pieces += [
            Piece(f"{by_luck:,} of the {is_selected.sum():,} are on it by luck,", dropping),
            Piece("since at least one of the other models drops them, and"),
            Piece(f"{could_get_in:,} others could get in.", entering),
        ]
    yield Passage("The list", pieces)
