"""A `Study` reads a model and its data once for all the verbs."""

import time
from collections.abc import Mapping
from typing import Any, Unpack

import pandas as pd

from diverse_tf.data.options import filled, takes_options
from diverse_tf.data.roles import Roles
from diverse_tf.errors import DiverseError, noted, noting
from diverse_tf.models.registry import adapted
from diverse_tf.steps.context import Context
from diverse_tf.workflows import clock, one_table
from diverse_tf.workflows.flip import flipped
from diverse_tf.workflows.options import (
    AuditOptions,
    DecisionOptions,
    FlipOptions,
    ForecastOptions,
    ImproveOptions,
    OutputOptions,
    ReviewOptions,
    StudyOptions,
    SweepOptions,
)
from diverse_tf.workflows.plans import audit_plan, folder_of
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.flips import Flips
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.runner import run_plan
from diverse_tf.workflows.sweep import swept
from diverse_tf.workflows.validation import FORECASTING, IMPROVING, REVIEW, PlanOf, Verb, run_verb


class Study:
    """A study holds a model and its data, which are read and checked once for all its verbs."""

    @takes_options
    def __init__(
        self,
        model: Any,
        train: Any,
        val: Any = None,
        test: Any = None,
        **options: Unpack[StudyOptions],
    ) -> None:
        """Read and check the model and its data.

        A verb may override `epsilon`, `guards`, `previous`, `seed`, `compile` and `progress`.

        Large arrays are not copied, so leave them as they are while the study is in use.

        Args:
            model: a fitted model of Keras, PyTorch, scikit-learn, LightGBM, XGBoost or CatBoost, or
                a `ModulatedModel`. It is not changed.
            train: the rows that it was trained on: (x, y), (x, y, weights), a data set in batches,
                a DataFrame with `target`, or a folder of images with a folder for each class.
            val: the rows that decide which models are equally good. Without them, `train` is
                cross-validated, except that `audit`, `flip` and `sweep` take 10% of it.
            test: the rows on which the figures are measured. Their labels are optional.
                Without `val` and `test`, the figures come from a cross-validation of `train`.
        """
        began = clock.start()
        splits = {"train": train, "val": val, "test": test}
        model = adapted(model, filled(DecisionOptions, options) | filled(OutputOptions, options))
        all_options = filled(StudyOptions, options)
        with noting():
            self._context = Context.read(model, splits, Roles(**all_options), all_options["seed"])
            self._caveats = noted()
        self._options = options
        self._seconds = time.perf_counter() - began  # added to the first verb's time

    @takes_options
    def review(self, **options: Unpack[ReviewOptions]) -> Audit:
        """Run `dv.review` on this study's model and data."""
        return self._audit(REVIEW, self._filled(ReviewOptions, options))

    @takes_options
    def audit(self, **options: Unpack[AuditOptions]) -> Audit:
        """Run `dv.audit` on this study's model and data."""
        self._refuse_one_table("An audit")
        all_options = self._filled(AuditOptions, options)
        return self._as_an_audit(self._run(audit_plan, self._context, all_options), all_options)

    @takes_options
    def forecast(self, **options: Unpack[ForecastOptions]) -> Audit:
        """Run `dv.forecast` on this study's model and data."""
        return self._audit(FORECASTING, self._filled(ForecastOptions, options))

    @takes_options
    def improve(self, **options: Unpack[ImproveOptions]) -> Improvement:
        """Run `dv.improve` on this study's model and data."""
        all_options = self._filled(ImproveOptions, options)
        return Improvement(run_verb(IMPROVING, self._run, self._context, all_options))

    @takes_options
    def flip(self, x: Any = None, **options: Unpack[FlipOptions]) -> Flips:
        """Run `dv.flip` on the rows of `x`, or without `x` on this study's test rows."""
        self._refuse_one_table("A flip")
        with noting(self._caveats):
            return flipped(self._context.for_a_verb(), self._filled(FlipOptions, options), x)

    @takes_options
    def sweep(self, **options: Unpack[SweepOptions]) -> pd.DataFrame:
        """Run `dv.sweep` on this study's model and data."""
        self._refuse_one_table("A sweep")
        with noting(self._caveats):
            return swept(self._context, self._filled(SweepOptions, options))

    def _refuse_one_table(self, what: str) -> None:
        if self._context.user_data.is_one_table:
            raise DiverseError(
                f"{what} {one_table.NEEDS_HELD_OUT_ROWS} A review or a forecast needs only the one "
                "table."
            )

    def _filled(self, options_class: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return all of a verb's options: those passed, else the study's, else the defaults."""
        return filled(options_class, self._options) | {**options}

    def _audit(self, verb: Verb, options: Mapping[str, Any]) -> Audit:
        return self._as_an_audit(run_verb(verb, self._run, self._context, options), options)

    def _as_an_audit(self, result: Any, options: Mapping[str, Any]) -> Audit:
        return Audit._of(result, self._context.user_data.preprocess, folder_of(options))

    def _run(self, plan_of: PlanOf, context: Context, options: Mapping[str, Any]) -> Any:
        """Plan a verb by `plan_of`, and run it. The first verb's time includes reading the data."""
        began = time.perf_counter() - self._seconds
        self._seconds = 0.0
        with noting(self._caveats):
            plan = plan_of(context.for_a_verb(), options)
            return run_plan(plan, folder_of(options), options["progress"], began)
