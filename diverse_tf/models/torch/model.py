"""Adapt a PyTorch module to the `Model` interface."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.prepare import Settled
from diverse_tf.data.tables import Table, key_of
from diverse_tf.errors import DiverseError, NoKnobsError, caveat, options_of
from diverse_tf.film.sites import draw_projections, select_sites
from diverse_tf.models.averaging import Averaging
from diverse_tf.models.files import Loading
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Described, Model, Predict, Stored, with_users_rule
from diverse_tf.models.networks import NetworkTraits
from diverse_tf.models.sensitive import sensitive_sites
from diverse_tf.models.torch.copies import copied
from diverse_tf.models.torch.ensemble import Ensemble
from diverse_tf.models.torch.files import TorchFiles
from diverse_tf.models.torch.folding import why_unfoldable
from diverse_tf.models.torch.head import Head
from diverse_tf.models.torch.inputs import Signature, feeds_of
from diverse_tf.models.torch.knobs import ModuleKnobs
from diverse_tf.models.torch.network import Network
from diverse_tf.models.torch.outputs import scores_in
from diverse_tf.models.torch.placement import FOLDABLE, ModuleSite, find_sites
from diverse_tf.models.torch.state import sha256
from diverse_tf.tasks import Classification, MultiLabel, Regression, numpy_ops

_OPTIONS = ("output", "output_kind", "task", "loss")


@dataclass(frozen=True, eq=False)
class TorchModel(Model, Averaging, NetworkTraits):
    """Adapts a PyTorch module. Once it has seen rows, it has a `network` and a `head`."""

    network: Any = None
    head: Any = None

    kind = "torch"
    files = TorchFiles()

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        return isinstance(candidate, nn.Module)

    def infer_task(self, x: Any, name: str) -> Self:
        network = self.network or self._network_for(x, name)
        head = network.head(self.options)
        return replace(self, network=network, head=head, task=head.as_a_task())

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.task.predict(self.network.logits(self.head, inputs), numpy_ops)

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        """Adapt another module, which may end in logits where this one gives probabilities."""
        network = Network.of(plain, self.x_of(inputs), "the rows", self.head.output)
        head = network.head(
            self._options | {"output_kind": self.options.get("output_kind", "auto")}
        )
        if (width := head.as_a_task().width) != self.task.width:
            raise DiverseError(f"It has {width} outputs, and your model {self.task.width}.")
        return replace(self, wrapped=plain, network=network, head=head)

    @property
    def loading(self) -> Loading:
        return Loading(like=self.network.module)

    def knobs(self, options: KnobOptions) -> ModuleKnobs:
        """Return FiLM's γ and β at the sites that the options name, or at the default ones.

        `FOLDABLE` among those names is a filter: it keeps only the sites that have a `holder`, a
        layer whose weights can take them in. Refuse if no site is left, and raise a caveat if
        members with these sites could not be exported.
        """
        site_names = [name for name in options.sites or () if name != FOLDABLE]
        if not self._sites:
            raise NoKnobsError.of(
                self.wrapped, "it is scripted or quantised, or has no linear or convolutional layer"
            )
        sites = select_sites(self._sites, site_names or None)
        if FOLDABLE in (options.sites or ()):
            sites = tuple(site for site in sites if site.holder is not None)
        if not sites:
            message = (
                "None of these sites can be folded into the module's weights, so no member could "
                "be exported."
            )
            if any(site.kind == "input" and site.holder is not None for site in self._sites):
                message += " --sites input (sites='input') varies what the output layer reads."
            raise DiverseError(message)
        if reason := why_unfoldable(self.network.module, sites):
            caveat("unfoldable", reason)
        projections = draw_projections(sites, options.latent_dim or 1, options.seed)
        return ModuleKnobs(self.network, self.head, self.task, sites, projections)

    def named_sites(self, sites: Any, val: Sequence[np.ndarray]) -> Any:
        return sensitive_sites(self.knobs, sites, val)

    def exportable_sites(self, sites: Sequence[str] | None) -> Sequence[str] | None:
        return [*dict.fromkeys([*(sites or ()), FOLDABLE])]

    @property
    def trained_sites(self) -> list[str] | None:
        """The sites that retraining would change, or just the exportable ones if any are."""
        is_trained = any(site.is_trained for site in self._sites)
        wanted = ["trainable" if is_trained else "all"]
        if self._sites and any(site.holder for site in select_sites(self._sites, wanted)):
            return [*wanted, FOLDABLE]
        return wanted

    def check_merging(self) -> None:
        """Refuse nothing, since any modules that take the same rows can be averaged."""

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> nn.Module:
        """Return one module that averages `plains`. Refuse a mix of logits and probabilities."""
        output_kinds = {self.twin(module, inputs).head.output_kind for module in plains}
        if output_kinds != {self.head.output_kind}:
            raise DiverseError("Some of the modules give logits and some probabilities.")
        return Ensemble(map(copied, plains), self.head.output).eval()

    @property
    def averages_logits(self) -> bool:
        return self.head.output_kind != "probabilities"

    @property
    def input_names(self) -> list[str]:
        signature = self.network.signature
        return signature.names or [f"x{index or ''}" for index in range(len(signature.dtypes))]

    @property
    def channels_first(self) -> bool:
        """Whether the rows look channels-first. Some modules transpose their images themselves."""
        shape = self.network.probe[0].shape
        return len(shape) == 4 and shape[1] <= shape[3]

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        return replace(self, feeds=feeds_of(self.wrapped, table, roles))

    def read(self, table: Table, quiet: bool) -> Any:
        return self.feeds[0].read(table) if self.feeds else table.cells

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        return self.network.signature.arrays(x, name)

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        return self.network.signature.x_of(inputs)

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        """Infer the task from the labels, since a module names no loss, and prepare the splits.

        `x` and `y` are keyed by split. Unless the user gave `classes`, those of a Hugging Face
        config are taken, if every label is one of their names.
        """
        first_split = next(iter(x))
        network = self._network_for(x[first_split], f"{first_split} x")
        labels = y[first_split].cells if isinstance(y[first_split], Table) else y[first_split]
        options = dict(self.options)
        width = network.scores(network.probe).shape[1]
        if options.get("task", "auto") == "auto" and not options.get("loss"):
            options["task"] = _task_of(np.asarray(labels), width)
        id_to_label = [*getattr(getattr(self.wrapped, "config", None), "id2label", {}).items()]
        class_names = [name for _, name in sorted(id_to_label)]
        if class_names:
            label_keys = {key_of(str(label)) for label in np.ravel(labels)}
            if label_keys <= {*map(key_of, class_names)}:
                classes = classes or class_names
        model = replace(self, options=options, network=network)
        return super(TorchModel, model).settle(x, y, classes)

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        """Return the model's part of run.json, with all that `_reopened` needs to read it again.

        `variants` are its knobs or its retrainer. A hash of the weights identifies the module, so
        `predict` is not used.
        """
        network = self.network
        device = network.device
        decision_rule = {"threshold": self.task.threshold, "top_k": self.task.top_share}
        sites = [site["name"] for site in variants.described().get("sites", ())]
        described = {"head": asdict(self.head), "signature": asdict(network.signature)}
        return {
            "settings": {"sites": sites, **self._options, **decision_rule},
            "sha256": {"model": self._sha256},
            "versions": {"torch": str(torch.__version__)},
            "devices": [
                torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
            ],
            "model_name": type(network.module).__name__,
            "fingerprint": self._fingerprint(inputs),
            "network": described | variants.described(),
        }

    def _fingerprint(self, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        return super()._fingerprint(inputs) | {"tolerance": self.network.tolerance}

    def storable(self) -> nn.Module:
        return self.network.module

    @classmethod
    def _reopened(cls, plain: Any, stored: Stored) -> Self:
        """Wrap a loaded module with the head and signature that a run stored, and check them."""
        described = stored.provenance["network"]
        head = Head(**described["head"])
        signature = Signature(**described["signature"])
        network = Network.of(
            plain,
            signature.x_of(stored.inputs),
            "the stored rows",
            head.output,
            signature=signature,
        )
        network.check_reading(head)
        model = cls(plain, stored.provenance["settings"], None, head.as_a_task(), network, head)
        return with_users_rule(model, None)

    def restored_variants(self, stored: Stored) -> ModuleKnobs:
        """Rebuild the knobs with the stored sites, even if they would now be placed otherwise."""
        sites = [options_of(ModuleSite, site) for site in stored.provenance["network"]["sites"]]
        return ModuleKnobs(self.network, self.head, self.task, sites, stored.arrays["projections"])

    def _network_for(self, x: Any, name: str) -> Network:
        return Network.of(self.wrapped, x, name, self.options.get("output"))

    @property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self.head, name) for name in _OPTIONS}

    @cached_property
    def _sha256(self) -> str:
        return sha256(self.network.module)

    @cached_property
    def _sites(self) -> list[ModuleSite]:
        """Every place where FiLM could move the module's scores, found from one traced pass."""
        module = self.network.module
        trace = self.network.trace(self.network.probe)
        scores = trace.values(scores_in(trace.calls[-1].output, self.head.output))
        trained = {name for name, weight in module.named_parameters() if weight.requires_grad}
        # The trace did not see the scores being made, as in a scripted module.
        if not scores:
            return []
        return find_sites(trace, module, scores[0], trained, self.network.written)


def _task_of(labels: np.ndarray, width: int) -> str:
    """Infer the kind of task from the labels and the number of the module's outputs."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        rows_sum_to_one = (labels.astype(float).sum(axis=1).round(3) == 1).all()
        return Classification.kind if rows_sum_to_one else MultiLabel.kind
    if width == 1 and len({*labels.ravel().tolist()}) > 2:
        return Regression.kind
    return Classification.kind
