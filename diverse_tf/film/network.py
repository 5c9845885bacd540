"""A frozen network with FiLM sites, as pure functions of a modulation.

A *modulation* is an array (2, channels): γ, then β, for the channels of all sites side by side.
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
    """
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
        """Those of `audit` that give this network again."""
        rule = {"threshold": self.task.threshold, "top_k": self.task.top_share}
        return {"sites": list(self.channels), **asdict(self.head.options), **rule}

    def deciding_at(self, threshold: Any, top_k: Any, test_rows: int | None) -> "FilmNetwork":
        task = self.task.deciding_at(threshold, top_k, test_rows)
        return self if task == self.task else replace(self, task=task)  # and keeps its kernels

    def modulations(self, z: np.ndarray) -> np.ndarray:
        """(candidates, latent_dim) -> (candidates, 2, channels)."""
        # One product per candidate, so that its rounding does not depend on its neighbours.
        projected = np.array([row @ self.projections for row in z.astype(np.float32)])
        return np.tanh(projected) + np.array([[1], [0]], np.float32)  # Eq. 7

    def without(self, modulations: np.ndarray, disabled: str | Iterable[str]) -> np.ndarray:
        """The same modulations with some sites switched off."""
        gated = modulations.copy()
        for name in as_names(disabled):
            part = self.channels[check_choice("site", name, self.channels)]
            gated[..., part] = self.identity[:, part]
        return gated

    @cached_property
    def modulated(self) -> Graph:
        return insert_sites(self.graph, self.sites)

    @cached_property
    def blocks(self) -> dict[Step, list[Site]]:
        """The steps of `modulated` that have sites inside, and those."""
        inner = [site for site in self.sites if site.inner is not None]
        steps = (step for step in self.modulated.steps if inner and step.weights)
        found = {step: [site for site in inner if site.layer == step.key] for step in steps}
        return {step: sites for step, sites in found.items() if sites}

    def weights_of(self, modulation: np.ndarray) -> dict[Step, list[np.ndarray]]:
        """Of each step whose weights it changes."""

        def weights(step: Step) -> list[np.ndarray]:
            with self._holding(step, modulation):
                return [ops.convert_to_numpy(weight.value) for weight in step.weights]

        return {step: weights(step) for step in self.blocks}

    @cached_property
    def _halves(self) -> tuple[list[Step], list[Value], list[Step]]:
        """The steps that no site affects, the tensors that cross over, and the other steps."""
        graph = self.modulated
        affected = graph.ahead({*self.blocks, *(s for s in graph.steps if isinstance(s.op, Site))})
        steps = graph.behind([self.head.scores])
        suffix = [step for step in steps if step in affected]
        read = [*(x for step in suffix for x in step.inputs), self.head.scores]
        crossing = [x for x in read if graph.producer.get(x) not in affected]
        return [step for step in steps if step not in affected], [*dict.fromkeys(crossing)], suffix

    def prefix(self, inputs: Sequence[Any], call: Call = infer) -> list[tuple[Any, Any]]:
        """All that is the same for every modulation, as (tensor, mask) pairs for `suffix`."""
        steps, crossing, _ = self._halves
        known = dict(zip(self.graph.flat_inputs, inputs, strict=True))
        return [(x, mask_of(x)) for x in replay(steps, known, crossing, call)]

    @property
    def suffix_steps(self) -> list[Step]:
        return self._halves[2]

    @property
    def suffix_inputs(self) -> list[Value]:
        return self._halves[1]

    def suffix(
        self,
        hidden: Sequence[tuple[Any, Any]],
        modulation: Any,
        call: Call = infer,
        folded: Collection[Site] = (),
    ) -> Any:
        """The logits, (rows, width). `call` itself applies the sites in `folded`."""
        _, crossing, steps = self._halves
        known = {value: masked(*pair) for value, pair in zip(crossing, hidden, strict=True)}
        apply = self.applying(modulation, call, folded)
        return self.head.logits(replay(steps, known, [self.head.scores], apply)[0])

    def probe_outputs(self, modulation: np.ndarray) -> list[np.ndarray]:
        """Every output of the modulated model on the probe rows, uncompiled."""
        call = self.applying(ops.convert_to_tensor(modulation), infer)
        return run_graph(self.modulated, self.probe, self.graph.flat_outputs, call=call)

    def reference_logits(self, inputs: Sequence[np.ndarray], rows: Any) -> np.ndarray:
        """On some rows, uncompiled."""
        tensors = to_tensors(self.graph, take_rows(self.graph, inputs, rows))
        with full_precision():
            logits = self.suffix(self.prefix(tensors), ops.convert_to_tensor(self.identity))
            return ops.convert_to_numpy(logits)

    def fingerprint(self, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """A few of the reference's logits on the first rows.

        Unlike `sha256` it sees what lives in configs and code, such as a Rescaling or a Lambda.
        """
        few = np.nan_to_num(self.reference_logits(inputs, slice(4))[:, :16])
        return {"logits": few.ravel().tolist(), "tolerance": tolerance(self.graph)}

    @property
    def unseen_layers(self) -> tuple[str, ...]:
        return unseen_layers(self.graph, self.head.scores, self.sites)

    def check_unchanged(self) -> None:
        """Custom layers are the user's own objects, so further training would reach them."""
        if any(s.shared and s.weights for s in self.graph.steps) and self.sha256 != sha256(
            self.graph
        ):
            raise DiverseError(
                "The weights of the model's custom layers changed after it was wrapped, so its "
                "members are no longer the ones that were measured. Restore them, or start anew."
            )

    def by_site(self, modulation: Any) -> dict[str, Any]:
        """Each one's γ and β. The gradient of a slice would be as large as the whole."""
        starts = [part.start for part in self.channels.values()][1:]
        both = ops.unstack(modulation, 2, axis=len(modulation.shape) - 2) if self.sites else ()
        lines = (ops.split(line, starts, axis=-1) if starts else [line] for line in both)
        return dict(zip(self.channels, zip(*lines, strict=True), strict=True))

    def _at_site(self, site: Site, hidden: Any, part: Any) -> Any:
        return scale_and_shift(hidden, part[0], part[1], site.axis)

    def _holding(self, block: Step, modulation: Any) -> Any:
        sites: list[Any] = self.blocks[block]
        return holding(block.op, ((s.inner, modulation[:, self.channels[s.name]]) for s in sites))

    def _in_block(self, step: Step, call: Call, modulation: Any, given: Any) -> Any:
        if len(modulation.shape) == 3:
            each = partial(self._in_block, step, call)
            return member_by_member(step, given, modulation, each)
        with self._holding(step, modulation), unstrided([step.op]):
            return call(step, *given)

    def applying(self, modulation: Any, call: Call, folded: Collection[Site] = ()) -> Call:
        """`call`, and the modulation at every site that is not `folded` into it."""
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
    """Of the kinds of layers, their wiring and their weights; not of names, which Keras numbers."""
    digest = hashlib.sha256()
    position = {value: index for index, value in enumerate([*graph.flat_inputs, *graph.producer])}
    for step in graph.steps:
        activation = getattr(getattr(step.op, "activation", None), "__name__", None)
        wiring = [position[value] for value in step.inputs]
        digest.update(repr((type(step.op).__name__, activation, wiring)).encode())
        for weight in step.weights:
            digest.update(np.ascontiguousarray(ops.convert_to_numpy(weight)).tobytes())
    return digest.hexdigest()
