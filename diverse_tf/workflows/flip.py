"""`flip` finds, for each chosen row, an equally good model that decides it differently."""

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
from diverse_tf.models.variations import Variations
from diverse_tf.search.flips import FlipRequest
from diverse_tf.sets.fit_checks import note_misfit
from diverse_tf.steps.context import Context
from diverse_tf.workflows.results.flips import Flips, flip_rows
from diverse_tf.workflows.results.score import new_rows


def flipped(context: Context, options: Mapping[str, Any], x: Any) -> Flips:
    """Run `flip` on the rows of `x`, or on the test rows if `x` is None."""
    data = context.data()
    model = context.model
    splits = data.splits
    ids = data.annotations.ids
    if x is not None:
        rows, ids = rows_like(model, data, x)
        splits = splits | {"test": rows}
    knobs = context.knobs(options["sites"], options["seed"])
    note_shared_rows({name: splits[name] for name in ("train", "val")})  # x may be any rows
    note_misfit(model.task, data, "val", model.predict(splits["val"].inputs))
    # `flip_rows` takes the model and its knobs from a set, so it gets an empty one.
    no_members = Variations(model, knobs, np.zeros(0), options["compile"])
    request = FlipRequest(options["epsilon"], options["guards"], options["seed"])
    row_indices = list(range(len(splits["test"])))
    return flip_rows(no_members, splits.__getitem__, row_indices, ids, request, options["progress"])


def rows_like(model: Model, data: Data, x: Any) -> tuple[Split, Texts]:
    """Turn the user's new rows `x` into the model's inputs, and return them with their ids.

    They go through the same preprocess and divisor as the rows in `data`, and have no labels.
    """
    annotations = data.annotations
    reader = (
        Preprocess(data.preprocess, annotations.feeds, annotations.unread)
        if data.preprocess
        else model
    )
    x, ids = new_rows(reader, annotations, x, None, quiet=False)
    x = x if annotations.divide_by is None else divided(x, annotations.divide_by)
    return Split(model.inputs_of(x, "x"), None), ids
