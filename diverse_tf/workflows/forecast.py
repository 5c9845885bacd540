"""`forecast`: which decisions the next retraining will change."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diverse_tf.errors import DiverseError
from diverse_tf.ranking.members import is_asked
from diverse_tf.retraining.budget import Budget
from diverse_tf.retraining.runs import Retraining
from diverse_tf.search.settings import Settings
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.sources.measure import measure
from diverse_tf.workflows.sources.retraining import Retrained
from diverse_tf.workflows.subject import Subject


def forecasted(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    return measure(retrained(subject, options), options["out"], options["progress"], began)


def retrained(subject: Subject, options: Mapping[str, Any]) -> Retrained:
    check_patience(options)
    data = subject.data(keeps_train=options["patience"] is None)
    retrainer = subject.model.retrainer(data, options)
    budget = Budget.of(options["retrainings"] or retrainer.usual_runs())
    retrainer.check_budget(budget.runs, budget.share)
    runs = Retraining(
        candidates=budget.runs, seed=options["seed"], budget=budget, resample=options["resample"]
    )
    settings = Settings.of({**options, "method": "rays"})
    features = subject.features(options) if is_asked(options) else None
    settings = replace(settings, search=runs, method="retraining")
    return Retrained(data, features, subject.model, retrainer, settings)


def check_patience(options: Mapping[str, Any]) -> None:
    if options["patience"] is not None and options["epochs"] is None:
        raise DiverseError("With patience, pass epochs too: the most that training may take.")
