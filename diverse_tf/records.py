"""What an audit says about itself: its provenance and its summary."""

import hashlib
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from diverse_tf import __version__
from diverse_tf.engine import tensorflow_backend as backend
from diverse_tf.engine.evaluation import Rows
from diverse_tf.engine.importance import Features
from diverse_tf.files.splits import Split
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import describe
from diverse_tf.film.sites import unseen_layers
from diverse_tf.multiplicity.rashomon_set import RashomonSet, Rule
from diverse_tf.report.words import empty_set_advice, headline
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.settings import Settings


def summary_of(
    rashomon_set: RashomonSet,
    network: FilmNetwork,
    rows: Mapping[str, Rows],
    settings: Settings,
    found: Checkpoint,
) -> dict[str, Any]:
    table, labelled = rashomon_set.candidates, rashomon_set.labels is not None
    holding = None
    if len(rashomon_set) and labelled:
        test_losses = table["test_loss"].to_numpy()[rashomon_set.members]
        holding = float(Rule(rows["test"].loss, settings.epsilon).admits(test_losses).mean())
    scored = [name for name in rows if labelled or name != "test"]
    return {
        "message": headline(len(rashomon_set), len(table), settings.epsilon)
        if len(rashomon_set)
        else empty_set_advice(table["val_loss_increase"].min(), asdict(settings)),
        **rashomon_set.metrics(),
        "holding_on_test": holding,
        "method": settings.method,
        "epsilon": settings.epsilon,
        "latent_dim": settings.latent_dim if "z" in found.columns else None,
        "sigma0": found.sigma0 if "z" in found.columns else None,
        "seed": settings.seed,
        "compiler": found.compiler,
        "sites": len(network.sites),
        "unseen_layers": list(unseen_layers(network.graph, network.head.scores)),
        "rows": {name: len(split) for name, split in rows.items()},
        "reference_loss": {name: rows[name].loss for name in scored},
        "reference_accuracy": {name: rows[name].accuracy for name in scored},
        "search_seconds": found.seconds,
    }


def provenance_of(
    network: FilmNetwork, splits: Mapping[str, Split], settings: Settings, features: Features | None
) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("keras", "numpy", "cma")}
    return {
        "settings": {
            **asdict(settings),
            "sites": list(network.channels),
            "output": network.head.output,
            "output_kind": network.head.kind,
        },
        "sha256": {
            "model": network.sha256,
            "features": features and features.sha256(),
            "projections": hashlib.sha256(network.projections.tobytes()).hexdigest(),
            **{name: split.sha256() for name, split in splits.items()},
        },
        "versions": {
            "diverse_tf": __version__,
            "python": platform.python_version(),
            **backend.versions(),
            **libraries,
        },
        "fingerprint": network.fingerprint(splits["val"].inputs),
        "network": describe(network),
    }
