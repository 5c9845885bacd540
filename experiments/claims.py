"""The paper's claims, each as comparisons between stored results."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from experiments import results
from experiments.causes import SHARED, SHORT_STEP
from experiments.evidence import METRICS, NAMES, Evidence
from experiments.scales import BASE, EPSILONS
from experiments.verdicts import FAILS, LEAST_RUNS, OPEN, Above, Side, verdict_of

_DEEP = ("pneumoniamnist", "cifar10")
_ALL = ("mnist", *_DEEP)
# Where the paper has each network's strongest sites, as shares of its depth.
_DEPTHS = {"mnist": (0, 0.5), "cifar10": (0.25, 0.75), "pneumoniamnist": (0, 2 / 3)}


class Claim(NamedTuple):
    """`paper` is its own figure, where its text gives one. `causes` may explain one that fails."""

    text: str
    paper: str
    networks: tuple[str, ...]
    parts: Callable[[Evidence, str], Iterator[Above]]
    causes: tuple["Claim", ...] = ()


def _nearly_all(on: Evidence, net: str) -> Iterator[Above]:
    ratio = on.runs(net, "latent_dim", "latent_dim <= 16", "rashomon_ratio", "ratio to d = 16")
    yield Above(ratio, Side.bound(0.9), ".2f")


def _grows(on: Evidence, net: str) -> Iterator[Above]:
    loose, tight = (
        on.runs(net, "latent_dim", "latent_dim == 2", "ambiguity", f"ε = {e}", epsilon=e)
        for e in (EPSILONS[-1], EPSILONS[0])
    )
    yield Above(loose, tight)


def _gains_little(on: Evidence, net: str) -> Iterator[Above]:
    small = on.runs(net, "latent_dim", "latent_dim == 2", "ambiguity", "1.5 × ambiguity at d = 2")
    large = on.runs(net, "latent_dim", "latent_dim == 64", "ambiguity", "d = 64")
    yield Above(Side.of(small.name, [1.5 * value for value in small.values]), large)


def _gains_little_if(variant: str) -> Callable[[Evidence, str], Iterator[Above]]:
    def parts(on: Evidence, net: str) -> Iterator[Above]:
        runs = on.table(net, "causes").query(f"variant == {variant!r}")
        at_2 = runs if variant == SHARED else on.grid(net, "latent_dim")
        small = 1.5 * at_2.query("latent_dim == 2")["ambiguity"].fillna(0)
        large = runs.query("latent_dim == 64")["ambiguity"].fillna(0)
        yield Above(Side.of("1.5 × ambiguity at d = 2:", small), Side.of("d = 64:", large))

    return parts


def _lower_vpr_at_the_least_d(on: Evidence, net: str) -> Iterator[Above]:
    ours = on.runs(net, "latent_dim", "latent_dim == 2", "vpr", "DIVERSE")
    for other in _BASELINES:
        yield Above(on.leads(net, "vpr", other, "DIVERSE").high, ours, ".3f")


def _lower_ratio(on: Evidence, net: str) -> Iterator[Above]:
    shallow, deep = (
        on.runs(own, "latent_dim", "latent_dim <= 4", "rashomon_ratio", "ratio to d = 4")
        for own in ("mnist", net)
    )
    yield Above(shallow, deep, ".2f")


def _no_set(on: Evidence, net: str) -> Iterator[Above]:
    members = on.runs(net, "latent_dim", "latent_dim >= 16", "members", "members")
    yield Above(Side.bound(1), members, ".0f")


def _small_d(on: Evidence, net: str) -> Iterator[Above]:
    for d in (2, 4):
        where, name = f"latent_dim == {d}", f"members at d = {d}, ε = {EPSILONS[0]}"
        members = on.runs(net, "latent_dim", where, "members", name, epsilon=EPSILONS[0])
        yield Above(members, Side.bound(0), ".0f")


def _from_zero(on: Evidence, net: str) -> Iterator[Above]:
    yield Above(on.runs(net, "z0", "z0 == 'zeros'", "members", "members"), Side.bound(0), ".0f")


def _from_one(on: Evidence, net: str) -> Iterator[Above]:
    ratio = on.runs(net, "z0", "z0 in ('ones', 'seed_0')", "rashomon_ratio", "ratio")
    yield Above(*((ratio, Side.bound(0.1)) if net == "mnist" else (Side.bound(0.1), ratio)), ".2f")


def _step_size(on: Evidence, net: str) -> Iterator[Above]:
    metric = "ambiguity" if net == "mnist" else "rashomon_ratio"
    small, large = (
        on.runs(net, "sigma0", f"sigma0 == {s}", metric, f"{METRICS[metric]} at σ0 = {s}")
        for s in (0.1, 0.5)
    )
    yield Above(large, small) if net == "mnist" else Above(small, large, ".2f")


def _mixing(on: Evidence, net: str) -> Iterator[Above]:
    runs = on.grid(net, "lam").fillna({"ambiguity": 0}).groupby(["seed", "z0"])["ambiguity"]
    spread = (runs.max() / runs.min()).dropna()
    name = f"{NAMES[net]}, highest ambiguity over lowest:"
    yield Above(Side.bound(1.25), Side.of(name, spread), ".2f")


def _leading(*comparisons: tuple[str, str, str]) -> Callable[[Evidence, str], Iterator[Above]]:
    return lambda on, net: (on.leads(net, *comparison) for comparison in comparisons)


def _far_faster(on: Evidence, net: str) -> Iterator[Above]:
    sides = on.seconds(net, "Retrain"), on.seconds(net, "DIVERSE", 10)
    yield Above(*sides, ",.0f", is_one_run_enough=True)


def _dropout_is_faster(on: Evidence, net: str) -> Iterator[Above]:
    sides = on.seconds(net, "DIVERSE"), on.seconds(net, "Dropout")
    yield Above(*sides, ",.0f", is_one_run_enough=True)


def _sites(on: Evidence, net: str) -> Iterator[Above]:
    effects = on.table(net, "sensitivity").filter(like="seed_")
    depth, (first, last) = (effects.index + 0.5) / len(effects), _DEPTHS[net]
    there = (depth > first) & (depth < last)
    lead = effects[there].max() - effects[~there].max()
    name = f"{NAMES[net]}, the largest ΔTVD there less that elsewhere:"
    yield Above(Side.of(name, lead), Side.bound(0), ".4f")


def _any_set(on: Evidence, net: str) -> Iterator[Above]:
    yield Above(on.runs(net, "z0", "latent_dim == 2", "ambiguity", "ambiguity"), Side.bound(0))


_DIVERSITY = ("ambiguity", "discrepancy", "capacity_bits")
_OVER_DROPOUT = [(metric, "DIVERSE", "Dropout") for metric in _DIVERSITY]
_BASELINES = ("Retraining", "Dropout")

CLAIMS = (
    Claim("On MNIST nearly all candidates are members", "A ratio near 1", ("mnist",), _nearly_all),
    Claim("Diversity grows with ε", "Fig. 2", _ALL, _grows),
    Claim(
        "On MNIST a larger d gains little",
        "Fig. 2",
        ("mnist",),
        _gains_little,
        (
            Claim("with the same projections at every site", "", (), _gains_little_if(SHARED)),
            Claim(
                "with a σ0 that keeps the length of a step", "", (), _gains_little_if(SHORT_STEP)
            ),
        ),
    ),
    Claim("Deep networks have lower ratios", "Fig. 2", _DEEP, _lower_ratio),
    Claim("They have no set from d = 16 up", "No members", _DEEP, _no_set),
    Claim(
        "They have one at d = 2 and 4, at every ε",
        "Members down to ε = 0.01",
        _DEEP,
        _small_d,
    ),
    Claim("z0 = 0 always gives members, at d = 2", "Fig. 7", _ALL, _from_zero),
    Claim("z0 near 1 mostly fails, except on MNIST", "Fig. 7", _ALL, _from_one),
    Claim("A large σ0 suits MNIST, and a small one deep networks", "Fig. 6", _ALL, _step_size),
    Claim("λ hardly matters", "Fig. 5", _ALL, _mixing),
    Claim(
        "Retraining is the most diverse",
        "Fig. 4",
        _ALL,
        _leading(("ambiguity", "Retraining", "DIVERSE")),
    ),
    Claim(
        "On MNIST, DIVERSE beats retraining on discrepancy at high ε",
        "Fig. 4",
        ("mnist",),
        _leading(("discrepancy", "DIVERSE", "Retraining")),
    ),
    Claim(
        "On MNIST it beats dropout on all but VPR", "Fig. 4", ("mnist",), _leading(*_OVER_DROPOUT)
    ),
    Claim(
        "On CIFAR-10 it beats dropout on all metrics",
        "Fig. 4",
        ("cifar10",),
        _leading(*_OVER_DROPOUT, ("vpr", "DIVERSE", "Dropout")),
    ),
    Claim(
        "On PneumoniaMNIST it has the highest discrepancy at the highest ε",
        "Fig. 4",
        ("pneumoniamnist",),
        _leading(*(("discrepancy", "DIVERSE", other) for other in _BASELINES)),
    ),
    Claim(
        "Its VPR is lower than the baselines'",
        "Fig. 4",
        _ALL,
        _leading(*(("vpr", other, "DIVERSE") for other in _BASELINES)),
        (Claim("at d = 2, in place of Table 3's setting", "", (), _lower_vpr_at_the_least_d),),
    ),
    Claim("It is far faster than retraining", "36, 71 and 90 times", _ALL, _far_faster),
    Claim(
        "Dropout is faster still",
        "30 s against 50, 92 against 109, and 118 against 131",
        _ALL,
        _dropout_is_faster,
    ),
    Claim(
        "The strongest site is early in the MLP, in the middle of VGG16, and in the first two "
        "thirds of ResNet50",
        "Fig. 8",
        _ALL,
        _sites,
    ),
    Claim("It extends to a Vision Transformer", "Fig. 9", ("vit",), _any_set),
)


def _tried(cause: Claim, on: Evidence) -> str:
    parts = list(cause.parts(on, "mnist"))
    return f"On MNIST {cause.text}: {verdict_of(parts).lower()} ({'; '.join(map(str, parts))})."


def claims_table(scale: str) -> str:
    """While one of its networks has no results, a claim can fail but cannot hold."""
    on, lines = Evidence(scale), []
    known = results.read_abouts(scale, NAMES)
    has_times = results.folder(scale, "table1.csv").exists()
    for claim in CLAIMS:
        needs_times = claim.parts in (_far_faster, _dropout_is_faster)
        networks = [
            n for n in claim.networks if (has_times if needs_times else {n, "mnist"} <= {*known})
        ]
        parts = [part for network in networks for part in claim.parts(on, network)]
        missing = [f"{NAMES[n]}: no results" for n in claim.networks if n not in networks]
        verdict = OPEN if missing and verdict_of(parts) != FAILS else verdict_of(parts)
        shown = verdict
        if verdict == FAILS:
            tried = [_tried(cause, on) for cause in claim.causes if "mnist" in known]
            shown = "<br>".join([f"**{verdict}.**", *tried])
        measured = "<br>".join(map(str, [*parts, *missing]))
        lines.append(
            {"Claim": claim.text, "The paper": claim.paper, "Here": measured, "Verdict": shown}
        )
    notes = [
        "Each line under *Here* compares the range of some runs with another range, or with a "
        "bound that is our reading of the paper's words. It holds if the ranges lie apart as "
        "claimed, and does not if they lie the other way round. A claim needs all its lines.",
        f"It is not decided if they overlap, or if a range has fewer than {LEAST_RUNS} runs. For "
        "times, one run counts.",
        "In Figure 4 all methods have the same m, and the range of DIVERSE covers both its forms. "
        "Sets of fewer than two members have no VPR.",
        f"Figures are at ε = {BASE['epsilon']} unless another is named, and times are seconds for "
        "m = 162. An empty set counts as 0. Where the paper has only a plot, that is named.",
        "The rows below are those of the sweeps. Figure 4 and Table 1 give their own.",
        *results.provenance(known.values(), "swept_rows"),
    ]
    cells = [lines[0].keys(), ["---"] * len(lines[0]), *(line.values() for line in lines)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in cells)
    return f"# The paper's claims, at {scale} scale\n\n{body}\n\n" + "\n".join(
        f"- {n}" for n in notes
    )
