"""What an audit says about itself: its provenance and its summary."""

import hashlib
import platform
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from diverse_tf import __version__
from diverse_tf.data.annotations import Annotations
from diverse_tf.data.splits import Split
from diverse_tf.engine.backend import backend
from diverse_tf.engine.evaluation import Rows
from diverse_tf.engine.importance import Features
from diverse_tf.errors import listing, warn
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import describe
from diverse_tf.film.sites import unseen_layers
from diverse_tf.report.words import empty_set_advice, headline
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.settings import Settings
from diverse_tf.sets.curves import by_epsilon
from diverse_tf.sets.groups import SMALL
from diverse_tf.sets.rashomon_set import RashomonSet, Rule


def summary_of(
    rashomon_set: RashomonSet,
    network: FilmNetwork,
    rows: Mapping[str, Rows],
    settings: Settings,
    found: Checkpoint,
    notes: Annotations,
) -> dict[str, Any]:
    table, labelled = rashomon_set.candidates, rashomon_set.labels is not None
    holding = None
    if len(rashomon_set) and labelled:
        test_losses = table["test_loss"].to_numpy()[rashomon_set.members]
        holding = float(Rule(rows["test"].loss, settings.epsilon).admits(test_losses).mean())
    accuracies = table["val_accuracy"].iloc[rashomon_set.members].tolist()
    majority = (rashomon_set.samples["majority_class"] == rashomon_set.labels).mean()
    smaller = by_epsilon(rashomon_set).iloc[[2, 4]].dropna()
    scored = [name for name in rows if labelled or name != "test"]
    return {
        "message": headline(len(rashomon_set), len(table), settings.epsilon)
        if len(rashomon_set)
        else empty_set_advice(table["val_loss_increase"].min(), asdict(settings)),
        **rashomon_set.metrics(),
        "holding_on_test": holding,
        "val_accuracy_range": [min(accuracies), max(accuracies)] if accuracies else None,
        "majority_accuracy": float(majority) if holding is not None else None,
        "at_smaller_epsilon": smaller[["epsilon", "members", "ambiguity"]].to_dict("records"),
        "threshold": network.head.threshold,
        "classes": notes.classes,
        "columns": notes.columns,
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
    network: FilmNetwork,
    splits: Mapping[str, Split],
    settings: Settings,
    features: Features | None,
    notes: Annotations,
) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("keras", "numpy", "cma")}
    return {
        "settings": {
            **asdict(settings),
            "sites": list(network.channels),
            "output": network.head.output,
            "output_kind": network.head.kind,
            "threshold": network.head.threshold,
        },
        "sha256": {
            "model": network.sha256,
            "features": features and features.sha256(),
            "annotations": notes.sha256(),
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


def warn_of_small_groups(notes: Annotations) -> None:
    for name, values in notes.groups.items():
        if small := sorted(value for value, rows in Counter(values).items() if rows < SMALL):
            warn(
                f"In {name!r}, {listing(small)} {'has' if len(small) == 1 else 'have'} fewer than "
                f"{SMALL} test rows. Such groups are marked as small, and left out of the gaps."
            )
