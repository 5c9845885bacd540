"""`audit`: search around a model on train, admit on validation, measure on test."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.search.settings import Settings
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.sources.measure import measure
from diverse_tf.workflows.sources.search import Searched
from diverse_tf.workflows.subject import Subject


def searched(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    latent_dim = options["latent_dim"] or subject.model.latent_dim
    settings = Settings.of({**options, "latent_dim": latent_dim})
    data, knobs = subject.data(), subject.knobs(options["sites"], options["seed"], latent_dim)
    source = Searched(data, subject.features(options), subject.model, knobs, settings)
    return measure(source, options["out"], options["progress"], began)
