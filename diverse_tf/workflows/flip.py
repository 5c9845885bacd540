"""`flip`: for chosen rows, the equally good model that decides each of them otherwise."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.prepare import Data, prepare
from diverse_tf.data.roles import Roles
from diverse_tf.errors import MAX_SEED, check_choice, check_integer, check_number, options_of
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.engine.plan import engine_for
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.models.varied import FilmMembers
from diverse_tf.search.settings import COMPILERS
from diverse_tf.sets.fit_checks import note_misfit, note_untrained
from diverse_tf.sets.guards import checked_guards
from diverse_tf.workflows.results.flips import Flips, flip_rows


def flip(
    model: keras.Model,
    x: Any,
    train: Any,
    val: Any = None,
    *,
    epsilon: float = 0.01,
    threshold: float | None = None,
    top_k: float | None = None,
    guards: str | Mapping[str, Any] | None = None,
    seed: int = 0,
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    task: str = "auto",
    loss: str | None = None,
    compile: str = "auto",
    progress: bool | None = None,
    **roles: Any,
) -> Flips:
    """For each row of `x`, look for the model that changes its decision at the least rise of the
    validation loss. The other arguments are those of `audit`.

    These models aim at the rows of `x`, so they say nothing about other rows. Under `top_k`,
    the rows of `x` compete with each other.
    """
    reader = options_of(KerasReader, locals())
    epsilon, seed = check_number("epsilon", epsilon, 0), check_integer("seed", seed, 0, MAX_SEED)
    checked_guards(guards)
    check_choice("compile", compile, COMPILERS)
    given = {"train": train, "val": val, "test": (x, None)}
    data, network = prepare(reader, given, Roles.named(roles), seed)
    note_shared_rows({name: data.splits[name] for name in ("train", "val")})  # x may be any rows
    _note_misfit(network, data, compile)
    none_yet = FilmMembers(network, np.zeros((0, network.latent_dim)), compile)
    rows = list(range(len(data.splits["test"])))
    asked = epsilon, guards, seed, progress
    return flip_rows(none_yet, data.splits.__getitem__, rows, data.annotations.ids, *asked)


def _note_misfit(network: FilmNetwork, data: Data, compiler: str) -> None:
    engine = engine_for(network, [data.splits["val"].inputs], 1, compiler)
    on_val = engine.load_split(data.splits["val"], "val", cached=False)
    note_misfit(network.task, data, "val", on_val.reference)
    note_untrained(network.graph)
