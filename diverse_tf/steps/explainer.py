"""`Explainer` treats a run's models as functions of the user's own columns.

A *case* is a row to explain. *Cells* are rows in the user's terms: an array for each input, or for
each column ahead of a preprocess. A *mixed row* has some of a case's features and the rest from a
typical row; Shapley values are estimated from the predictions on those.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from diverse_tf.data.preprocess import Preprocess
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split, arrays_of, evenly_spaced
from diverse_tf.data.tables import as_table
from diverse_tf.data.unread import dropping
from diverse_tf.errors import DiverseError
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model_set import THE_MODEL, ModelSet, reader_of
from diverse_tf.models.networks import network_traits
from diverse_tf.ranking.features import column_names
from diverse_tf.ranking.members import patches
from diverse_tf.reasons.cells import Cells, Columns, taken, typical_rows
from diverse_tf.reasons.change import ChangeSearch
from diverse_tf.reasons.changeable import Changeable, changeables
from diverse_tf.reasons.effects import Scoring, effects_of
from diverse_tf.reasons.shared import Reasons
from diverse_tf.reasons.turning import Turning
from diverse_tf.runs.folder import has_variants
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.steps.measured import MeasuredSet

MOST_FEATURES = 256
BACKGROUND = 64
# The effort for one case: the number of members to query, and the mixed rows for each case.
ONE_CASE = 32, 2**14
# Likewise for many cases, and then the mixed rows in all that a short file may have.
MANY_CASES = 8, 2**8, 2**17

LEAST_ORDERS = 8  # of the features, over which a Shapley value is averaged
_TABLE_FLOATS = 256  # a wider row, such as an image, gets fewer mixed rows in proportion
_SAMPLE_FLOATS = 2**24
_HELD_OUT = 0.25  # of the retrainings, which the search for a change does not see
_LEAST_RUNS = 4
_CHECKED_ROWS = 32
MIXING_SECONDS = 1e-6  # to mix a row
_ENCODING_SECONDS = 2e-6  # to take it through a pipeline or a preprocess
_UNKNOWN_COST = 10  # a factor for a refit


@dataclass(frozen=True, eq=False)
class Explainer:
    """An explainer finds the reasons for a run's decisions, and the changes that turn them.

    `forecast` is the `result` itself or a step of it, if either is a forecast.
    """

    result: MeasuredSet
    preprocess: Any
    forecast: MeasuredSet | None

    @property
    def run(self) -> Run:
        """The run whose decisions are explained."""
        return self.result.run

    def of_new_rows(self, x: Any, new_rows: Any) -> Cells:
        """Return the cells of `new_rows`. `x` is what the run's reader has made of them."""
        if self._step:
            return arrays_of(dropping(self._step.unread)(self._step.frame(as_table(new_rows, "x"))))
        return self._decoded(self._inputs_of(x))

    def of_stored(self, rows: Split) -> Cells:
        """Return the cells of rows that the run has stored."""
        if self._step:
            return [*map(self._step.decoded, rows.columns)]
        model = self._models.model
        return self._decoded(model.inputs_of(model.x_of([*map(np.asarray, rows.inputs)])))

    @cached_property
    def columns(self) -> Columns:
        """The features that can be reasons: columns, or patches of an image.

        It refuses an image without patches, a single text, and too many features.
        """
        run = self.run
        traits = network_traits(self._models.model)
        arrays = self._known.as_given.inputs
        width = sum(array[:1].size for array in arrays)
        if size := run.provenance.get("patch_size"):
            features = patches(arrays[0].shape[1:], size, traits.channels_first).columns
        elif any(array.ndim > 2 for array in arrays):
            raise DiverseError(
                "Images have reasons only by patch. Run this again with --patch-size (patch_size=)."
            )
        elif width == 1 and arrays[0].dtype.kind in "OSU":
            raise DiverseError("The model reads one text, and there are no reasons by word.")
        else:
            # A ranking's names serve only if it has one feature for each column.
            ranked_names = [*run.importances.columns] if run.importances.shape[1] == width else None
            default_names = column_names(
                {f"x{number or ''}": array for number, array in enumerate(arrays)}
            )
            names = run.annotations.columns or ranked_names or default_names
            features = {str(name): [column] for column, name in enumerate(names)}
        if len(features) > MOST_FEATURES:
            raise DiverseError(f"There are reasons for up to {MOST_FEATURES} columns or patches.")
        return Columns(features)

    @cached_property
    def background(self) -> Cells:
        """The typical rows with which a case is mixed."""
        return taken(self._train, typical_rows(self._train, BACKGROUND))

    def reasons(
        self, cases: Cells, outputs: np.ndarray, signs: np.ndarray, effort: tuple[int, int]
    ) -> tuple[Reasons, int]:
        """Return the reasons for `cases`, and the number of models that were queried.

        Args:
            outputs: for each case, the column of the predictions that is explained.
            signs: for each case, 1 if a higher score supports its decision, and otherwise -1.
            effort: the most members to query, and how many mixed rows to predict for each case.
        """
        wanted_members, wanted_rows = effort
        members = self._queried
        columns = self.columns
        rashomon_set = self.run.rashomon_set
        max_members = min(wanted_members, members.most_queried or wanted_members)
        chosen = [THE_MODEL, *evenly_spaced(len(members), max_members).tolist()]
        row_floats = sum(x[:1].size for x in cases)
        # Wide rows get fewer mixed rows, but never too few to go through the features in
        # `LEAST_ORDERS` orders.
        rows = wanted_rows * _TABLE_FLOATS // max(row_floats, _TABLE_FLOATS)
        rows = max(rows, LEAST_ORDERS * (len(columns) + 1))
        scoring = Scoring(
            partial(self._predict, members, chosen),
            partial(self._predict, members, [THE_MODEL]),
            is_probability=bool(rashomon_set.task.shape),
        )
        seed = self.run.summary["seed"]
        effects = effects_of(scoring, columns, cases, self.background, outputs, rows, seed)
        # A score's typical size, against which an effect may be too small to be a reason.
        scale = 1.0 if rashomon_set.task.shape else float(np.abs(rashomon_set.reference).mean())
        return Reasons.of(effects, signs, scale), len(chosen)

    def own_predictions(self, cells: Cells) -> np.ndarray:
        """Return the predictions of the user's model on `cells`."""
        return self._predict(self._models, [THE_MODEL], cells)[0]

    @property
    def row_seconds(self) -> float:
        """The seconds that one mixed row takes, estimated by arithmetic and not by a clock."""
        knobs = self._models.knobs
        is_encoded = isinstance(self._models.model, FittedModel)
        overhead = MIXING_SECONDS
        if is_encoded or self._step:
            overhead += _ENCODING_SECONDS
        if knobs:
            cost = knobs.cost(self._known.inputs)
            return overhead + cost.seconds + cost.front_seconds
        return _UNKNOWN_COST * overhead

    def changeables(
        self, requested: str | Iterable[str] | Mapping[str, Any]
    ) -> dict[str, Changeable]:
        """Return how each `requested` column may change. Refuse a run without retrainings."""
        self._runs  # noqa: B018 (it refuses a run without retrainings)
        annotations = self.run.annotations
        return changeables(
            requested, self.columns, self._train, [*annotations.ids, *annotations.groups]
        )

    def change(
        self, case: Cells, decision: int, free: Mapping[str, Changeable], holding: bool = True
    ) -> dict[str, Any] | None:
        """Return the nearest change to `case` that turns its `decision`, or None if none is found.

        `free` says how each column may change. With `holding`, the change must turn the model's
        retrainings too, and not only the model. Some retrainings are kept from the search, and the
        result's "holds" is the share of those that the change turns.
        """
        members, turning = self._runs
        count = len(members)
        used, unseen = np.split(np.arange(count), [-round(_HELD_OUT * count)])
        target_class = turning.rival(self._predict(members, [THE_MODEL], case)[0, 0], decision)

        # A margin is positive where one of the `chosen` models gives the target class.
        def margins(chosen: Any, cells: Cells) -> np.ndarray:
            return turning.margins(self._predict(members, chosen, cells), chosen, target_class)

        moves = {
            name: changeable.moves(self.columns.values(case, name)[0])
            for name, changeable in free.items()
        }
        search = ChangeSearch(self.columns, case, moves)
        run_margins = partial(margins, used)
        nearest = search.nearest(
            partial(margins, [THE_MODEL]),
            run_margins if holding else None,
            self.run.summary["seed"],
        )
        if nearest is None:
            return None
        holds = float(np.mean(margins(unseen, search.cells(nearest[None])) > 0))
        facts = {"holds": holds, "tested_on": len(unseen), "to_class": target_class}
        return {
            "values": search.values(nearest),
            **facts,
            "distance": float(search.distances(nearest[None])[0]),
        }

    @cached_property
    def _models(self) -> ModelSet:
        if not has_variants(self.run.provenance):
            raise DiverseError(
                "Reasons need the training rows, so a review or an audit of one model."
            )
        return self.result.models().for_many_calls()

    @property
    def _queried(self) -> ModelSet:
        """The search's members, unless the retrainings are all that there are."""
        return self._models if len(self._models) or not self.forecast else self._runs[0]

    @cached_property
    def _runs(self) -> tuple[ModelSet, Turning]:
        """The retrainings that a change has to survive, and how to measure their margins.

        They are the forecast's, or else the set's own members if those are refits. It refuses a run
        that has too few.
        """
        refitted = self.forecast
        if refitted is None and self.run.summary["source"] == "refits":
            refitted = self.result
        if refitted is None or len(refitted.models()) < _LEAST_RUNS:
            raise DiverseError(
                f"A change that holds needs {_LEAST_RUNS} retrainings or more, which this run "
                f"lacks. {self._how_to_get_runs()}"
            )
        models = self._models if refitted is self.result else refitted.models().for_many_calls()
        return models, Turning.of(refitted.run.rashomon_set)

    def _how_to_get_runs(self) -> str:
        """Return the advice for a run that has too few retrainings."""
        if FORECAST in self.run.skipped:
            return f"Its forecast was skipped. {self.run.skipped[FORECAST]}"
        if self.forecast:
            return f"Run it again with --retrainings {_LEAST_RUNS} (retrainings={_LEAST_RUNS})."
        return "Use the run of diverse review or diverse forecast."

    @property
    def _known(self) -> Split:
        """The training sample, or the validation rows: a forecast keeps no training rows."""
        return self.run.rows.get("train_sample", self.run.rows["validation"])

    @cached_property
    def _train(self) -> Cells:
        """The cells of a sample of the stored rows, which show what values are typical.

        It refuses a preprocess that no longer leads from those cells to the same predictions.
        """
        max_rows = _SAMPLE_FLOATS // sum(array[:1].size for array in self._known.as_given.inputs)
        rows = self._known.take(evenly_spaced(len(self._known), max_rows + 1))
        cells = self.of_stored(rows)
        if self._step:
            few = slice(_CHECKED_ROWS)
            reference = [THE_MODEL]
            expected = self._models.predict(taken(rows.inputs, few), reference)
            if not np.allclose(
                self._predict(self._models, reference, taken(cells, few)), expected, 1e-3, 1e-4
            ):
                raise DiverseError(
                    "The preprocess makes other inputs of the run's rows than it did."
                )
        return cells

    @cached_property
    def _step(self) -> Preprocess | None:
        """The user's preprocess, which turns their columns into the model's inputs, or None."""
        reader = reader_of(self._models, self.run.annotations, self.preprocess)
        return reader if isinstance(reader, Preprocess) else None

    def _predict(self, members: ModelSet, chosen: Sequence[int], cells: Cells) -> np.ndarray:
        """Return the predictions of the `chosen` members on `cells`, after any preprocess."""
        inputs = (
            self._inputs_of(self._step.apply(self._step.frame_of(cells))) if self._step else cells
        )
        return members.predict(inputs, chosen)

    def _inputs_of(self, x: Any) -> Sequence[np.ndarray]:
        inputs = self._models.model.inputs_of(x, "The case")
        divisor = self.run.annotations.divide_by
        return [np.asarray(divided(array, divisor) if divisor else array) for array in inputs]

    def _decoded(self, arrays: Sequence[np.ndarray]) -> Cells:
        """Return the arrays as cells, with any text, even bytes, as Python strings."""

        def text(array: np.ndarray) -> np.ndarray:
            cells = array.ravel().tolist()
            decoded = [cell.decode() if isinstance(cell, bytes) else cell for cell in cells]
            return np.array(decoded, object).reshape(array.shape)

        return [text(array) if array.dtype.kind in "OSU" else np.asarray(array) for array in arrays]
