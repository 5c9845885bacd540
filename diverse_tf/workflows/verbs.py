"""Each verb here builds a `Study`, which describes the model and the splits, and calls it once."""

from collections.abc import Mapping
from typing import Any, Unpack

import pandas as pd

from diverse_tf.data.options import declared, takes_options
from diverse_tf.workflows.options import (
    AuditCall,
    BoundOptions,
    FlipCall,
    ForecastCall,
    ImproveCall,
    ReviewCall,
    StudyOptions,
    SweepCall,
)
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.flips import Flips
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.study import Study


@takes_options
def review(
    model: Any, train: Any, val: Any = None, test: Any = None, **options: Unpack[ReviewCall]
) -> Audit:
    """Learn which decisions of `model` are arbitrary, for whom, what retraining will change, and
    whether a fairer model is as good.

    A step that cannot run is skipped, and `summary["review"]["skipped"]` says why. `sites` are by
    default those that were trained. With `previous`, it also tells what replacing that model
    changes, and whether ordinary retraining explains it. `Study` describes the model and the
    splits.
    """
    return _call(Study.review, (model, train, val, test), options)


@takes_options
def audit(
    model: Any, train: Any, val: Any = None, test: Any = None, **options: Unpack[AuditCall]
) -> Audit:
    """Find models that fit as well as `model`, and measure how differently they decide.

    It searches on train, admits on val and measures on test. It also takes the settings of a search
    that was added with `diverse_tf.search.register`. `Study` describes the model and the splits.
    """
    return _call(Study.audit, (model, train, val, test), options)


@takes_options
def forecast(
    model: Any, train: Any, val: Any = None, test: Any = None, **options: Unpack[ForecastCall]
) -> Audit:
    """Train `model` again, by `refit` or its own recipe, and forecast what that changes.

    Without `refit`, it is an error if the model does not look like one more of the runs. Every run
    counts, and `epsilon` only marks those that fit as well. Features are ranked only if you ask.
    """
    return _call(Study.forecast, (model, train, val, test), options)


@takes_options
def improve(
    model: Any, train: Any, val: Any = None, test: Any = None, **options: Unpack[ImproveCall]
) -> Improvement:
    """Look for a model that fits as well as `model`, and has less of `goal`.

    It is steered on train, chosen on val and reported on test. `previous` may be a model of any
    library, a column, or a dict of predictions by split.
    """
    return _call(Study.improve, (model, train, val, test), options)


@takes_options
def flip(model: Any, x: Any, train: Any, val: Any = None, **options: Unpack[FlipCall]) -> Flips:
    """For each row of `x`, look for the model that changes its decision at the least rise of the
    validation loss.

    These models aim at the rows of `x`, so they say nothing about other rows. Under `top_k`,
    the rows of `x` compete with each other.
    """
    return _call(Study.flip, (model, train, val, (x, None)), options)


@takes_options
def sweep(
    model: Any, train: Any, val: Any = None, test: Any = None, **options: Unpack[SweepCall]
) -> pd.DataFrame:
    """Run `audit` for every combination of the settings that are given as lists.

    Returns a line per run and ε. A run that fails has its cause in `error`, and is tried again
    by the next call. Runs that have finished in `out` are skipped.
    """
    return _call(Study.sweep, (model, train, val, test), options, shared=BoundOptions)


def _call(
    verb: Any,
    model_and_splits: tuple[Any, ...],
    options: Mapping[str, Any],
    shared: Any = StudyOptions,
) -> Any:
    """Build a `Study` and call its method `verb`, dividing the user's `options` between the two.

    The study gets those that the class `shared` declares. The verb gets all but the `BoundOptions`,
    which are fixed once the model and the data are read.
    """
    study = Study(
        *model_and_splits, **{name: options[name] for name in declared(shared) if name in options}
    )
    verb_options = {name: options[name] for name in options if name not in declared(BoundOptions)}
    return verb(study, **verb_options)
