"""Open the members of a loaded run. Their library is imported only when one has to run."""

import hashlib
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import reading
from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError, FileError
from diverse_tf.models.files import Loading
from diverse_tf.models.fitted.members import MODEL_FILE, ComparedModels
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model import REFERENCE, Model, Stored
from diverse_tf.models.model_set import ModelSet, no_models
from diverse_tf.models.refits import REFITTED, Refits, stored_refits
from diverse_tf.models.registry import adapter_named
from diverse_tf.models.variations import Variations
from diverse_tf.runs.folder import has_variants, model_files
from diverse_tf.runs.run import Run

_CHECKED_ROWS = 2000


def open_models(folder: Path, run: Run, users_model: Any, loading: Loading) -> ModelSet:
    """Return the members of the run in `folder`.

    `users_model` is the audited model itself, if the run had to be saved without it.
    """
    described = run.provenance["members"]
    if has_variants(run.provenance):
        return _versions_of_one_model(folder, run, users_model, loading)
    if described["kind"] == "none":
        no_models()
    load = partial(stored_model, loading=loading, advice="compare the models again")
    models = [
        load(adapter_named(kind), folder / (MODEL_FILE.format(number) + suffix))
        for number, (kind, suffix) in enumerate(described["files"])
    ]
    return ComparedModels.restored(described, models, run.rashomon_set.task)


def copy_models(source: Path, run: Run, folder: Path) -> None:
    """Copy the files of the run's models from the folder `source`, without opening them."""
    for stored in model_files(source, run.provenance):
        with writing(folder / stored.name) as path:
            shutil.copyfile(stored, path)


def _versions_of_one_model(folder: Path, run: Run, users_model: Any, loading: Loading) -> ModelSet:
    """Return the members of a search or a forecast, after checking the model that they vary.

    That model is `users_model`, or else is loaded from the folder. It is refused if it does not
    predict as the audited one did. The members are refits, which have their own files, or a
    search's changes to its parameters.
    """
    provenance = run.provenance
    adapter = adapter_named(provenance["members"]["kind"])
    inputs = run.rows["validation"].inputs
    native_model = users_model
    # A file without code holds only coefficients, which are loaded into the user's model.
    if native_model is None or not adapter.files.stores_code:
        advice = "pass the audited one: dv.load(folder, model=model)"
        path = folder / (REFERENCE + provenance["members"]["suffix"])
        native_model = stored_model(adapter, path, loading, advice)
    stored = Stored(provenance, run.member_arrays, inputs, users_model is not None)
    model = adapter.restored(native_model, stored)
    models: ModelSet
    if provenance["network"].get(REFITTED):
        refits = stored_refits(run.member_arrays, folder)
        models = Refits(model, run.annotations, inputs, loading, refits)
    else:
        variants = model.restored_variants(stored)
        members = run.rashomon_set.candidates.iloc[run.rashomon_set.members]
        compiler = provenance["settings"]["compile"]
        models = Variations.restored(model, variants, run.member_arrays, members, compiler)
    if isinstance(model, FittedModel):
        _check_on_the_test_rows(model, run)
    return models


def _check_on_the_test_rows(model: FittedModel, run: Run) -> None:
    """Refuse a loaded model that does not give the run's own predictions on the test rows.

    Saving and loading may change an estimator for only a few rows, so many are checked. Nothing is
    checked if the run did not store them.
    """
    if (test := run.rows.get("test_rows")) is None:
        return
    rows = evenly_spaced(len(test), _CHECKED_ROWS)
    recorded = run.rashomon_set.reference[rows]
    if not np.allclose(
        model.predict(test.take(rows).inputs), recorded, 1e-3, 1e-3 * np.abs(recorded).max()
    ):
        raise DiverseError(
            "As it was loaded, the model gives other predictions for the run's test rows than it "
            "did. Pass the audited one: dv.load(folder, model=model)."
        )


def stored_model(
    adapter: type[Model], path: Path, loading: Loading, advice: str, sha256: str | None = None
) -> Any:
    """Load a model's file. Refuse one that is missing, or differs from a recorded `sha256`.

    `advice` is the remedy with which the refusal ends.
    """
    if not path.exists():
        raise DiverseError(
            f"There is no {path}. If the folder has moved, load it again; if the model could not "
            f"be saved, {advice}."
        )
    with reading(path):
        is_another = sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != sha256
    if is_another:
        raise FileError(f"{path} is not the file that is on record. Restore it, or {advice}.")
    return adapter.files.load(path, loading)
