"""Check that a run was measured in the same way as its baseline.

A weaker search, a laxer rule or easier rows would pass for a better model, so every setting must
match unless it is listed here.
"""

import hashlib
import json
from collections.abc import Collection
from typing import Any

import numpy as np

from diverse_tf.runs.limits import Line
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of

_MAY_DIFFER = (
    *("seed", "compile", "max", "min"),
    # What the model is, and how it is trained.
    *("output_kind", "reference", "epochs", "batch_size", "patience", "learning_rate"),
    *("optimizer", "trained_loss", "stopped_after", "keeps_last", "rates", "validation_split"),
    *("start_from", "refit"),
    # What follows from the model's own figures, or stands in `_compared_settings` in another form.
    *("reference_loss", "tempered_loss", "relative", "alpha", "retrainings", "steps", "task"),
)
# Runs from before these were recorded cannot be held to them.
_RECORDED_LATER = ("alpha", "score", "weight_values")
_FORMER_CONSTANTS = {"precision": "float32", "covariance": "full"}  # before they were settings
_DIGESTS = ("test_rows", "weight_values", "sites", "z0")


def comparability(run: Run, baseline: Run, by_group: bool, allowed: Collection[str]) -> Line:
    """Return the check that the two runs' settings match, apart from the `allowed` ones.

    `by_group` is whether a limit is on the groups, so that their settings must match too.
    """
    current, previous = (_compared_settings(compared, by_group) for compared in (run, baseline))
    # "asked" has the options as the user gave them, and "sites" the places varied in a network.
    requested = run.provenance.get("asked", {})
    if (
        "sites" in current
        and "sites" in requested
        and requested == baseline.provenance.get("asked")
    ):
        # The choice is the same, though the network may have other layers.
        previous["sites"] = current["sites"]
    names = [
        name
        for name in current | previous
        if name not in _RECORDED_LATER or (name in current and name in previous)
    ]
    differing = [
        name for name in names if current.get(name) != previous.get(name) and name not in allowed
    ]
    if "source" in differing:
        differing = ["source"]  # the other differences follow from it
    message = "; ".join(
        f"the {name} are others"
        if name in _DIGESTS
        else f"{name} is {current.get(name)!r} and was {previous.get(name)!r}"
        for name in differing
    )
    if differing:
        message = (
            f"They differ: {message}. To accept that, pass --allow {','.join(differing)} (allow=)."
        )
    return Line.of("the settings are the baseline's", not differing, message or "They are.")


def setting_names(*runs: Run) -> list[str]:
    """Return the names of the settings that `comparability` may compare for these runs."""
    return [*dict.fromkeys(name for run in runs for name in _compared_settings(run, True))]


def _compared_settings(run: Run, by_group: bool) -> dict[str, Any]:
    """Return, by name, the settings and facts that must match those of a baseline.

    They are what determines how the run was measured. The settings of the groups are among them
    only if `by_group`.
    """
    provenance = run.provenance
    summary = run.summary
    annotations = run.annotations
    settings = {
        name: setting
        for name, setting in (_FORMER_CONSTANTS | provenance["settings"]).items()
        if name not in _MAY_DIFFER
    }
    settings |= {name: summary[name] for name in ("source", "task", "loss")}
    settings["weighted"] = [split for split in summary["weighted"] if split != "train"]
    settings |= {"classes": summary["classes"], "test_rows": rows_sha256(run)}
    if "weights" in provenance:
        settings["weight_values"] = provenance["weights"]
    # The members of a comparison are the user's own, so their number and what admits them count.
    if not source_of(summary).is_drawn:
        requested = provenance.get("asked", {})
        settings |= {"candidates": summary["candidates"]}
        settings |= {name: requested[name] for name in ("alpha", "score") if name in requested}
        # A comparison records its guards around its reference's own figures.
        settings["guards"] = [guard["figure"] for guard in summary["guards"]]
        if isinstance(requested.get("guards"), dict):
            settings["guard_limits"] = requested["guards"]
        if settings["rule"] == "score" and requested.get("alpha") is None:
            settings["epsilon"] = requested.get("epsilon")
    elif summary["review"]:  # its retrainings count among its members
        forecast = run.retrained.summary["forecast"] if run.retrained else {}
        settings |= {name: forecast.get(name) for name in ("runs", "share", "resample")}
    if by_group:
        settings |= {"groups": sorted(annotations.groups), "bins": annotations.bins}
        settings["favourable"] = run.positive
    return settings


def rows_sha256(run: Run) -> str:
    """Return a hash of the test rows' number, ids and labels, whatever their order.

    The features are left out, since another model may read other columns.
    """
    labels = run.rashomon_set.labels
    row_count = run.summary["rows"]["test"]
    ids = sorted(next(iter(run.annotations.ids.values()), ()))
    digest = hashlib.sha256(json.dumps([row_count, ids]).encode())
    if labels is not None:
        digest.update(np.sort(labels, axis=0).astype(np.float32).tobytes())
    return digest.hexdigest()
