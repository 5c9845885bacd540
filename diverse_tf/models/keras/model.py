"""Adapt a Keras model to the `Model` interface."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import tree

from diverse_tf.data.columns import ColumnRoles, choose_columns, shaped, slots_of
from diverse_tf.data.prepare import Settled
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, caveat, options_of
from diverse_tf.film.export import storable_reference
from diverse_tf.film.graph.copies import is_keras
from diverse_tf.film.graph.head import HeadOptions
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.film.graph.steps import Graph
from diverse_tf.film.graph.trace import trace
from diverse_tf.film.network import FilmNetwork, sha256
from diverse_tf.film.rebuild import with_sites, without_sites
from diverse_tf.models.averaging import Averaging
from diverse_tf.models.files import Loading
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.ensemble import Part, check_one_output, ensemble
from diverse_tf.models.keras.files.loading import objects_of
from diverse_tf.models.keras.files.model_files import KerasFiles
from diverse_tf.models.keras.images import ImageForm, input_shapes
from diverse_tf.models.keras.knobs import FilmKnobs
from diverse_tf.models.keras.light import note_untrained
from diverse_tf.models.keras.modulated import ModulatedModel
from diverse_tf.models.keras.own_predict import check_own_predict
from diverse_tf.models.keras.stored import describe, restore
from diverse_tf.models.keras.training.learner import check_trainable
from diverse_tf.models.keras.training.retrainer import KerasRetrainer
from diverse_tf.models.keras.variants import NetworkVariants
from diverse_tf.models.keras.words import note_unknown_words, prefers
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Described, Model, Predict, Stored
from diverse_tf.models.networks import NetworkTraits
from diverse_tf.models.sensitive import sensitive_sites
from diverse_tf.models.threads import Threads

_IS_WRAPPED = (
    "A ModulatedModel has its latent_dim, sites, output and task already. "
    "Pass them to modulate, or pass the Keras model here."
)


@dataclass(frozen=True, eq=False)
class KerasModel(Model, Averaging, NetworkTraits):
    """This adapter audits a Keras model through FiLM sites.

    `wrapped` may be a `ModulatedModel`, whose sites are then the only ones.

    Attributes:
        traced: the model's graph, once the adapter has seen a table or some rows.
        network: the model as a `FilmNetwork` with no sites added, once it has seen some rows.
    """

    traced: Graph | None = None
    network: Any = None

    kind = "film"
    files = KerasFiles()

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        return isinstance(candidate, keras.Model | ModulatedModel)

    def infer_task(self, x: Any, name: str) -> Self:
        """Return a copy with the model traced, and its task inferred from its output on `x`.

        `name` is what an error calls `x`. A `ModulatedModel` is traced already, and options that
        describe its output are refused.
        """
        head_options = options_of(HeadOptions, self.options)
        if self._modulated_network and head_options != HeadOptions():
            raise DiverseError(_IS_WRAPPED)
        network = self._modulated_network or without_sites(self.wrapped, head_options, x, name)
        network.check_unchanged()
        return replace(self, network=network, traced=network.graph, task=network.task)

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the model's own predictions, reusing the last engine if it suits these inputs."""
        engines = self._engines
        if engines:
            engine = engines[0].beside(inputs)
        else:
            engine = Engine(self._deciding).planned([inputs], 1, "graph")
        engines[:] = [engine]
        return engines[0].load(Split(tuple(inputs), None), "x", cached=False).reference

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        """Return an adapter for `plain`, another Keras model, with this one's task.

        `plain` is traced on the sample rows `inputs`, and refused if it has another number of
        outputs.
        """
        if isinstance(plain, ModulatedModel):
            raise DiverseError("It is a ModulatedModel, and no plain Keras model.")
        head_options = self.network.head.options
        task = self.task
        # The other model may end in logits where this one ends in probabilities.
        default_kind = (
            head_options.output_kind if head_options.output_kind == "sigmoids" else "auto"
        )
        requested_kind = self.options.get("output_kind", default_kind)
        options = asdict(head_options) | {
            "output_kind": default_kind if requested_kind == "auto" else requested_kind
        }
        twin = type(self)(plain, options).infer_task(self.x_of(inputs), "the validation rows")
        if twin.task.shape != task.shape:
            raise DiverseError(f"It has {twin.task.width} outputs, and your model {task.width}.")
        return replace(twin, task=task)

    @property
    def loading(self) -> Loading:
        return Loading(objects_of(self.wrapped))

    def threads(self) -> Threads | None:
        """Return the set-up that `RunsInThreads` asks for, if only Keras's code runs, on a CPU."""
        # A layer that adapts is shared only for its vocabulary. Any other may hold any code.
        is_known = all(
            is_keras(type(step.op).__module__) and hasattr(step.op, "adapt")
            for step in self.network.graph.steps
            if step.shared
        )
        return Threads() if is_known and not backend.accelerators() else None

    @cached_property
    def _engines(self) -> list[Engine]:
        """A list that holds the latest engine, so that `predict` compiles only once."""
        return []

    def knobs(self, options: KnobOptions) -> FilmKnobs:
        """Place FiLM sites, and return their γ and β for a search to vary.

        A `ModulatedModel` keeps its own sites, and options that ask for others are refused.
        """
        if not self._modulated_network:
            site_options = options.sites, options.latent_dim or 1, options.seed
            return FilmKnobs(with_sites(self._deciding, *site_options))
        if options.sites is not None or options.latent_dim not in (None, self.latent_dim):
            raise DiverseError(_IS_WRAPPED)
        return FilmKnobs(self._deciding)

    def named_sites(self, sites: Any, val: Sequence[np.ndarray]) -> Any:
        return sites if self._modulated_network else sensitive_sites(self.knobs, sites, val)

    def retrainer(self, data: Data, options: Mapping[str, Any]) -> KerasRetrainer:
        """Return a retrainer, or refuse a model that cannot be trained or has been changed."""
        if self._modulated_network:
            raise DiverseError("A forecast needs the Keras model itself, and no ModulatedModel.")
        check_trainable(self.wrapped)
        if sha256(trace(self.wrapped, self._example)) != self.network.sha256:
            raise DiverseError(
                "The model has been changed since this Study was made. Make another."
            )
        return KerasRetrainer(self, self._deciding, data, options)

    def check_merging(self) -> None:
        check_one_output(self.network)

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> keras.Model:
        parts = (Part(self.twin(member, inputs).network) for member in plains)
        return ensemble(self.wrapped, self.network, parts)

    @property
    def averages_logits(self) -> bool:
        return self.network.head.scores_are_logits

    @property
    def latent_dim(self) -> int:
        return self._modulated_network.latent_dim if self._modulated_network else super().latent_dim

    @property
    def trained_sites(self) -> list[str] | None:
        if self._modulated_network:
            return None
        return ["trainable" if self.wrapped.trainable_weights else "all"]

    def note_caveats(self) -> None:
        note_untrained(self.network.graph)
        if self._modulated_network:
            for earlier_caveat in self.wrapped._caveats:
                caveat(*earlier_caveat, is_warned=True)

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        graph = self.traced or (
            self._modulated_network.graph if self._modulated_network else self._trace(table)
        )
        feeds = choose_columns(slots_of(graph.inputs, graph.flat_inputs), table, roles)
        return replace(self, feeds=feeds, traced=graph)

    def read(self, table: Table, quiet: bool) -> Any:
        """Return the model's x from a table, or the table's cells if no columns were chosen.

        Unless `quiet`, a caveat names the words that the model's vocabularies do not know.
        """
        if self.feeds is None or (graph := self.traced) is None:
            return table.cells
        arrays = [feed.read(table) for feed in self.feeds]
        if not quiet:
            note_unknown_words(graph, self.feeds, arrays)
        return tree.pack_sequence_as(graph.inputs, shaped(arrays, graph.flat_inputs))

    def read_images(self, folder: Path, size: Any) -> tuple[np.ndarray, list[str]]:
        graph = self._modulated_network and self._modulated_network.graph
        shapes = [spec.shape for spec in graph.flat_inputs] if graph else input_shapes(self.wrapped)
        return ImageForm.of(shapes, size).whole(folder)

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        self.network.check_unchanged()
        return flat_inputs(self.network.graph, x, name)

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        return tree.pack_sequence_as(
            self.traced.inputs if self.traced else self.wrapped.input, list(inputs)
        )

    def _labels_of(self, y: Any, split: str) -> np.ndarray | None:
        """Return the audited output's labels. `y` may have every output's, as `fit` takes them."""
        names = self.network.graph.output_names
        output = self.network.head.output
        if isinstance(y, dict) and names[output] in y:
            y = y[names[output]]
        elif isinstance(y, list | tuple) and len(y) == len(names) > 1 and hasattr(y[0], "__len__"):
            y = y[output]
        return super()._labels_of(y, split)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        """Infer the task and convert each split as `Model.settle` does, with two checks for Keras.

        A regression whose labels are all 0 or 1 gets a threshold of 0.5, and a caveat. A model
        whose overridden `predict` decides otherwise than its layers is refused.
        """
        settled = super().settle(x, y, classes)
        model = settled.model
        if not model.task.decides and _are_zeros_and_ones(settled.splits.values()):
            model = replace(model, task=model.task.deciding_at(0.5))
            caveat(
                "two_values",
                "The model is audited as a regression. Its labels are all 0 or 1, so it decides 1 "
                "above 0.5. If its output is a logit, pass --task classification.",
            )
        if not self._modulated_network:
            check_own_predict(self.wrapped, model._deciding, settled.splits["test"].inputs)
        return replace(
            settled, model=model, task=model.task, prefers=partial(prefers, model.network)
        )

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        """Return the model's part of run.json, by which a stored run is checked and restored.

        `variants` are the run's knobs or refits, and the fingerprint is taken on the validation
        `inputs`.
        """
        network = getattr(variants, "network", self._deciding)
        projections_digest = hashlib.sha256(network.projections.tobytes()).hexdigest()
        return {
            "settings": network.options,
            "sha256": {"model": network.sha256, "projections": projections_digest},
            "versions": backend.versions() | {"keras": version("keras")},
            "devices": backend.accelerators() or ["CPU"],
            "model_name": network.graph.name,
            "fingerprint": self._fingerprint(inputs),
            "network": describe(network) | variants.described(),
        }

    def _fingerprint(self, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        return self.network.fingerprint(inputs)

    def storable(self) -> keras.Model | None:
        return storable_reference(self.network)

    @classmethod
    def _reopened(cls, plain: Any, stored: Stored) -> Self:
        """Wrap a model from a file, with the sites and the decision rule that its run stored.

        If `plain` is the user's original, and not the run's own copy, it must have the stored hash.
        """
        if not stored.is_a_run:  # a worker places the sites itself
            return super()._reopened(plain, stored)
        provenance = stored.provenance
        projections = stored.arrays.get("projections", np.zeros((2, 1, 0), np.float32))
        digest = provenance["sha256"]["model"] if stored.is_original else None
        network = restore(plain, provenance["network"], projections, stored.inputs, digest)
        decision_rule = {"threshold": network.task.threshold, "top_k": network.task.top_share}
        return cls(plain, decision_rule, task=network.task, traced=network.graph, network=network)

    def restored_variants(self, stored: Stored) -> NetworkVariants:
        return (FilmKnobs if self.network.sites else NetworkVariants)(self.network)

    @property
    def channels_first(self) -> bool:
        return self.network.graph.channels_first

    @property
    def input_names(self) -> list[str]:
        return self.network.graph.input_names

    @property
    def _modulated_network(self) -> FilmNetwork | None:
        """The network of `wrapped` if that is a `ModulatedModel`, or else None."""
        return self.wrapped._network if isinstance(self.wrapped, ModulatedModel) else None

    @property
    def _deciding(self) -> FilmNetwork:
        """The network under the user's decision rule."""
        return self.network.deciding_at(self.task.threshold, self.task.top_share, None)

    @property
    def _example(self) -> Any:
        return tree.pack_sequence_as(self.network.graph.inputs, list(self.network.probe))

    def _trace(self, table: Table) -> Graph:
        """Trace the model. A subclassed one that declares no inputs gets the table as a matrix."""
        try:
            return trace(self.wrapped)
        except DiverseError:
            return trace(self.wrapped, np.zeros((1, table.cells.shape[1]), np.float32))


def _are_zeros_and_ones(splits: Iterable[Split]) -> bool:
    return all(split.labels is None or np.isin(split.labels, (0, 1)).all() for split in splits)
