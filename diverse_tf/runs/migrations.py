"""Earlier formats, brought up to date as they are read. No file is changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diverse_tf.errors import Caveat
from diverse_tf.runs.run import Run
from diverse_tf.runs.summary import FROM_THE_SOURCE

FORMAT = 2

_FORMER_NAMES = {1: {"members.npz": "film.npz"}}
_UNRECORDED = Caveat(
    "unrecorded",
    "This run was saved before warnings were stored with it, so any that it gave are missing "
    "here. Audit again into a new folder to see them.",
)


def file_name(name: str, version: int) -> str:
    return _FORMER_NAMES.get(version, {}).get(name, name)


def provenance_from(stored: Mapping[str, Any], version: int) -> dict[str, Any]:
    if version == 1:  # every run was a search around a classifier
        return {**stored, "task": "classification", "members": {"kind": "film"}}
    return dict(stored)


def run_from(stored: Run, version: int) -> Run:
    if version > 1:
        return stored
    added = {
        "source": "search",
        "distinct_members": stored.rashomon_set.distinct_members(),
        "pairwise_disagreement": stored.rashomon_set.pairwise_disagreement(),
        "caveats": [_UNRECORDED._asdict()],
    }
    return replace(stored, summary=dict.fromkeys(FROM_THE_SOURCE) | stored.summary | added)
