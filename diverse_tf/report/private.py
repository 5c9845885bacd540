"""A run as far as a page without rows may show it."""

from dataclasses import replace
from typing import Any

from diverse_tf.runs.run import Run

# These quote ids, cells, file names or the names of small groups.
_QUOTING = ("repeated_ids", "merged_groups", "unknown_words", "skipped_files", "small_groups")
_LEFT_OUT = "The caveat {!r} quotes the data, so only the full report has it."


def without_rows(run: Run) -> Run:
    steps = {k: replace(own, summary=_unquoted(own.summary)) for k, own in run.steps.items()}
    return replace(run, summary=_unquoted(run.summary), rows=_labels_only(run), steps=steps)


def _unquoted(summary: dict[str, Any]) -> dict[str, Any]:
    caveats = (
        (c["code"], _LEFT_OUT.format(c["code"]) if c["code"] in _QUOTING else c["message"])
        for c in summary["caveats"]
    )
    return summary | {"caveats": [{"code": k, "message": m} for k, m in dict.fromkeys(caveats)]}


def _labels_only(run: Run) -> dict[str, Any]:
    """The gaps need those of the validation rows."""
    return {
        name: replace(own, inputs=(), columns=())
        for name, own in run.rows.items()
        if name == "validation"
    }
