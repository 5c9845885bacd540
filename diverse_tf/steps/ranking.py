"""Rank the features by their importance to the members of a set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from diverse_tf.data.files.storage import (
    read_arrays,
    reading,
    table_arrays,
    table_from,
    write_arrays,
)
from diverse_tf.data.prepared import Data
from diverse_tf.models.model_set import ModelSet
from diverse_tf.ranking.members import Features, ranked
from diverse_tf.ranking.summary import FeatureRanking
from diverse_tf.runs import migrations
from diverse_tf.runs.run import RANKING
from diverse_tf.steps.measured import SetStep
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import FindingStep, NothingToDoError, Work

_FILE = "ranking.npz"
_TABLE = "table."


class RankingStep(FindingStep[FeatureRanking]):
    """Ranks the `features` across the members that the step `source` has found."""

    name = RANKING
    files = (_FILE,)

    def __init__(self, source: SetStep, features: Features) -> None:
        self.source = source
        self.features = features
        self.needs = (source.name,)

    def provenance(self) -> dict[str, Any]:
        features = self.features
        return {"patch_size": features.patch_size, "sha256": {"features": features.sha256()}}

    def run(self, work: Work) -> FeatureRanking:
        models, data = self._models_and_data(work)
        if not models:
            raise NothingToDoError("The search found no equally good model.")
        seed = work.provenance["settings"]["seed"]
        count = len(self.features.columns)
        with progress_bar("Ranking features", count, work.progress, "features") as advance:
            ranking, facts = ranked(
                models.losses_on, len(models), data, self.features, seed, advance
            )
        return replace(ranking, facts=facts)

    def _models_and_data(self, work: Work) -> tuple[ModelSet | None, Data]:
        """Return the models to rank across, and the data on whose val they are run."""
        return work.results[self.source.name].to_rank, self.source.data

    def facts(self, value: FeatureRanking) -> dict[str, Any]:
        return dict(value.facts)

    @classmethod
    def save(cls, value: FeatureRanking, folder: Path) -> None:
        importances = value.importances
        arrays = {
            **table_arrays(value.table, _TABLE),
            "importances": importances.to_numpy(),
            "members": importances.index.to_numpy(),
            "features": importances.columns.to_numpy(str),
            "patch_grid": value.patch_grid,
        }
        write_arrays(folder / _FILE, arrays)

    @classmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> FeatureRanking | None:
        """Read the ranking that `save` wrote, or return None if the `summary` records none."""
        if not summary["ranking"]:
            return None
        stored = read_arrays(folder / _FILE)
        with reading(folder / _FILE):
            members = pd.Index(stored["members"], name="member")
            importances = pd.DataFrame(stored["importances"], members, stored["features"].tolist())
        table = migrations.ranking_table_from(table_from(stored, _TABLE))
        grid = tuple(stored["patch_grid"].tolist()) if "patch_grid" in stored else None
        return FeatureRanking(importances, table, grid)
