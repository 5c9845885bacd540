"""Strip a run or a record down to what a page that is handed on may show."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from diverse_tf.improving.record import Record
from diverse_tf.runs.run import Run

# These quote ids, cells, file names or the names of small groups.
_QUOTING = {
    "small_groups": "Some groups have too few rows for their rates to be judged.",
    "merged_groups": "Some values of a group column were counted as one group.",
    "repeated_ids": "Several test rows have the same id.",
    "unknown_words": "Some values in the data are unknown to the model.",
    "skipped_files": "Some files were not read.",
}
_NAMING_GROUPS = ("small_groups", "merged_groups")


def without_rows(run: Run) -> Run:
    """Return a copy of the run without its rows' features or the caveats' quotes of the data."""
    steps = {
        name: replace(step, summary=_unquoted(step.summary)) for name, step in run.steps.items()
    }
    return replace(run, summary=_unquoted(run.summary), rows=_labels_only(run), steps=steps)


def without_group_names(record: Record) -> Record:
    """Return a copy of the record whose caveats name no small group."""
    summary = _unquoted(record.summary, _NAMING_GROUPS, "record.json")
    return replace(record, summary=summary)


def _unquoted(
    summary: dict[str, Any], codes: Collection[str] = _QUOTING, source: str = "the full report"
) -> dict[str, Any]:
    """Return the summary with a general sentence in place of each caveat that has one of `codes`.

    `source` is where the reader can find the details. Caveats that become identical are kept once.
    """
    general = {code: f"{_QUOTING[code]} Only {source} says which." for code in codes}
    caveats = (
        (caveat["code"], general.get(caveat["code"], caveat["message"]))
        for caveat in summary["caveats"]
    )
    return summary | {
        "caveats": [{"code": code, "message": message} for code, message in dict.fromkeys(caveats)]
    }


def _labels_only(run: Run) -> dict[str, Any]:
    """Keep only the validation rows, without their features, since the gaps need their labels."""
    return {
        name: replace(split, inputs=(), columns=())
        for name, split in run.rows.items()
        if name == "validation"
    }
