"""`flip`: for chosen rows, the equally good model that decides each of them otherwise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.data.annotations import Texts
from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.prepared import Data
from diverse_tf.data.preprocess import Preprocess
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split
from diverse_tf.models.model import Model
from diverse_tf.models.varied import VariedMembers
from diverse_tf.search.flips import Asked
from diverse_tf.sets.fit_checks import note_misfit
from diverse_tf.workflows.results.flips import Flips, flip_rows
from diverse_tf.workflows.results.score import new_rows
from diverse_tf.workflows.subject import Subject


def flipped(subject: Subject, options: Mapping[str, Any], began: float, x: Any) -> Flips:
    data, model = subject.data(), subject.model
    splits, ids = data.splits, data.annotations.ids
    if x is not None:
        rows, ids = rows_like(model, data, x)
        splits = splits | {"test": rows}
    knobs = subject.knobs(options["sites"], options["seed"])
    note_shared_rows({name: splits[name] for name in ("train", "val")})  # x may be any rows
    note_misfit(model.task, data, "val", model.predict(splits["val"].inputs))
    none_yet = VariedMembers(model, knobs, np.zeros(0), options["compile"])
    asked = Asked(options["epsilon"], options["guards"], options["seed"])
    chosen = list(range(len(splits["test"])))
    return flip_rows(none_yet, splits.__getitem__, chosen, ids, asked, options["progress"])


def rows_like(model: Model, data: Data, x: Any) -> tuple[Split, Texts]:
    """New rows, read as the study's own were, and their ids."""
    notes = data.annotations
    reader = Preprocess(data.preprocess, notes.feeds, notes.unread) if data.preprocess else model
    x, ids = new_rows(reader, notes, x, None, quiet=False)
    x = x if notes.divide_by is None else divided(x, notes.divide_by)
    return Split(model.inputs_of(x, "x"), None), ids
