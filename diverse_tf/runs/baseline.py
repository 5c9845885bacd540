"""Whether a run was measured as its baseline was. A weaker search, a laxer rule or easier rows
would pass for a better model, so everything counts that is not listed here."""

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
    # What follows from the model's own figures, or stands in `_measured_by` in another form.
    *("reference_loss", "tempered_loss", "relative", "alpha", "retrainings", "steps", "task"),
)
# Runs from before these were recorded cannot be held to them.
_LATER = ("alpha", "score", "weight_values")
_AT_FIRST = {"precision": "float32", "covariance": "full"}  # before they were settings
_DIGESTS = ("test_rows", "weight_values", "sites", "z0")


def comparability(run: Run, baseline: Run, by_group: bool, allowed: Collection[str]) -> Line:
    """`by_group` is whether a limit is on the groups."""
    now, then = (_measured_by(own, by_group) for own in (run, baseline))
    asked = run.provenance.get("asked", {})
    if "sites" in now and "sites" in asked and asked == baseline.provenance.get("asked"):
        then["sites"] = now["sites"]  # the same choice, in a network that may have other layers
    names = [k for k in now | then if k not in _LATER or (k in now and k in then)]
    differing = [k for k in names if now.get(k) != then.get(k) and k not in allowed]
    differing = ["source"] if "source" in differing else differing  # the rest follows
    said = "; ".join(
        f"the {k} are others" if k in _DIGESTS else f"{k} is {now.get(k)!r} and was {then.get(k)!r}"
        for k in differing
    )
    if differing:
        said = f"They differ: {said}. To accept that, pass --allow {','.join(differing)} (allow=)."
    return Line.of("the settings are the baseline's", not differing, said or "They are.")


def setting_names(*runs: Run) -> list[str]:
    return [*dict.fromkeys(name for run in runs for name in _measured_by(run, True))]


def _measured_by(run: Run, by_group: bool) -> dict[str, Any]:
    provenance, summary, notes = run.provenance, run.summary, run.annotations
    found = {k: v for k, v in (_AT_FIRST | provenance["settings"]).items() if k not in _MAY_DIFFER}
    found |= {name: summary[name] for name in ("source", "task", "loss")}
    found["weighted"] = [split for split in summary["weighted"] if split != "train"]
    found |= {"classes": summary["classes"], "test_rows": rows_sha256(run)}
    if "weights" in provenance:
        found["weight_values"] = provenance["weights"]
    if not source_of(summary).is_drawn:
        asked = provenance.get("asked", {})
        found |= {"candidates": summary["candidates"]}
        found |= {name: asked[name] for name in ("alpha", "score") if name in asked}
        # A comparison records its guards around its reference's own figures.
        found["guards"] = [guard["figure"] for guard in summary["guards"]]
        found |= {"guard_limits": asked["guards"]} if isinstance(asked.get("guards"), dict) else {}
        if found["rule"] == "score" and asked.get("alpha") is None:
            found["epsilon"] = asked.get("epsilon")
    elif summary["review"]:  # its retrainings count among its members
        forecast = run.retrained.summary["forecast"] if run.retrained else {}
        found |= {name: forecast.get(name) for name in ("runs", "share")}
    if by_group:
        found |= {"groups": sorted(notes.groups), "bins": notes.bins}
        found["favourable"] = run.positive
    return found


def rows_sha256(run: Run) -> str:
    """By their ids and labels, in any order, since another model may read other columns."""
    labels, rows = run.rashomon_set.labels, run.summary["rows"]["test"]
    ids = sorted(next(iter(run.annotations.ids.values()), ()))
    digest = hashlib.sha256(json.dumps([rows, ids]).encode())
    if labels is not None:
        digest.update(np.sort(labels, axis=0).astype(np.float32).tobytes())
    return digest.hexdigest()
