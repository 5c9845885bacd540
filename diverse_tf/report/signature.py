"""Identify the model that a page is signed for."""

import hashlib
from typing import NamedTuple

import numpy as np

from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of

_HASHED_BY_WEIGHTS = ("film", "torch")


class SignedModel(NamedTuple):
    """A signed model has a name and a hash that depends on no other model.

    `hashed` says what the hash was taken of.
    """

    name: str
    sha256: str
    hashed: str


def signed_model(run: Run) -> SignedModel:
    """Return the name and hash of the model that the page's signature is for.

    That is the audited model; in a comparison it is the new version, or else the reference.
    """
    provenance = run.provenance
    update = run.summary["update"]
    # The members are variants of the user's own model, whose hash the run has recorded.
    if source_of(run.summary).is_drawn:
        by_weights = provenance["members"]["kind"] in _HASHED_BY_WEIGHTS
        hashed = "its weights" if by_weights else "its predictions on the validation rows"
        name = provenance.get("model_name") or "the model"
        return SignedModel(name, provenance["sha256"]["model"], hashed)
    name = run.summary["reference"] or "the model"
    outputs: np.ndarray | None = run.rashomon_set.reference
    if update:
        name = update["to"]
        outputs = run.other_version if run.other_predictions is None else run.other_predictions
    digest = hashlib.sha256(np.asarray(outputs, np.float32).tobytes())
    return SignedModel(name, digest.hexdigest(), "its predictions on the test rows")
