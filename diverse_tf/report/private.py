"""Strip a run down to what a page without rows may show."""

from dataclasses import replace
from typing import Any

from diverse_tf.runs.run import Run

# These quote ids, cells, file names or the names of small groups.
_QUOTING = ("repeated_ids", "merged_groups", "unknown_words", "skipped_files", "small_groups")
_LEFT_OUT = "The caveat {!r} quotes the data, so only the full report has it."


def without_rows(run: Run) -> Run:
    """Return a copy of the run without its rows' features or the caveats' quotes of the data."""
    steps = {
        name: replace(step, summary=_unquoted(step.summary)) for name, step in run.steps.items()
    }
    return replace(run, summary=_unquoted(run.summary), rows=_labels_only(run), steps=steps)


def _unquoted(summary: dict[str, Any]) -> dict[str, Any]:
    """Return the summary with a notice in place of each caveat that quotes the data.

    Caveats that become identical are kept only once.
    """
    caveats = (
        (
            caveat["code"],
            _LEFT_OUT.format(caveat["code"]) if caveat["code"] in _QUOTING else caveat["message"],
        )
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
