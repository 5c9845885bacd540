"""Write claims.md: a line for each of the paper's claims, and below that the evidence."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from experiments import results
from experiments.claims import CLAIMS, Claim
from experiments.evidence import NAMES, TRIALS, Evidence
from experiments.scales import BASE, SCALES, SITE_DEPTHS
from experiments.verdicts import (
    CONFIDENCE,
    EQUAL,
    FAILS,
    FOLDS,
    HOLDS,
    LEAST_SEEDS,
    LEAST_TO_RULE_OUT,
    MARGIN,
    MOST_SEEDS,
    OPEN,
    Above,
    Found,
    Part,
    Side,
    verdict_of,
)

_KEY = """\
Each comparison tests whether its first figure is higher than its second. *Our threshold* is a \
number that we chose to stand for the paper's words, such as 0.90 for "nearly all". The MLP is \
trained on MNIST, ResNet50 on PneumoniaMNIST, and VGG16 and the ViT on CIFAR-10.

| Term | Meaning |
| --- | --- |
| d | The size of the latent vector z that DIVERSE searches over. Each z is one *candidate* model. |
| z0, σ0 | The search's starting value of z, and its first step size. |
| λ | How the search measures disagreement: by changed decisions at 0, and by changed \
probabilities at 1. |
| ε, member, set | A candidate is a member of the Rashomon set if its validation loss is at most ε \
above the reference model's. A run has "a set" if it finds a member. |
| Rashomon ratio | The share of candidates that are members. |
| Site, ΔTVD | A site is a place in the network that z modulates. Its ΔTVD is how much a member's \
distance from the reference (the total variation distance of their probabilities) falls when that \
site is switched off. |

[The method](../../docs/reference/method.md#metrics) defines ambiguity, discrepancy, VPR and \
capacity."""

_RULE = f"""\
Each comparison claims that its first figure is higher than its second. Both are taken for each \
seed on one reference model and the same rows, and their mean difference (first minus second) gets \
a {CONFIDENCE:.0%} interval. The *margin* is the smallest difference that we count as material: \
{MARGIN:.0%} of the mean of the two figures. Against a threshold of ours, the margin is 0.

The first line that applies gives the verdict.

| Verdict | Condition |
| --- | --- |
| {EQUAL} | The whole interval lies between minus the margin and plus the margin. |
| {HOLDS} | The whole interval lies above 0. |
| {FAILS} | The interval's upper end is at most the margin. That rules out a material lead for \
the first figure, even if the interval includes 0. |
| {OPEN} | The interval includes 0 and also reaches above the margin, or there are fewer than \
{LEAST_SEEDS} seeds. |"""

_FINE_PRINT = f"""\
- A claim holds only if all its comparisons do. One that does not hold, or shows no difference, \
decides it. The intervals are not corrected for their number.
- One run can settle whether a set exists. Without such a run, "always" and "never" need \
{LEAST_SEEDS} runs, and rejecting "there is one" needs {LEAST_TO_RULE_OUT}.
- The *trials* allow for the test rows by a jackknife over {FOLDS} folds. The *study*, which is \
behind the figures, kept only totals. So its test rows count at their worst possible variance, or, \
for λ and ΔTVD, not at all. The trials are used wherever they have enough seeds.
- No interval covers the choice of the reference model, or of the validation rows.
- ε is {BASE["epsilon"]} unless another is named. An empty set counts as 0, and a set of fewer \
than two members has no VPR."""


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def figure(part: Part) -> str:
    """Return a comparison's two figures, in words."""
    if not part.seeds:
        return f"{part.subject}: not run"
    if isinstance(part, Found):
        return f"{part.subject}: a set in {part.with_a_set} of {part.seeds} runs"
    sides = zip((part.high, part.low), part.pairs.mean(), strict=True)
    high, low = (
        f"{mean:{part.form}} ({side.name if isinstance(side, Side) else 'our threshold'})"
        for side, mean in sides
    )
    return f"{part.subject}: {high} against {low}"


def _evidence_line(part: Part, lead: str = "") -> list[str]:
    difference = ""
    if isinstance(part, Above) and part.seeds >= LEAST_SEEDS:
        mean, lower, upper = (format(x, f"+{part.form}") for x in (part.difference, *part.interval))
        difference = f"{mean} ({lower} to {upper})"
    return [lead + figure(part), difference, f"{part.seeds}, {part.sides[0].source}", part.verdict]


def _summary_line(number: int, claim: Claim, parts: Sequence[Part]) -> list[str]:
    verdict = verdict_of(parts)
    telling = next(part for part in parts if part.verdict == verdict)
    return [
        str(number),
        claim.text,
        verdict if verdict == HOLDS else f"**{verdict}**",
        figure(telling),
    ]


def remedy(part: Part) -> list[str]:
    """Return how many seeds of the trials would decide an open comparison, and their CPU time."""
    needed, note = part.seeds_needed(), ""
    if needed is None:
        needed, note = (
            part.seeds_needed(with_more_rows=True),
            ", but only if the test set is also enlarged",
        )
    if needed is None:
        needed, note = MOST_SEEDS, " would not be enough"
    costs = {run: seconds for side in part.sides for run, seconds in side.costs.items()}
    done = part.seeds if part.sides[0].source == TRIALS else 0
    seconds = (needed - done) * sum(costs.values())
    if not costs or math.isnan(seconds):
        time = "Not timed"
    else:
        time = f"{seconds / 3600:,.0f} h" if seconds > 7200 else f"{math.ceil(seconds / 60)} min"
    return [f"{needed:,}{note}", ", ".join(costs), time]


def _open_claims(judged: Sequence[Sequence[Part]]) -> Iterator[str]:
    lines = [
        [str(number), figure(part), *remedy(part)]
        for number, parts in enumerate(judged, 1)
        if verdict_of(parts) == OPEN
        for part in parts
        if part.verdict == OPEN
    ]
    if lines:
        yield "## What would decide the open claims"
        yield (
            "These counts assume that the difference and its spread stay as they are, so they are "
            "rough. The time of a run that has not been made is scaled from the costs of a row. "
            "`python -m experiments.trials NETWORK --seeds N --only RUN` adds seeds."
        )
        yield table(
            ["", "Comparison", "Total seeds needed", "Runs", "CPU time still needed"], lines
        )


def _worked_example(judged: Sequence[Sequence[Part]]) -> Iterator[str]:
    """Explain the first comparison that fails although its interval includes 0, if there is one."""
    for number, parts in enumerate(judged, 1):
        for part in parts:
            if isinstance(part, Above) and part.verdict == FAILS and part.interval[1] > 0:
                lower, upper = (format(end, f"+{part.form}") for end in part.interval)
                yield (
                    f"For example, claim {number} has an interval of {lower} to {upper}, and a "
                    f"margin of {part.margin:{part.form}}. The interval includes 0, so the runs do "
                    f"not show which figure is higher. But even the best case for the claim, "
                    f'{upper}, is less than the margin. So the verdict is "{FAILS}" rather than '
                    f'"{OPEN}".'
                )
                return


def _trial_notes(scale: str) -> Iterator[str]:
    for network in SITE_DEPTHS:
        on, plan = Evidence(scale, network), SCALES[scale][network].trials
        references = on.table("references").to_dict("records")
        if references:
            models = "; ".join(
                f"{r['accuracy']:.1%} accurate, on {r['hardware']}" for r in references
            )
            searches = ". ".join(
                f"The search named `{name}` uses "
                + ", ".join(f"`{key}={value}`" for key, value in options.items())
                for name, options in plan.searches.items()
                if name in set(on.table("trials")["run"])
            )
            tested = f"up to {plan.test_rows:,}" if plan.test_rows else "all"
            searched = f"{plan.search_rows:,}" if plan.search_rows else "all"
            yield (
                f"{on.name}: m = {plan.m}, with {searched} search rows, all validation rows and "
                f"{tested} test rows. {searches}. Reference: {models}."
            )


def _bfloat16_lines(scale: str) -> Iterator[list[str]]:
    for network in SITE_DEPTHS:
        costs = Evidence(scale, network).table("costs")
        if not costs.empty:
            speed = costs["DIVERSE"].sum() / costs["DIVERSE in bfloat16"].sum()
            least = costs["rank_correlation"].min()
            yield [NAMES[network], f"{speed:.2f}", f"{least:.2f}", costs["hardware"].iloc[0]]


def _runs(scale: str) -> Iterator[str]:
    yield "## The runs"
    if notes := list(_trial_notes(scale)):
        yield (
            "**The trials** (`make trials`) give every method m candidates. For a search, these "
            "are drawn at random from all that it tried. For retraining, they are new for each "
            "seed. The searches named `loose` and `tight` compare a large ε with a small one, for "
            "claim 2."
        )
        yield "\n".join(f"- {note}" for note in notes)
    yield (
        "**The study** (`make studies`) has reference models of its own, and its sweeps use the "
        "rows below. It compares methods as in [Figure 4](figure4.png), at the settings of "
        "[our Table 3](table3.md), which may differ from the paper's."
    )
    sizes = (f"{SCALES[scale][name].compared} for {NAMES[name]}" for name in SITE_DEPTHS)
    yield f"There, m is {', '.join(sizes)}. A search that is cut short may miss a set."
    abouts = results.read_abouts(scale, NAMES).values()
    yield "\n".join(f"- {note}" for note in results.provenance(abouts, "swept_rows"))
    if lines := list(_bfloat16_lines(scale)):
        yield (
            "**The costs** (`make costs`) are CPU time without compiling, scaled from a sample to "
            "all training and validation rows. Retraining counts only the steps of `fit`, for the "
            "epochs of one whole retraining where that was timed, and otherwise the fewest that "
            "early stopping allows. So it is a lower bound, which can only confirm a claim."
        )
        yield (
            "The same command tests whether bfloat16 can guide a search. It scores the candidates "
            f"of {LEAST_SEEDS} first generations in both bfloat16 and float32, and compares the "
            "two orders by Spearman's correlation, where 1 means the same order. Members are "
            "always admitted in float32."
        )
        agreement = f"Agreement on the candidates' order (lowest of {LEAST_SEEDS} generations)"
        header = ["", "Times as fast in bfloat16", agreement, "Hardware"]
        yield table(header, lines)


def claims_page(scale: str) -> str:
    """Return the page as Markdown, from the stored results of this scale alone."""
    judged = [claim.judged(scale) for claim in CLAIMS]
    numbered = list(zip(range(1, len(CLAIMS) + 1), CLAIMS, judged, strict=True))
    counts = Counter(map(verdict_of, judged))
    tally = ". ".join(f"{verdict}: {counts[verdict]}" for verdict in (HOLDS, FAILS, EQUAL, OPEN))
    blocks = [
        f"# The paper's claims, at {scale} scale",
        f"{tally}. A verdict is on [these runs](#the-runs), by [one rule](#the-rule). Runs that "
        "are smaller than the paper's cannot refute what it found at full size.",
        table(["", "Claim", "Verdict", "One figure"], (_summary_line(*each) for each in numbered)),
        _KEY,
        *_open_claims(judged),
        "## The rule",
        _RULE,
        *_worked_example(judged),
        _FINE_PRINT,
        "## The evidence",
    ]
    for number, claim, parts in numbered:
        lines = [_evidence_line(part) for part in parts]
        for variant in claim.variants:
            lines += [_evidence_line(part, f"*{variant.text}.* ") for part in variant.judged(scale)]
        blocks.append(f"**{number}. {claim.text}** ({claim.paper})")
        blocks.append(table(["Comparison", "Difference (interval)", "Seeds", "Verdict"], lines))
    return "\n\n".join([*blocks, *_runs(scale)])
