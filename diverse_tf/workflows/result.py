"""`Audit`: a finished audit, in memory or in a folder. Keras loads only when a member is run."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from diverse_tf.data.atomic import writing
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError, check_integer, check_number
from diverse_tf.ranking.summary import COLUMNS
from diverse_tf.report.progress import progress_bar
from diverse_tf.report.words import describe
from diverse_tf.runs import folder as runs
from diverse_tf.sets import curves
from diverse_tf.sets.groups import Decided, by_group, group_gaps
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.spill import each, stacked

if TYPE_CHECKING:
    import keras

    from diverse_tf.film.network import FilmNetwork
    from diverse_tf.workflows.flip import Flips


@dataclass(frozen=True)
class _StoredModel:
    """Where a loaded run finds its network."""

    path: Path
    original: "keras.Model | None"
    custom_objects: Mapping[str, Any] | None
    safe_mode: bool


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The Rashomon set, its tables and its provenance. `audit` and `load` make one."""

    _run: runs.Run
    _source: "FilmNetwork | _StoredModel"
    _later: dict[str, pd.DataFrame | None] = field(default_factory=dict)  # measured on request

    def __repr__(self) -> str:
        return describe(self.summary, self.groups)

    def _repr_html_(self) -> str:
        from diverse_tf.report.page import notebook_view

        return notebook_view(self.summary, self.groups)

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self._run.summary

    @property
    def provenance(self) -> dict[str, Any]:
        """The settings, library versions, and hashes of the model and the data."""
        return self._run.provenance

    @property
    def rashomon_set(self) -> RashomonSet:
        return self._run.rashomon_set

    @property
    def candidates(self) -> pd.DataFrame:
        """A row per model that was tried."""
        return self.rashomon_set.candidate_table()

    @property
    def samples(self) -> pd.DataFrame:
        """A row per test row."""
        notes = self._run.annotations
        return notes.describing(self.rashomon_set.samples, notes.ids | notes.groups)

    @property
    def groups(self) -> pd.DataFrame:
        """A row per group and intersection. Empty if no groups were named."""
        return self._group_tables[0].copy()

    @property
    def gaps(self) -> pd.DataFrame:
        """How far the groups' rates differ, and the `member` that narrows each gap the most."""
        return self._group_tables[1].copy()

    @property
    def by_epsilon(self) -> pd.DataFrame:
        """The set at smaller ε, from the same candidates."""
        return curves.by_epsilon(self.rashomon_set)

    @property
    def abstention(self) -> pd.DataFrame:
        """Coverage and accuracy, if rows above `max_disagreement` go to a person."""
        return curves.abstention(self.rashomon_set)

    @property
    def features(self) -> pd.DataFrame:
        """A row per feature, in the members' consensus order. Empty if none were ranked."""
        ranking = self._run.ranking
        return ranking.table.copy() if ranking else pd.DataFrame(columns=list(COLUMNS))

    @property
    def importances(self) -> pd.DataFrame:
        """The permutation importances behind `features`, (members, features)."""
        ranking = self._run.ranking
        return ranking.importances.copy() if ranking else pd.DataFrame()

    def export(self, member: int) -> "keras.Model":
        """A member, counted from 0, as a Keras model that loads without this package."""
        member = check_integer("member", member, 0, self._member_count() - 1)
        from diverse_tf.film.export import export

        return export(self._network, self._modulation(member))

    def score(self, x: Any, *, ids: str | None = None) -> pd.DataFrame:
        """`samples` for new rows, given as the audit's were. `ids` names a column of a table."""
        return pd.concat(self._scored([x], ids), ignore_index=True)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file. It has ΔTVD once `sensitivity` has been called."""
        from diverse_tf.report.page import page

        tables = {name: getattr(self, name) for name in runs.TABLES}
        text = page(self._run, tables, self._later.get("sensitivity"))
        with writing(Path(path).expanduser()) as file:
            file.write_text(text, encoding="utf-8")

    def flip(
        self, rows: Iterable[int], *, epsilon: float | None = None, progress: bool | None = None
    ) -> "Flips":
        """`dv.flip` for some test rows, by default at the audit's ε. No metric here changes."""
        train, test, settings = self._run.train_sample, self._run.test, self.provenance["settings"]
        if train is None or test is None:
            raise DiverseError("This run holds no test rows, as they were too large. Use dv.flip.")
        chosen = [*dict.fromkeys(check_integer("row", row, 0, len(test) - 1) for row in rows)]
        if not chosen:
            raise DiverseError("Name a test row or more to flip.")
        epsilon = check_number(
            "epsilon", self.summary["epsilon"] if epsilon is None else epsilon, 0
        )
        from diverse_tf.workflows.flip import find_flips

        self._network.check_unchanged()
        splits = {"train": train, "val": self._run.validation, "test": test.take(chosen)}
        options = settings["seed"], settings["compile"], progress
        return find_flips(self._network, splits, chosen, epsilon, *options)

    def on_validation(self) -> RashomonSet:
        """The same members, measured on the validation rows. Choose settings by these figures."""
        from diverse_tf.engine.plan import engine_for

        network, val, count = self._network, self._run.validation, len(self.rashomon_set)
        network.check_unchanged()
        engine = engine_for(network, [val.inputs], count, self.provenance["settings"]["compile"])
        rows = engine.load(val.inputs, val.labels, "val")
        parts = engine.probabilities(rows, map(self._modulation, range(count)))
        probs = stacked((part for _, part in parts), (count, *rows.reference.shape), None)
        return replace(
            self.rashomon_set, reference=rows.reference, predictions=probs, labels=val.labels
        )

    def sensitivity(
        self, *, members: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """ΔTVD (Eq. 12) for each site, on the validation rows.

        It takes one pass per member and site. `members` limits it to that many, evenly spaced.
        """
        total = self._member_count()
        count = (
            total if members is None else min(total, check_integer("members", members, 1, 10**9))
        )
        from diverse_tf.engine.plan import engine_for
        from diverse_tf.engine.sensitivity import layerwise_sensitivity

        network, val = self._network, self._run.validation
        network.check_unchanged()
        passes = count * (len(network.sites) + 1)
        engine = engine_for(network, [val.inputs], passes, self.provenance["settings"]["compile"])
        rows = engine.load(val.inputs, val.labels, "val")
        chosen = map(self._modulation, np.linspace(0, total - 1, count).round().astype(int))
        with progress_bar("Switching sites off", count, progress, chosen) as modulations:
            table = layerwise_sensitivity(engine, rows, modulations)
        self._later["sensitivity"] = table.copy()
        return table

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the run to a folder. One that holds another run is refused."""
        folder = Path(folder).expanduser()
        with runs.claiming(folder, self.provenance) as finished:
            if (sensitivity := self._later.get("sensitivity")) is not None:
                runs.write_sensitivity(folder, sensitivity)
                self.report(folder / runs.REPORT)
            if finished:
                return
            if not isinstance(self._source, _StoredModel):
                save_reference(self._source, folder)
            elif self._source.path.exists():
                with writing(folder / runs.REFERENCE) as path:
                    shutil.copyfile(self._source.path, path)
            finish(folder, self)

    def _scored(self, parts: Iterable[Any], ids: str | None) -> Iterator[pd.DataFrame]:
        from diverse_tf.workflows.score import scored

        self._member_count()
        self._network.check_unchanged()
        return scored(self._run, self._network, self._with_reference(), parts, ids)

    def _with_reference(self) -> np.ndarray:
        members = map(self._modulation, range(len(self.rashomon_set)))
        return np.array([self._network.identity, *members])

    @cached_property
    def _group_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        run, found = self._run, self.rashomon_set
        notes, classes = run.annotations, found.reference.shape[1]
        if not notes.groups:
            columns = ["grouping", "group"], ["grouping", "measure"]
            return pd.DataFrame(columns=columns[0]), pd.DataFrame(columns=columns[1])
        models, kind = (
            chain([found.reference], each(found.probabilities)),
            np.min_scalar_type(classes),
        )
        decisions = np.array([found.decide(probs).astype(kind) for probs in models])
        test, val = Decided(decisions, found.labels, pd.DataFrame(notes.groups), classes), None
        if run.val_decisions is not None:
            groups = pd.DataFrame(notes.val_groups)
            val = Decided(run.val_decisions, run.validation.labels, groups, classes)
        return by_group(found, test), group_gaps(test, val)

    def _member_count(self) -> int:
        if not len(self.rashomon_set):
            raise DiverseError(self.summary["message"])
        return len(self.rashomon_set)

    def _modulation(self, member: int) -> np.ndarray:
        if self._run.modulations is not None:
            return self._run.modulations[member]
        row = self.rashomon_set.candidates.iloc[self.rashomon_set.members[member]]
        z = row[latent_columns(self._network.latent_dim)].to_numpy(float)
        return self._network.modulations(z[None])[0]

    @cached_property
    def _network(self) -> "FilmNetwork":
        source, run = self._source, self._run
        if not isinstance(source, _StoredModel):
            return source
        from diverse_tf.film.model_files import load_model
        from diverse_tf.film.rebuild import restore

        if source.original is not None:
            model, sha256 = source.original, run.provenance["sha256"]["model"]
        elif source.path.exists():
            options: dict[str, Any] = {
                "safe_mode": source.safe_mode,
                "custom_objects": source.custom_objects,
            }
            model, sha256 = load_model(source.path, **options), None
        else:
            raise DiverseError(
                f"There is no {source.path}. If the folder has moved, load it again; if Keras "
                "could not save the model, pass the audited one: dv.load(folder, model=model)."
            )
        inputs = run.validation.inputs
        network = restore(model, run.provenance["network"], run.projections, inputs, sha256)
        if not runs.same_outputs(run.provenance["fingerprint"], network.fingerprint(inputs)):
            raise DiverseError("This is not the model that was audited: its predictions differ.")
        return network


def load(
    folder: str | os.PathLike[str],
    *,
    custom_objects: Mapping[str, Any] | None = None,
    safe_mode: bool = True,
    model: "keras.Model | None" = None,
) -> Audit:
    """Open a run folder. The options matter only to what runs the model.

    Args:
        custom_objects, safe_mode: as for `keras.saving.load_model`.
        model: the audited model, for a run that had to be saved without it.
    """
    folder = Path(folder).expanduser()
    source = _StoredModel(folder.resolve() / runs.REFERENCE, model, custom_objects, safe_mode)
    return read_audit(folder, source)


def read_audit(folder: Path, source: "FilmNetwork | _StoredModel") -> Audit:
    return Audit(runs.read_run(folder), source, {"sensitivity": runs.read_sensitivity(folder)})


def latent_columns(latent_dim: int) -> list[str]:
    return [f"z_{index}" for index in range(latent_dim)]


def save_reference(network: "FilmNetwork", folder: Path) -> None:
    from diverse_tf.film.export import storable_reference

    if (model := storable_reference(network)) is not None:
        with writing(folder / runs.REFERENCE) as path:
            model.save(path)


def finish(folder: Path, result: Audit) -> None:
    """The files for people, and then those that reloading needs."""
    from diverse_tf.report.figures import save_figure
    from diverse_tf.report.ranking_figures import audit_ranking

    for name in runs.TABLES:
        if len(table := getattr(result, name)):
            write_table(folder / f"{name}.csv", table)
    if result._run.ranking:
        save_figure(audit_ranking(result._run.ranking), folder / runs.RANKING_FIGURE)
    result.report(folder / runs.REPORT)
    runs.write_run(folder, result._run)
