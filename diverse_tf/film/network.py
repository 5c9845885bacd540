"""Run a frozen network with FiLM sites as a pure function of a modulation.

A *site* is a place where each channel is scaled by γ and shifted by β. A *modulation* is an array
(2, channels): γ, then β, for the channels of all sites side by side. A *block* is a step with sites
inside it, which act through its weights.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from keras import ops

from diverse_tf.errors import DiverseError, as_names, check_choice
from diverse_tf.film.graph.head import Head
from diverse_tf.film.graph.inputs import take_rows
from diverse_tf.film.graph.masks import mask_of, masked
from diverse_tf.film.graph.precision import full_precision
from diverse_tf.film.graph.probe import run_graph, to_tensors, tolerance
from diverse_tf.film.graph.steps import Call, Graph, Step, Value, infer, replay
from diverse_tf.film.graph.strided import unstrided
from diverse_tf.film.inner import holding, member_by_member
from diverse_tf.film.insertion import insert_sites, unseen_layers
from diverse_tf.film.layer import scale_and_shift
from diverse_tf.film.sites import Site, channels_of
from diverse_tf.tasks import Task


@dataclass(frozen=True, eq=False, repr=False)
class FilmNetwork:
    """This is a frozen model's graph together with its output head and its FiLM sites.

    Attributes:
        projections: W_γ and W_β of all sites side by side, (2, latent_dim, channels).
        probe: a few input rows, on which every derived model is checked.
        sha256: of the architecture and weights when the network was wrapped.
    """

    graph: Graph
    head: Head
    task: Task
    sites: tuple[Site, ...]
    projections: np.ndarray
    probe: Sequence[np.ndarray]
    sha256: str

    @property
    def latent_dim(self) -> int:
        return self.projections.shape[1]

    @cached_property
    def channels(self) -> dict[str, slice]:
        """Each site's slice of a modulation's channels, by name."""
        return channels_of(self.sites)

    @property
    def site_layers(self) -> dict[str, str]:
        """The user's name for the layer of each site."""
        return {site.name: site.shown or site.layer for site in self.sites}

    @cached_property
    def identity(self) -> np.ndarray:
        """The modulation that changes nothing."""
        return self.modulations(np.zeros((1, self.latent_dim)))[0]

    @property
    def options(self) -> dict[str, Any]:
        """The options of `audit` that give this network again."""
        rule = {"threshold": self.task.threshold, "top_k": self.task.top_share}
        return {"sites": list(self.channels), **asdict(self.head.options), **rule}

    def deciding_at(self, threshold: Any, top_k: Any, test_rows: int | None) -> "FilmNetwork":
        """Return the network with a task that decides by this `threshold` or `top_k`."""
        task = self.task.deciding_at(threshold, top_k, test_rows)
        # The same object keeps its compiled kernels.
        return self if task == self.task else replace(self, task=task)

    def modulations(self, z: np.ndarray) -> np.ndarray:
        """Map z, (candidates, latent_dim), to modulations, (candidates, 2, channels)."""
        # One product per candidate, so that its rounding does not depend on its neighbours.
        projected = np.array([row @ self.projections for row in z.astype(np.float32)])
        return np.tanh(projected) + np.array([[1], [0]], np.float32)  # Eq. 7

    def without(self, modulations: np.ndarray, disabled: str | Iterable[str]) -> np.ndarray:
        """Return a copy of the modulations with the `disabled` sites switched off."""
        gated = modulations.copy()
        for name in as_names(disabled):
            channels = self.channels[check_choice("site", name, self.channels)]
            gated[..., channels] = self.identity[:, channels]
        return gated

    @cached_property
    def modulated(self) -> Graph:
        """The graph with a step for each site on a tensor."""
        return insert_sites(self.graph, self.sites)

    @cached_property
    def blocks(self) -> dict[Step, list[Site]]:
        """The steps of `modulated` that have sites inside, each with those sites."""
        inner_sites = [site for site in self.sites if site.inner is not None]
        steps = (step for step in self.modulated.steps if inner_sites and step.weights)
        sites_by_step = {
            step: [site for site in inner_sites if site.layer == step.key] for step in steps
        }
        return {step: sites for step, sites in sites_by_step.items() if sites}

    def weights_of(self, modulation: np.ndarray) -> dict[Step, list[np.ndarray]]:
        """Return the modulated weights of each step whose weights `modulation` changes."""

        def weights(step: Step) -> list[np.ndarray]:
            with self._holding(step, modulation):
                return [ops.convert_to_numpy(weight.value) for weight in step.weights]

        return {step: weights(step) for step in self.blocks}

    @cached_property
    def _halves(self) -> tuple[list[Step], list[Value], list[Step]]:
        """The network cut in two, so that the first half need not run again for each modulation.

        It is the steps that no site affects, the tensors that cross over, and the other steps.
        """
        graph = self.modulated
        site_steps = (step for step in graph.steps if isinstance(step.op, Site))
        affected = graph.ahead({*self.blocks, *site_steps})
        steps = graph.behind([self.head.scores])
        suffix = [step for step in steps if step in affected]
        needed = [*(value for step in suffix for value in step.inputs), self.head.scores]
        crossing = [value for value in needed if graph.producer.get(value) not in affected]
        prefix = [step for step in steps if step not in affected]
        return prefix, [*dict.fromkeys(crossing)], suffix

    def prefix(self, inputs: Sequence[Any], call: Call = infer) -> list[tuple[Any, Any]]:
        """Run the steps that no modulation affects. Return (tensor, mask) pairs for `suffix`."""
        steps, crossing, _ = self._halves
        input_tensors = dict(zip(self.graph.flat_inputs, inputs, strict=True))
        return [(x, mask_of(x)) for x in replay(steps, input_tensors, crossing, call)]

    @property
    def suffix_steps(self) -> list[Step]:
        """The steps on the way to the scores that some site affects."""
        return self._halves[2]

    @property
    def suffix_inputs(self) -> list[Value]:
        """The tensors that `prefix` hands to `suffix`."""
        return self._halves[1]

    def suffix(
        self,
        hidden: Sequence[tuple[Any, Any]],
        modulation: Any,
        call: Call = infer,
        folded: Collection[Site] = (),
    ) -> Any:
        """Return the logits, (rows, width), from `hidden`, the output of `prefix`.

        `call` runs each step, and `modulation` is applied at the sites. Those in `folded` are
        skipped, since `call` itself applies them.
        """
        _, crossing, steps = self._halves
        input_tensors = {value: masked(*pair) for value, pair in zip(crossing, hidden, strict=True)}
        apply = self.applying(modulation, call, folded)
        return self.head.logits(replay(steps, input_tensors, [self.head.scores], apply)[0])

    def probe_outputs(self, modulation: np.ndarray) -> list[np.ndarray]:
        """Return every output of the modulated model on the probe rows, uncompiled."""
        call = self.applying(ops.convert_to_tensor(modulation), infer)
        return run_graph(self.modulated, self.probe, self.graph.flat_outputs, call=call)

    def reference_logits(self, inputs: Sequence[np.ndarray], rows: Any) -> np.ndarray:
        """Return the unmodulated network's logits on some `rows` of the inputs, uncompiled."""
        tensors = to_tensors(self.graph, take_rows(self.graph, inputs, rows))
        with full_precision():
            logits = self.suffix(self.prefix(tensors), ops.convert_to_tensor(self.identity))
            return ops.convert_to_numpy(logits)

    def fingerprint(self, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return a few of the reference's logits on the first rows, and their tolerance.

        Unlike `sha256` it sees what lives in configs and code, such as a Rescaling or a Lambda.
        """
        logits = np.nan_to_num(self.reference_logits(inputs, slice(4))[:, :16])
        return {"logits": logits.ravel().tolist(), "tolerance": tolerance(self.graph)}

    @property
    def unseen_layers(self) -> tuple[str, ...]:
        """The names of the custom layers and wrappers that have weight matrices but no site."""
        return unseen_layers(self.graph, self.head.scores, self.sites)

    def check_unchanged(self) -> None:
        """Refuse a network whose custom layers' weights changed after it was wrapped.

        Those layers are the user's own objects, so further training would reach them.
        """
        shares_weights = any(step.shared and step.weights for step in self.graph.steps)
        if shares_weights and self.sha256 != sha256(self.graph):
            raise DiverseError(
                "The weights of the model's custom layers changed after it was wrapped, so its "
                "members are no longer the ones that were measured. Restore them, or start anew."
            )

    def by_site(self, modulation: Any) -> dict[str, Any]:
        """Split `modulation` into each site's γ and β, by name.

        It is not sliced, because the gradient of each slice would be as large as the whole.
        """
        # `split` takes the positions of the cuts, and there is none before the first site.
        starts = [channels.start for channels in self.channels.values()][1:]
        gamma_and_beta = (
            ops.unstack(modulation, 2, axis=len(modulation.shape) - 2) if self.sites else ()
        )
        pieces = (
            ops.split(vector, starts, axis=-1) if starts else [vector] for vector in gamma_and_beta
        )
        return dict(zip(self.channels, zip(*pieces, strict=True), strict=True))

    def _at_site(self, site: Site, hidden: Any, part: Any) -> Any:
        return scale_and_shift(hidden, part[0], part[1], site.axis)

    def _holding(self, block: Step, modulation: Any) -> Any:
        sites: list[Any] = self.blocks[block]
        return holding(
            block.op, ((site.inner, modulation[:, self.channels[site.name]]) for site in sites)
        )

    def _in_block(self, step: Step, call: Call, modulation: Any, arguments: Any) -> Any:
        """Run the block `step` with its weights modulated. `arguments` is its (args, kwargs).

        A `modulation` with three axes holds one for each of several models, which each get an equal
        share of the rows.
        """
        if len(modulation.shape) == 3:
            call_member = partial(self._in_block, step, call)
            return member_by_member(step, arguments, modulation, call_member)
        with self._holding(step, modulation), unstrided([step.op]):
            return call(step, *arguments)

    def applying(self, modulation: Any, call: Call, folded: Collection[Site] = ()) -> Call:
        """Return a step runner for `replay` that applies `modulation`, and leaves layers to `call`.

        The sites in `folded` pass their input on unchanged, since `call` itself applies them.
        """
        parts = self.by_site(modulation) if len(folded) < len(self.sites) else {}

        def apply(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step in self.blocks:
                return self._in_block(step, call, modulation, (args, kwargs))
            if not isinstance(step.op, Site):
                return call(step, args, kwargs)
            if step.op in folded:
                return args[0]
            hidden = self._at_site(step.op, args[0], parts[step.op.name])
            return masked(hidden, mask_of(args[0]))

        return apply


def sha256(graph: Graph) -> str:
    """Hash the kinds of layers, their wiring and weights, but not names, which Keras numbers."""
    digest = hashlib.sha256()
    position = {value: index for index, value in enumerate([*graph.flat_inputs, *graph.producer])}
    for step in graph.steps:
        activation = getattr(getattr(step.op, "activation", None), "__name__", None)
        wiring = [position[value] for value in step.inputs]
        digest.update(repr((type(step.op).__name__, activation, wiring)).encode())
        for weight in step.weights:
            digest.update(np.ascontiguousarray(ops.convert_to_numpy(weight)).tobytes())
    return digest.hexdigest()
