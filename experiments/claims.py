"""The paper's claims, each as comparisons between stored results."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from experiments.evidence import Evidence, preferred
from experiments.scales import EPSILONS
from experiments.stored import SHARED, SHORT_STEP
from experiments.verdicts import Above, Found, Part, Side

Parts = Callable[[Evidence], Iterator[Part]]

_MLP = ("mnist",)
_DEEP = ("pneumoniamnist", "cifar10")
_ALL = (*_MLP, *_DEEP)
_BASELINES = ("Retraining", "Dropout")
_LEAST, *_, _MOST = EPSILONS
# Each metric's name, and the format of its figures.
_METRICS = {
    "ambiguity": ("ambiguity", ".1%"),
    "discrepancy": ("discrepancy", ".2%"),
    "vpr": ("VPR", ".3f"),
    "capacity_bits": ("capacity in bits", ".3f"),
    "rashomon_ratio": ("Rashomon ratio", ".2f"),
}


class Claim(NamedTuple):
    """A claim holds if its `parts` hold on all its `networks`.

    Attributes:
        paper: where the paper makes it.
        variants: the same claim under other settings, which may show why it fails.
    """

    text: str
    paper: str
    networks: tuple[str, ...]
    parts: Parts
    variants: tuple["Claim", ...] = ()

    def judged(self, scale: str) -> list[Part]:
        """Return its parts on the results of this scale."""
        return [part for name in self.networks for part in self.parts(Evidence(scale, name))]


def _above(on: Evidence, metric: str, high: Side | float, low: Side | float) -> Above:
    name, form = _METRICS[metric]
    return Above(f"{on.name}, {name}", high, low, form)


def _at_d(on: Evidence, latent_dim: int, metric: str = "ambiguity") -> Side:
    runs = on.grid("latent_dim", f"latent_dim == {latent_dim}")
    return on.swept(f"d = {latent_dim}", metric, runs)


def _nearly_all(on: Evidence) -> Iterator[Part]:
    ratio = on.swept("d ≤ 16", "rashomon_ratio", on.grid("latent_dim", "latent_dim <= 16"))
    yield _above(on, "rashomon_ratio", ratio, 0.9)


def _grows(on: Evidence) -> Iterator[Part]:
    names = f"ε = {_MOST}", f"ε = {_LEAST}"
    if on.network == "mnist":  # it can afford a search at each ε
        runs = ("loose", "ambiguity"), ("tight", "ambiguity")
    else:
        runs = ("DIVERSE", "ambiguity"), ("DIVERSE", "tight_ambiguity")
    trials = (on.trial(name, *run) for name, run in zip(names, runs, strict=True))
    study = (
        on.swept(name, "ambiguity", on.grid("latent_dim", "latent_dim == 2", epsilon))
        for name, epsilon in zip(names, (_MOST, _LEAST), strict=True)
    )
    yield preferred(_above(on, "ambiguity", *trials), _above(on, "ambiguity", *study))


def _gains_little(on: Evidence) -> Iterator[Part]:
    yield _above(on, "ambiguity", _at_d(on, 2).times(1.5), _at_d(on, 64))


def _gains_little_if(variant: str, on: Evidence) -> Iterator[Part]:
    if (table := on.table("causes")).empty:
        return
    runs = table[table["variant"] == variant]
    small, large = (
        on.swept(f"d = {d}", "ambiguity", runs[runs["latent_dim"] == d]) for d in (2, 64)
    )
    # A shorter step changes nothing at d = 2, so there the sweep's runs serve.
    yield _above(on, "ambiguity", (small if variant == SHARED else _at_d(on, 2)).times(1.5), large)


def _lower_ratio(on: Evidence) -> Iterator[Part]:
    shallow, deep = (
        of.swept(of.name, "rashomon_ratio", of.grid("latent_dim", "latent_dim <= 4"))
        for of in (replace(on, network="mnist"), on)
    )
    yield Above("Rashomon ratio at d ≤ 4", shallow, deep, ".2f")


def _no_set(on: Evidence) -> Iterator[Part]:
    trials = on.trial("members", "d=16", "members")
    study = on.members(on.grid("latent_dim", "latent_dim >= 16"))
    yield preferred(*(Found(f"{on.name}, d ≥ 16", side, "no") for side in (trials, study)))


def _small_d(on: Evidence) -> Iterator[Part]:
    def study(latent_dim: int) -> Found:
        runs = on.grid("latent_dim", f"latent_dim == {latent_dim}", _LEAST)
        return Found(f"{on.name}, d = {latent_dim}, ε = {_LEAST}", on.members(runs), "some")

    yield preferred(
        replace(study(4), members=on.trial("members", "d=4", "tight_members")), study(4)
    )
    yield study(2)


def _from_zero(on: Evidence) -> Iterator[Part]:
    runs = on.grid("z0", "z0 == 'zeros' and latent_dim == 2")
    yield Found(on.name, on.members(runs), "every")


def _from_one(on: Evidence) -> Iterator[Part]:
    runs = on.grid("z0", "z0 in ('ones', 'seed_0', 'seed_2', 'seed_4', 'seed_6')")
    ratio = on.swept("z0 near 1", "rashomon_ratio", runs)
    high, low = (ratio, 0.1) if on.network == "mnist" else (0.1, ratio)
    yield _above(on, "rashomon_ratio", high, low)


def _step_size(on: Evidence) -> Iterator[Part]:
    metric = "ambiguity" if on.network == "mnist" else "rashomon_ratio"
    small, large = (
        on.swept(f"σ0 = {sigma0}", metric, on.grid("sigma0", f"sigma0 == {sigma0}"))
        for sigma0 in (0.1, 0.5)
    )
    yield _above(on, metric, *((large, small) if on.network == "mnist" else (small, large)))


def _mixing(on: Evidence) -> Iterator[Part]:
    runs = on.grid("lam", "lam >= 0")
    if not runs.empty:
        by_seed = runs.fillna({"ambiguity": 0}).groupby(["seed", "z0"])["ambiguity"]
        runs = (by_seed.max() / by_seed.min()).rename("spread").dropna().reset_index()
    side = on.swept("the highest ambiguity of any λ, divided by the lowest", "spread", runs)
    yield Above(f"{on.name}, effect of λ", 1.25, side, ".2f")


def _leading(*comparisons: tuple[str, str, str]) -> Parts:
    """Return the parts that for each (metric, high, low) the method `high` is above `low`."""

    def parts(on: Evidence) -> Iterator[Part]:
        for metric, *methods in comparisons:
            trials = (on.trial(method, method, metric) for method in methods)
            study = (on.compared(method, metric) for method in methods)
            yield preferred(_above(on, metric, *trials), _above(on, metric, *study))

    return parts


def _lower_vpr_at_the_least_d(on: Evidence) -> Iterator[Part]:
    for other in _BASELINES:
        yield _above(on, "vpr", on.compared(other, "vpr"), _at_d(on, 2, "vpr"))


def _far_faster(on: Evidence) -> Iterator[Part]:
    retraining = replace(on.seconds("a lower bound for retraining", "fit"), is_lower_bound=True)
    search = on.seconds("DIVERSE", "DIVERSE").times(10)
    yield Above(f"{on.name}, CPU seconds a candidate", retraining, search, ",.2f")


def _dropout_is_faster(on: Evidence) -> Iterator[Part]:
    search, dropout = (on.seconds(method, method) for method in ("DIVERSE", "Dropout"))
    yield Above(f"{on.name}, CPU seconds a candidate", search, dropout, ",.3f")


def _sites(on: Evidence) -> Iterator[Part]:
    subject = f"{on.name}, largest ΔTVD"
    names = {"there": "sites at the claimed depth", "elsewhere": "the other sites"}
    there, elsewhere = (on.trial(name, "sites", place) for place, name in names.items())
    study = (
        on.strongest_site(there.name, is_there=True),
        on.strongest_site(elsewhere.name, is_there=False),
    )
    yield preferred(Above(subject, there, elsewhere, ".4f"), Above(subject, *study, form=".4f"))


def _any_multiplicity(on: Evidence) -> Iterator[Part]:
    runs = on.grid("z0", "z0 in ('zeros', 'seed_1', 'seed_3', 'seed_5', 'seed_7')")
    yield _above(on, "ambiguity", on.swept("d = 2", "ambiguity", runs), 0.0)


_OVER_DROPOUT = [(m, "DIVERSE", "Dropout") for m in ("ambiguity", "discrepancy", "capacity_bits")]

CLAIMS = (
    Claim("On MNIST nearly all candidates are members", "Fig. 2", _MLP, _nearly_all),
    Claim("Diversity grows with ε", "Fig. 2", _ALL, _grows),
    Claim(
        "On MNIST a larger d gains little",
        "Fig. 2",
        _MLP,
        _gains_little,
        (
            Claim(
                "With the same projections at every site, as in the authors' code",
                "",
                _MLP,
                partial(_gains_little_if, SHARED),
            ),
            Claim(
                "With σ0 cut so that a step is as long as at d = 2",
                "",
                _MLP,
                partial(_gains_little_if, SHORT_STEP),
            ),
        ),
    ),
    Claim("Deep networks have lower Rashomon ratios", "Fig. 2", _DEEP, _lower_ratio),
    Claim("Deep networks have no set from d = 16 up", "Fig. 2", _DEEP, _no_set),
    Claim("Deep networks have a set at d = 2 and 4, at every ε", "Fig. 2", _DEEP, _small_d),
    Claim("z0 = 0 always gives members, at d = 2", "Fig. 7", _ALL, _from_zero),
    Claim("z0 near 1 mostly fails, except on MNIST", "Fig. 7", _ALL, _from_one),
    Claim("A large σ0 suits MNIST, and a small one deep networks", "Fig. 6", _ALL, _step_size),
    Claim("λ hardly matters", "Fig. 5", _ALL, _mixing),
    Claim(
        "Retraining is more diverse than DIVERSE",
        "Fig. 4",
        _ALL,
        _leading(("ambiguity", "Retraining", "DIVERSE")),
    ),
    Claim(
        "On MNIST, DIVERSE beats retraining on discrepancy at high ε",
        "Fig. 4",
        _MLP,
        _leading(("discrepancy", "DIVERSE", "Retraining")),
    ),
    Claim(
        "On MNIST, DIVERSE beats dropout on all but VPR", "Fig. 4", _MLP, _leading(*_OVER_DROPOUT)
    ),
    Claim(
        "On CIFAR-10, DIVERSE beats dropout on all metrics",
        "Fig. 4",
        ("cifar10",),
        _leading(*_OVER_DROPOUT, ("vpr", "DIVERSE", "Dropout")),
    ),
    Claim(
        "On PneumoniaMNIST, DIVERSE has the highest discrepancy at the highest ε",
        "Fig. 4",
        ("pneumoniamnist",),
        _leading(*(("discrepancy", "DIVERSE", other) for other in _BASELINES)),
    ),
    Claim(
        "DIVERSE has a lower VPR than the baselines",
        "Fig. 4",
        _ALL,
        _leading(*(("vpr", other, "DIVERSE") for other in _BASELINES)),
        (Claim("At d = 2, in place of the best setting", "", _MLP, _lower_vpr_at_the_least_d),),
    ),
    Claim("DIVERSE is far faster than retraining", "Table 1", _ALL, _far_faster),
    Claim("Dropout is faster still", "Table 1", _ALL, _dropout_is_faster),
    Claim(
        "The strongest site is in the first half of the MLP, the middle half of VGG16, and the "
        "first two thirds of ResNet50",
        "Fig. 8",
        _ALL,
        _sites,
    ),
    Claim("DIVERSE extends to a Vision Transformer", "Fig. 9", ("vit",), _any_multiplicity),
)
