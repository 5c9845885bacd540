"""Adapt the fitted results of statsmodels to the `Model` interface."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import statsmodels
from statsmodels.base.model import Model as UnfittedModel
from statsmodels.genmod.families import links

from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns
from diverse_tf.data.prepared import Data
from diverse_tf.data.schema import Learnt
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, NoKnobsError, caveat, listing
from diverse_tf.models.averaging import Averaging
from diverse_tf.models.estimators.last_step import Encodings
from diverse_tf.models.estimators.objectives import Objective
from diverse_tf.models.files import Loading
from diverse_tf.models.fitted.called import Outputs
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.fitted.outputs import checked_output
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Described, Predict, Stored
from diverse_tf.models.statsmodels import results
from diverse_tf.models.statsmodels.design import MatrixDesign
from diverse_tf.models.statsmodels.files import CoefficientFiles
from diverse_tf.models.statsmodels.formula import FormulaDesign
from diverse_tf.models.statsmodels.knobs import SCALING, CoefficientKnobs, whitening
from diverse_tf.models.statsmodels.retrainer import SpecificationRefitting
from diverse_tf.models.statsmodels.specification import Design, design_of, specification_of
from diverse_tf.tasks import Task


@dataclass(frozen=True, eq=False)
class StatsmodelsModel(FittedModel, Averaging):
    """Wraps the fitted results of a Logit, Probit, OLS, WLS or GLM, with or without a formula.

    Attributes:
        known_designs: the inputs of some splits, each with its design matrix.
    """

    known_designs: Sequence[tuple[Sequence[np.ndarray], np.ndarray]] = ()

    kind = "statsmodels"
    files = CoefficientFiles()

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        if isinstance(candidate, UnfittedModel):  # it has a `predict` too, so it must be refused
            return True
        return type(getattr(candidate, "model", None)) in results.MODELS and hasattr(
            candidate, "params"
        )

    @cached_property
    def design(self) -> Design:
        """What makes the model's design matrix. A model that is not supported is refused here."""
        if isinstance(self.wrapped, UnfittedModel):
            raise DiverseError(
                f"This {type(self.wrapped).__name__} holds no coefficients. Pass the results that "
                "its fit() returns."
            )
        model = self.wrapped.model
        results.check_supported(model)
        design = design_of(model)
        if isinstance(design, FormulaDesign) and not results.is_binomial(model):
            design.check_outcome()
        return design

    # Reading rows, and predicting.

    @property
    def column_names(self) -> list[str]:
        return self.design.columns

    @property
    def reads_all(self) -> bool:
        return True

    @property
    def objective(self) -> Objective:
        return results.objective_of(self.wrapped.model)

    def learnt_categories(self, names: Sequence[str]) -> list[Learnt]:
        return self.design.categories()

    def choose_feeds(self, table: Table, roles: ColumnRoles) -> list[Feed]:
        """Return the columns of `table` that the model reads, as a list of one feed.

        They go by name, or by position if it was fitted to an array. Refuse a formula that names no
        column, and a list of features that is not as long as the model's.
        """
        design = self.design
        if isinstance(design, FormulaDesign):
            if not design.columns:
                raise DiverseError("The model's formula names no column of its table to read.")
        elif not design.columns:
            return _feeds_by_position(design, table, roles)
        feeds = super().choose_feeds(table, roles)
        if len(feeds[0].columns) != len(design.columns):
            raise DiverseError(
                f"The model reads {listing(design.columns)}. List as many features, in that order."
            )
        return feeds

    def as_taken(self, x: Any) -> Any:
        x = super().as_taken(x)
        if isinstance(x, pd.DataFrame) and self.column_names:
            return x.set_axis(self.column_names, axis=1)  # a table may spell them otherwise
        return x

    def call(self, x: Any) -> Any:
        return self._means(self._complete_design(x))

    def output(self, x: Any) -> np.ndarray:
        # The design comes first, so that its errors reach the user in their own words.
        return checked_output(self.name, self._means, self._complete_design(self.as_taken(x)))

    def outputs(self, x: Any, encodings: Encodings, with_decisions: bool) -> Outputs:
        return Outputs(self.output(x))

    def reading_output(self, output: np.ndarray, classes: pd.Index | None, task: Task) -> Self:
        if classes is not None and len(classes) != 2:
            raise DiverseError(
                f"Model {self.name!r} gives one number for a row, so it cannot tell "
                f"{len(classes)} classes apart. Check the target."
            )
        return super().reading_output(output, classes, task)

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        means = checked_output(self.name, self._means, self.design_matrix(inputs))
        return self.as_predictions(means)

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> None:
        return None

    def design_matrix(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the design matrix of a split's inputs."""
        for known_inputs, design in self.known_designs:
            if inputs is known_inputs:
                return design
        return self._complete_design(self.taken(inputs))

    def with_known_designs(self, splits: Iterable[Split]) -> Self:
        """Return a copy that has the design matrices of these splits at hand."""
        known = [(split.inputs, self.design_matrix(split.inputs)) for split in splits]
        return replace(self, known_designs=known)

    def _means(self, design: np.ndarray) -> np.ndarray:
        return self.wrapped.predict(design, transform=False)

    def _complete_design(self, x: Any) -> np.ndarray:
        """Return the design matrix of rows that are `as_taken`. Refuse any that have no score."""
        design = self.design.matrix(x)
        is_incomplete = ~np.isfinite(design).all(axis=1)
        if is_incomplete.any():
            raise DiverseError(_incomplete_rows_message(x, is_incomplete))
        return design

    def _check_training(self, train: Split) -> None:
        self.design.check(self.taken(self.sample))

    def note_caveats(self) -> None:
        if not getattr(self.wrapped, "converged", True):
            caveat(
                "not_converged",
                "The model's fit did not converge, as happens when a rare level has only one "
                "outcome. Some coefficients then depend on where the fit stopped.",
            )

    # Other versions of the model.

    def knobs(self, options: KnobOptions) -> CoefficientKnobs:
        """Return the coefficients as the knobs that a search may vary, scaled on the sample.

        Raise `NoKnobsError` for a constrained fit, and if no coefficient is free to move.
        """
        if options.sites is not None:
            raise DiverseError("sites are places in a network. Leave that option out.")
        if results.is_constrained(self.wrapped):
            raise NoKnobsError.of(self.wrapped.model, "it would not keep to fit_constrained")
        scaling = whitening(self.wrapped, self.task, self.design_matrix(self.sample))
        if not len(scaling):
            raise NoKnobsError.of(self.wrapped.model, "all its coefficients are 0")
        return CoefficientKnobs(self.wrapped, self.task, self.design_matrix, scaling, options)

    def retrainer(self, data: Data, options: Mapping[str, Any]) -> SpecificationRefitting:
        return SpecificationRefitting(self, data, options)

    def check_merging(self) -> None:
        """Refuse unless the mean of several fits' coefficients averages their logits or values."""
        # Under any other link, the mean of some coefficients gives neither kind of average.
        link = results.family_of(self.wrapped.model).link
        if not (self.averages_logits or isinstance(link, links.Identity)):
            raise DiverseError(
                f"Fits with a {type(link).__name__} link have no one model as their average. "
                "Those with a logit or an identity link do."
            )

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> Any:
        """Return results that have the mean coefficients of the fitted results `plains`.

        Refuse fits whose coefficients do not belong to the same terms, knots and link.
        """
        first, *others = (specification_of(plain.model) for plain in plains)
        if any(other != first for other in others):
            raise DiverseError(
                "The runs differ in their terms or knots, so their coefficients cannot be averaged."
            )
        mean = np.mean([results.coefficients_of(plain) for plain in plains], axis=0)
        return results.with_coefficients(plains[0], mean)

    @property
    def averages_logits(self) -> bool:
        link = results.family_of(self.wrapped.model).link
        return type(link) is links.Logit and bool(self.task.shape)

    # Saving and restoring.

    def storable(self) -> Any:
        return self.wrapped

    @property
    def loading(self) -> Loading:
        """The options for loading its twins, whose files hold only coefficients."""
        return Loading(like=self.wrapped)

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        return super().provenance(variants, inputs, predict) | {
            "model_name": type(self.wrapped.model).__name__,
            "versions": {"statsmodels": statsmodels.__version__},
        }

    def restored_variants(self, stored: Stored) -> CoefficientKnobs:
        settings = stored.provenance["settings"]
        options = KnobOptions(None, settings["seed"], settings["latent_dim"])
        scaling = stored.arrays[SCALING]
        return CoefficientKnobs(self.wrapped, self.task, self.design_matrix, scaling, options)


def _feeds_by_position(design: MatrixDesign, table: Table, roles: ColumnRoles) -> list[Feed]:
    """Return the feed of a model that was fitted to an array: the free columns but the constant."""
    if constant := design.constant_name and table.get(design.constant_name):
        features = roles.features and [name for name in roles.features if name != constant]
        roles = replace(roles, features=features, taken=[*roles.taken, constant])
    return choose_columns([Slot("", design.width, is_text=False)], table, roles)


def _incomplete_rows_message(x: Any, is_incomplete: np.ndarray) -> str:
    """Return why the model cannot score some rows of `x`, and what to do about it."""
    rows = f"{is_incomplete.sum():,} of these {len(is_incomplete):,} rows"
    has_gaps = pd.DataFrame(x)[is_incomplete].isna().any()
    if not has_gaps.any():
        return f"The model has no score for {rows}, where a term is not finite. Leave them out."
    gaps = has_gaps.index[has_gaps].tolist()
    remedy = f": table.dropna(subset={gaps})" if isinstance(x, pd.DataFrame) else ""
    return (
        f"The model has no score for {rows}, which lack a value in {listing(gaps)}. statsmodels "
        "drops such rows from a fit without a word, as it does those that lack the outcome. Drop "
        f"them from each table that you pass, too{remedy}."
    )
