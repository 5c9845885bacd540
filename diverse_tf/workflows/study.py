"""A `Study` reads a model and its data once for all the verbs."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

import pandas as pd

from diverse_tf.data.options import filled, takes_options
from diverse_tf.errors import noting
from diverse_tf.workflows import clock
from diverse_tf.workflows.audit import searched
from diverse_tf.workflows.flip import flipped
from diverse_tf.workflows.forecast import forecasted
from diverse_tf.workflows.improve import improved
from diverse_tf.workflows.options import (
    AuditOptions,
    FlipOptions,
    ForecastOptions,
    ImproveOptions,
    ReviewOptions,
    StudyOptions,
    SweepOptions,
)
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.flips import Flips
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.review import reviewed
from diverse_tf.workflows.subject import Subject
from diverse_tf.workflows.sweep import swept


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
            val: the rows that decide which models are equally good. Default: 10% of `train`.
            test: the rows on which the figures are measured. Their labels are optional.
        """
        began = clock.start()
        splits = {"train": train, "val": val, "test": test}
        self._subject = Subject(model, splits, filled(StudyOptions, options))
        self._options = options
        self._seconds = time.perf_counter() - began  # added to the first verb's time

    @takes_options
    def review(self, **options: Unpack[ReviewOptions]) -> Audit:
        """Run `dv.review` on this study's model and data."""
        return self._run(reviewed, ReviewOptions, options)

    @takes_options
    def audit(self, **options: Unpack[AuditOptions]) -> Audit:
        """Run `dv.audit` on this study's model and data."""
        return self._run(searched, AuditOptions, options)

    @takes_options
    def forecast(self, **options: Unpack[ForecastOptions]) -> Audit:
        """Run `dv.forecast` on this study's model and data."""
        return self._run(forecasted, ForecastOptions, options)

    @takes_options
    def improve(self, **options: Unpack[ImproveOptions]) -> Improvement:
        """Run `dv.improve` on this study's model and data."""
        return self._run(improved, ImproveOptions, options)

    @takes_options
    def flip(self, x: Any = None, **options: Unpack[FlipOptions]) -> Flips:
        """Run `dv.flip` on the rows of `x`, or without `x` on this study's test rows."""
        return self._run(partial(flipped, x=x), FlipOptions, options)

    @takes_options
    def sweep(self, **options: Unpack[SweepOptions]) -> pd.DataFrame:
        """Run `dv.sweep` on this study's model and data."""
        return self._run(swept, SweepOptions, options)

    def _run(self, verb: Callable[..., Any], options_class: Any, options: Mapping[str, Any]) -> Any:
        began = time.perf_counter() - self._seconds
        self._seconds = 0.0
        with noting(self._subject.caveats):
            return verb(self._subject, filled(options_class, self._options) | {**options}, began)
