"""Show which features the members rely on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.data.tables import records
from diverse_tf.report.cases import kept_rows
from diverse_tf.report.page_figures import images_of, patch_map
from diverse_tf.report.sections.section import Section
from diverse_tf.runs.run import RANKING, Run

_FEATURES = 25
_AVERAGED_IMAGES = 200
_OF_PATCHES = ("importance", "rank")


class RankingSection(Section):
    """Gives the consensus ranking, or why a review has none."""

    anchor = "features"
    title = "Which inputs matter"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not (run.ranking or RANKING in run.skipped):
            return None
        return {
            "features": records(run.features.head(_FEATURES)),
            "feature_count": len(run.features),
            "patch_map": run.ranking and run.ranking.patch_grid and _patch_map(run),
        }

    def links(self, values: Mapping[str, Any]) -> dict[str, str]:
        return super().links(values) if values["features"] else {}


def _patch_map(run: Run) -> str:
    """Draw the importance of each image patch over the mean stored image, as a data URL."""
    assert run.ranking and run.ranking.patch_grid
    # The ranking is sorted by rank. Put the patches back in the order of the grid.
    table = run.ranking.table.set_index("feature").loc[run.ranking.importances.columns]
    heat, ranks = (
        table[column].to_numpy().reshape(run.ranking.patch_grid) for column in _OF_PATCHES
    )
    kept = kept_rows(run) or kept_rows(run, "examples")
    images = images_of(kept.take(np.arange(len(kept))[:_AVERAGED_IMAGES]).inputs) if kept else None
    return patch_map(heat, ranks, images, run.provenance.get("patch_size"))
