"""The members of a loaded run. This is the one place where such a run reaches Keras."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import reading
from diverse_tf.errors import DiverseError, FileError
from diverse_tf.models.fitted.members import MODEL_FILE, FittedMembers
from diverse_tf.models.members import Members
from diverse_tf.runs.claim import same_outputs
from diverse_tf.runs.folder import REFERENCE, model_files
from diverse_tf.runs.run import Run


@dataclass(frozen=True, eq=False)
class StoredMembers(Members):
    """`load` describes the last three."""

    folder: Path
    run: Run
    model: Any
    custom_objects: Mapping[str, Any] | None
    safe_mode: bool

    def opened(self) -> Members:
        return self._opened

    def save(self, folder: Path) -> None:
        for stored in model_files(self.folder):
            with writing(folder / stored.name) as path:
                shutil.copyfile(stored, path)

    @cached_property
    def _opened(self) -> Members:
        kinds = {"none": Members, "film": self._modulated, "keras": self._compared}
        return kinds[self.run.provenance["members"]["kind"]]()

    def _modulated(self) -> Members:
        from diverse_tf.film.rebuild import restore
        from diverse_tf.models.varied import FilmMembers

        provenance, arrays = self.run.provenance, self.run.member_arrays
        model, sha256 = self.model, provenance["sha256"]["model"]
        if model is None:
            advice = "pass the audited one: dv.load(folder, model=model)"
            model, sha256 = self._load(REFERENCE, advice), None
        inputs = self.run.rows["validation"].inputs
        network = restore(model, provenance["network"], arrays["projections"], inputs, sha256)
        if not same_outputs(provenance["fingerprint"], network.fingerprint(inputs)):
            raise DiverseError("This is not the model that was audited: its predictions differ.")
        compiler = provenance["settings"]["compile"]
        return FilmMembers.of(network, self.run.rashomon_set, arrays.get("modulations"), compiler)

    def _compared(self) -> Members:
        files = map(MODEL_FILE.format, range(len(self.run.rashomon_set)))
        models = [self._load(name, "compare the models again") for name in files]
        return FittedMembers.restored(self.run.provenance["members"], models)

    def _load(self, name: str, advice: str) -> Any:
        return stored_model(self.folder / name, advice, self.custom_objects, self.safe_mode)


def stored_model(
    path: Path,
    advice: str,
    custom_objects: Mapping[str, Any] | None,
    safe_mode: bool,
    sha256: str | None = None,
) -> Any:
    """`sha256` is that of the file, if it is on record."""
    from diverse_tf.models.keras.files.loading import load_model

    if not path.exists():
        raise DiverseError(
            f"There is no {path}. If the folder has moved, load it again; if Keras could not "
            f"save the model, {advice}."
        )
    with reading(path):
        is_another = sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != sha256
    if is_another:
        raise FileError(f"{path} is not the file that is on record. Restore it, or {advice}.")
    return load_model(path, safe_mode=safe_mode, custom_objects=custom_objects)
