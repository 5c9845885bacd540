"""Open the members of a loaded run. Their library is imported only when one has to run."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import reading
from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError, FileError
from diverse_tf.models.fitted.members import MODEL_FILE, FittedMembers
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.members import Members
from diverse_tf.models.model import REFERENCE, Loading, Model, Stored
from diverse_tf.models.refits import REFITTED, Refits
from diverse_tf.models.registry import adapter_named
from diverse_tf.models.variants import Variants
from diverse_tf.models.varied import VariedMembers
from diverse_tf.runs.claim import same_outputs
from diverse_tf.runs.folder import has_variants, model_files
from diverse_tf.runs.run import Run
from diverse_tf.sets.rashomon_set import RashomonSet

_CHECKED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class StoredMembers(Members):
    """These members are read from a run's folder when they are first needed.

    `model` is the user's own, if the run had to be saved without it.
    """

    folder: Path
    run: Run
    model: Any = None
    loading: Loading = field(default_factory=Loading)

    def opened(self) -> Members:
        return self._opened

    def save(self, folder: Path) -> None:
        for stored in model_files(self.folder, self.run.provenance):
            with writing(folder / stored.name) as path:
                shutil.copyfile(stored, path)

    @cached_property
    def _opened(self) -> Members:
        described = self.run.provenance["members"]
        if has_variants(self.run.provenance):
            return self._varied(adapter_named(described["kind"]))
        if described["kind"] == "none":
            return Members()
        load = partial(stored_model, loading=self.loading, advice="compare the models again")
        models = [
            load(adapter_named(kind), self.folder / (MODEL_FILE.format(number) + suffix))
            for number, (kind, suffix) in enumerate(described["files"])
        ]
        return FittedMembers.restored(described, models)

    def _varied(self, adapter: type[Model]) -> Members:
        run = self.run
        provenance = run.provenance
        inputs = run.rows["validation"].inputs
        native_model = self.model
        arrays = run.member_arrays
        if native_model is None or not adapter.stores_code:
            advice = "pass the audited one: dv.load(folder, model=model)"
            path = self.folder / (REFERENCE + provenance["members"]["suffix"])
            native_model = stored_model(adapter, path, self.loading, advice)
        stored = Stored(provenance, arrays, inputs, self.model is not None)
        model = adapter.restored(native_model, stored)
        if provenance["network"].get(REFITTED):
            variants: Any = Refits(model, run.annotations, inputs)
            variants.loading = self.loading
            variants.restore(self.folder, arrays)
        else:
            variants = model.restored_variants(stored)
        if not same_outputs(provenance["fingerprint"], model.fingerprint(inputs)):
            raise DiverseError("This is not the model that was audited: its predictions differ.")
        if isinstance(model, FittedModel):
            _check_on_the_test_rows(model, run)
        compiler = provenance["settings"]["compile"]
        return varied_members(model, variants, run.rashomon_set, arrays, compiler)


def _check_on_the_test_rows(model: FittedModel, run: Run) -> None:
    """Refuse an estimator that its file has changed, as it may be for only a few of the rows."""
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


def varied_members(
    model: Model,
    variants: Variants,
    rashomon_set: RashomonSet,
    arrays: Mapping[str, Any],
    compiler: str,
) -> VariedMembers:
    """Return a set's members as variants of `model`.

    Without "modulations" among the run's `arrays`, each z comes from its candidate table.
    """
    if "modulations" in arrays:
        return VariedMembers(model, variants, arrays["modulations"], compiler)
    z = rashomon_set.candidates.filter(regex=r"^z_\d+$").to_numpy(float)[rashomon_set.members]
    return VariedMembers(model, variants, z, compiler, are_latent=True)


def stored_model(
    adapter: type[Model], path: Path, loading: Loading, advice: str, sha256: str | None = None
) -> Any:
    """Load a model's file. Refuse one that is missing, or differs from a recorded `sha256`."""
    if not path.exists():
        raise DiverseError(
            f"There is no {path}. If the folder has moved, load it again; if the model could not "
            f"be saved, {advice}."
        )
    with reading(path):
        is_another = sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != sha256
    if is_another:
        raise FileError(f"{path} is not the file that is on record. Restore it, or {advice}.")
    return adapter.load(path, loading)
