"""Sites, the front and stacking, against plain PyTorch."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.errors import noting
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.registry import adapted
from tests import loans
from tests import torch_zoo as zoo

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X = loans.arrays("test")[0].astype(np.float32)
SPLITS = [loans.arrays(name) for name in ("train", "val", "test")]


def knobs_of(module, sites=None, x=X):
    with noting():
        return adapted(module, {}).infer_task(x, "x").knobs(KnobOptions(sites, latent_dim=2))


def modulations(knobs, count=3):
    return knobs.latent_space.modulations(np.random.default_rng(0).normal(0, 0.2, (count, 2)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mlp", {"film_1": "0", "film_2": "3"}),
        ("cnn", {"film_conv_1": "bn1", "film_conv_2": "conv2", "film_1": "fc1"}),
        (
            "residual",
            {"film_conv_1": "1", "film_conv_2": "3.bn", "film_conv_3": "3.conv2", "film_res_1": "3"}
            | {"film_conv_4": "4.bn", "film_conv_5": "4.conv2", "film_res_2": "4.shortcut"},
        ),
        (
            "transformer",
            {"film_1": "token"}
            | {
                f"film_{2 + 3 * block + k}": f"blocks.layers.{block}.{layer}"
                for block in range(2)
                for k, layer in enumerate(("self_attn", "linear1", "linear2"))
            },
        ),
    ],
)
def test_the_sites_are_the_papers(name, expected):
    assert {site.name: site.shown for site in knobs_of(zoo.trained(name)).sites} == expected


def test_a_site_on_a_skip_is_film_written_out_by_hand():
    knobs, by_hand = (
        knobs_of(zoo.trained("residual"), ["film_res_1"]),
        deepcopy(zoo.trained("residual")),
    )
    [modulation] = modulations(knobs, 1)
    gamma, beta = torch.tensor(modulation, dtype=torch.float32)[..., None, None]
    by_hand[3].shortcut.forward = lambda x: gamma * x + beta
    found = knobs.evaluator.predict([X], modulation[None])[0, :, 1]
    np.testing.assert_allclose(found, zoo.chances(by_hand), atol=1e-6)
    assert np.abs(found - zoo.chances(zoo.trained("residual"))).max() > 1e-3


@pytest.mark.parametrize("name", zoo.MODULES)
def test_each_site_alone_and_all_together_are_the_folded_module(name):
    """Alone, a late one has a front. Members that share a call are as they are apart."""
    every = knobs_of(module := zoo.trained(name), ["all", "input", "foldable"])
    for sites in ([*every.channels], *([own] for own in every.channels)):
        knobs = knobs_of(module, sites)
        short, [rows] = knobs.shortened([Split((X[:7],), None)])
        hidden = short.repeated(short.prefix(rows.inputs, np.arange(7)), 2)
        assert hidden[0].stacks or name == "three_tokens"  # whose axes cannot be told apart
        for own, logits in zip(at := modulations(knobs, 2), short.logits(hidden, at), strict=True):
            expected = zoo.chances(short.export(own), torch.tensor(X[:7]))
            np.testing.assert_allclose(
                knobs.task.predict(logits, knobs.backend.ops)[:, 1], expected, atol=1e-5
            )


@pytest.mark.parametrize("freezes_by", ["requires_grad", "no_grad"])
def test_a_frozen_front_runs_once_for_each_row(freezes_by):
    seen = []

    class Backbone(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = deepcopy(zoo.trained("residual")[:-1])

        def forward(self, x):
            seen.append(len(x))
            with torch.set_grad_enabled(torch.is_grad_enabled() and freezes_by != "no_grad"):
                return self.body(x)

    module = nn.Sequential(Backbone(), deepcopy(zoo.trained("residual")[-1]))
    module[0].requires_grad_(freezes_by == "no_grad")
    result = dv.review(module, *SPLITS, candidates=16, rank_features=False, epsilon=0.03)
    assert result.provenance["settings"]["sites"] == ["film_input_1"] and result.summary["members"]
    seen.clear()
    dv.audit(module, *SPLITS, sites="trainable", method="aimed", candidates=16, rank_features=False)
    assert 1100 < sum(seen) < 1100 + 200


def test_the_users_module_is_never_run_or_changed(tmp_path):
    module = deepcopy(zoo.trained("cnn"))
    module.bn1.eval()
    module.register_forward_hook(lambda own, *_: ran.append(id(own)))

    def state():
        layers = [(own.training, len(own._forward_hooks), [*vars(own)]) for own in module.modules()]
        weights = [
            (own.tolist(), own.requires_grad) for own in module.state_dict(keep_vars=True).values()
        ]
        return layers, weights, torch.get_rng_state().tolist()

    ran, before = [], state()
    result = dv.audit(
        module, *SPLITS, method="aimed", candidates=4, out=tmp_path, rank_features=False
    )
    result.export(0).fc2.weight.data.zero_()
    dv.load(tmp_path, model=module).export(0)
    dv.compare({"a": module, "b": zoo.trained("mlp")}, SPLITS[2], rank_features=False)
    assert state() == before and ran and id(module) not in ran
    np.testing.assert_allclose(result.rashomon_set.reference[:, 1], zoo.chances(module), atol=1e-6)


def test_a_copy_that_reaches_the_users_own_layers_is_refused_before_they_run():
    layers = []

    class Closed(nn.Module):
        def __init__(self):
            super().__init__()
            self.bn, self.out = nn.BatchNorm1d(3), nn.Linear(3, 2)
            layers.append(self.bn)

        def forward(self, x):
            return self.out(layers[0](x))

    with pytest.raises(dv.DiverseError, match="still reaches the layers of yours"):
        dv.audit(module := Closed(), *SPLITS)
    assert module.bn.num_batches_tracked == 0 and not module.bn.running_mean.any()


def test_what_cannot_be_folded_is_said_before_the_search(monkeypatch):
    module = zoo.trained("residual")
    with pytest.warns(dv.DiverseWarning, match="'film_res_1'.*--sites all,foldable"):
        result = dv.audit(module, *SPLITS, candidates=4, method="rays", rank_features=False)
    with pytest.raises(dv.DiverseError, match="cannot be exported"):
        result.export(0)
    tied = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 4), nn.Linear(4, 2))
    tied[1].weight = tied[0].weight
    nn.utils.parametrizations.weight_norm(tied[2])
    assert [site.holder for site in knobs_of(tied).sites] == [None] * 3
    monkeypatch.setattr("diverse_tf.steps.strategies.steering.run_search", None)
    with pytest.raises(dv.DiverseError, match="can be folded"):
        dv.improve(tied, **loans.TABLES, **loans.ROLES, goal="selection_gap")


@pytest.mark.parametrize("sites", [None, ["all", "input"]])
def test_layers_under_weight_norm_are_exported_as_such(sites):
    def fresh():
        normed = nn.utils.parametrizations.weight_norm
        return nn.Sequential(normed(nn.Linear(3, 8)), nn.ReLU(), normed(nn.Linear(8, 2)))

    module = zoo.fitted(fresh(), *zoo.tensors("train"))
    result = dv.audit(module, *SPLITS, candidates=2, method="rays", sites=sites, guards="auto")
    (plain := fresh()).load_state_dict(result.export(0).state_dict())
    expected = result.rashomon_set.probabilities[0, :, 1]
    np.testing.assert_allclose(zoo.chances(plain, zoo.tensors("test")[0]), expected, atol=1e-5)


def test_an_export_fits_the_users_class_even_without_a_bias():
    knobs = knobs_of(zoo.trained("branching"))
    (fresh := zoo.Branching()).load_state_dict(
        knobs.export(own := modulations(knobs)[0]).state_dict()
    )
    np.testing.assert_allclose(
        zoo.chances(fresh), knobs.evaluator.predict([X], own[None])[0, :, 1], atol=1e-6
    )


def test_the_same_weights_and_z_give_what_keras_gives():
    import keras

    module, x = zoo.trained("mlp"), keras.Input((3,))
    layers = [keras.layers.Dense(*own) for own in ((16, "relu"), (8, "tanh"), (2, "softmax"))]
    model = keras.Sequential([x, *layers])
    model.set_weights([own.detach().numpy().T for own in module.parameters()])
    ours, theirs = (
        dv.audit(
            own, *SPLITS, latent_dim=2, sigma0=0.1, candidates=6, epsilon=1, rank_features=False
        )
        for own in (module, model)
    )
    assert len(ours.rashomon_set) == 6
    np.testing.assert_allclose(
        ours.rashomon_set.probabilities, theirs.rashomon_set.probabilities, atol=1e-5
    )
    np.testing.assert_allclose(
        *(own.sensitivity()["delta_tvd"] for own in (ours, theirs)), atol=1e-5
    )


class Conv1D(nn.Module):
    """As in GPT-2."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(3, 3)), nn.Parameter(torch.randn(3))

    def forward(self, x):
        return torch.addmm(self.bias, x.view(-1, 3), self.weight).view(x.shape)


def test_a_transposed_layer_folds_and_a_scripted_module_only_predicts():
    knobs = knobs_of(nn.Sequential(Conv1D(), nn.Tanh(), nn.Linear(3, 2)))
    [own], [site] = modulations(knobs, 1), knobs.sites
    expected = zoo.chances(knobs.export(own))
    np.testing.assert_allclose(
        knobs.evaluator.predict([X], own[None])[0, :, 1], expected, atol=1e-5
    )
    assert site.name == "film_1"
    with pytest.raises(dv.DiverseError, match="it is scripted"):
        knobs_of(torch.jit.script(zoo.trained("mlp")))
    with pytest.raises(dv.DiverseError, match="lazy layer"):
        knobs_of(nn.LazyLinear(2))


class Detour(nn.Module):
    """A rare row takes another path: ahead of the site, or past it to an earlier output."""

    def __init__(self, is_ahead):
        super().__init__()
        self.early, self.late, self.rare = (
            nn.Linear(*own) for own in ((3, 32), (32, 32), (32, 32))
        )
        self.hidden, self.out, self.is_ahead = nn.Linear(32, 32), nn.Linear(32, 2), is_ahead

    def forward(self, x):
        early, is_rare = self.early(x), x[:, :1] > 50
        if self.is_ahead and is_rare.all():
            return self.out(self.rare(early))
        hidden = self.hidden(self.late(early))
        if not self.is_ahead and is_rare.any():
            hidden = torch.where(is_rare, early, hidden)
        return self.out(hidden)


def test_a_path_that_was_not_traced_never_gives_a_wrong_figure():
    rare = np.full((2, 3), 99, np.float32)
    knobs = knobs_of(module := Detour(is_ahead=True), ["hidden"])
    whole, [rows] = knobs.shortened([Split((rare,), None)])
    found = whole.evaluator.predict(rows.inputs, whole.identity[None])[0, :, 1]
    np.testing.assert_allclose(found, zoo.chances(module, torch.tensor(rare)), atol=1e-6)
    with pytest.raises(dv.DiverseError, match="another path"):
        knobs_of(Detour(is_ahead=False), ["hidden"]).evaluator.predict([rare], knobs.identity[None])
