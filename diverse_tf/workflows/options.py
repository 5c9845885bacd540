"""This module declares each option of the verbs once, as `data/options.py` explains.

`diverse --help` reads this file, so it imports nothing that is slow to load.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from diverse_tf.data.options import REQUIRED, DataOptions, Option, read_help
from diverse_tf.errors import MAX_LATENT_DIM, MAX_SEED
from diverse_tf.workflows import checks
from diverse_tf.workflows.checks import number, one_of, whole

_LIMITS = "FIGURE=LIMIT..."
_GUARDS = "auto|strict|none|A=0.02,B"


class DecisionOptions(TypedDict, total=False):
    """These options say how a model's output becomes a decision."""

    task: Annotated[str, Option("auto")]
    """classification, regression or multilabel, if this cannot be inferred from the model."""
    threshold: Annotated[float | None, Option(None, float)]
    """Decide 1 when the probability of class 1, or a regression's prediction, is above this."""
    top_k: Annotated[float | None, Option(None, "COUNT|SHARE")]
    """Decide 1 for the highest scores, in place of a threshold: a count or share of test rows."""


class OutputOptions(TypedDict, total=False):
    """These options say which output is audited, and how it is read and scored."""

    output: Annotated[str | int | None, Option(None, "NAME|INDEX")]
    """The name or index of the output to audit, if the model has several."""
    output_kind: Annotated[str, Option("auto")]
    """logits, probabilities or sigmoids, if this cannot be inferred from the last layer."""
    loss: Annotated[str | None, Option(None)]
    """A regression's loss, such as mse, mae, poisson or pinball(0.9). Default: the model's own."""


class ProgressOption(TypedDict, total=False):
    """This option turns progress bars on or off."""

    progress: Annotated[bool | None, Option(None, bool)]
    """Show progress bars. Default: only in a terminal."""


class CompileOption(TypedDict, total=False):
    """This option says how the model is compiled."""

    compile: Annotated[str, Option("auto", str, one_of("auto", "xla", "graph"))]
    """How to compile a Keras model: xla, graph, or auto to use XLA only where it is faster."""


class SeedOption(TypedDict, total=False):
    """This option seeds every random draw."""

    seed: Annotated[int, Option(0, int, whole(0, MAX_SEED))]
    """The seed for all random draws."""


class OutOption(TypedDict, total=False):
    """This option names the folder for the result."""

    out: Annotated[str | os.PathLike[str] | None, Option(None, "DIR")]
    """The folder to save the result in. Repeating an interrupted call resumes it from there."""


class RunOptions(SeedOption, CompileOption, ProgressOption, total=False):
    """Most verbs take these options."""

    epsilon: Annotated[float | str, Option(0.01, "NUMBER|auto", checks.epsilon)]
    """How far an equally good model's validation loss may exceed your model's, or auto."""


class GuardsOption(TypedDict, total=False):
    """This option sets the conditions on a member besides its loss."""

    guards: Annotated[str | Mapping[str, Any] | None, Option(None, _GUARDS, checks.guards)]
    """Metrics an equally good model must also keep: auto, strict, or each one's allowed drop."""


class SitesOption(TypedDict, total=False):
    """This option says where the model is varied."""

    sites: Annotated[str | Iterable[str] | None, Option(None, "A,B", checks.names)]
    """Where to vary a network: all, trainable, sensitive, layer kinds, or site or layer names."""


class CandidatesOption(TypedDict, total=False):
    """This option sets the size of the search."""

    candidates: Annotated[int | None, Option(None, int, whole(1, 1_000_000))]
    """How many models the search tries. The default depends on the search and the model."""


class PreviousOption(TypedDict, total=False):
    """This option gives the model that is being replaced."""

    previous: Annotated[Any, Option(None, "MODEL|COLUMN")]
    """The model that yours replaces, or that model's predictions."""


class RankingOptions(TypedDict, total=False):
    """These options control the feature ranking."""

    rank_features: Annotated[bool | None, Option(None, bool)]
    """Rank features across the equally good models. Default: for tables of up to 100 columns."""
    feature_names: Annotated[Sequence[str] | None, Option(None, None)]
    """A name for each input column of an array."""
    feature_groups: Annotated[Mapping[Any, Any] | None, Option(None, None)]
    """Columns to rank together as one feature, as a mapping from a name to the columns."""
    patch_size: Annotated[int | None, Option(None, int)]
    """Rank square image patches with this many pixels on a side."""
    exhaustive_ranking: Annotated[bool, Option(False, bool)]
    """Measure feature importance for every model on every row, instead of on a sample."""


class RecipeOptions(TypedDict, total=False):
    """These options give the compiled trainer its training recipe."""

    epochs: Annotated[int | None, Option(None, int, whole(1, 100_000))]
    """The number of epochs in your training, or the maximum if it stops early."""
    batch_size: Annotated[int | None, Option(None, int, whole(1, 10**9))]
    """The batch size of your training."""
    patience: Annotated[int | None, Option(None, int, whole(0, 100_000))]
    """The patience of your early stopping on the validation loss, in epochs."""
    learning_rate: Annotated[float | None, Option(None, float, number(1e-30, 1000000.0))]
    """The initial learning rate of your training. Default: the optimizer's."""
    validation_split: Annotated[float | None, Option(None, float, number(1e-6, 0.9))]
    """The `validation_split` that you gave to `fit`: the last share of rows, not trained on."""
    start_from: Annotated[Any, Option(None, "FILE")]
    """For a fine-tuned model: the pretrained model that training starts from, or its file."""


class SchedulerOption(TypedDict, total=False):
    """This option sends the work to a Dask cluster."""

    scheduler: Annotated[str | None, Option(None, "ADDRESS")]
    """The address of a Dask scheduler to run on. A sweep's workers need access to its folder."""


class RefitOptions(SchedulerOption, total=False):
    """These options say how, how often and where the model is retrained."""

    refit: Annotated[Callable[..., Any] | None, Option(None, "FILE.py:NAME", checks.refit)]
    """Your training function, which takes (train, val, seed) and returns a fitted model."""
    retrainings: Annotated[float | None, Option(None, float, number(1e-06, 1000))]
    """How many full retrainings to spend. Default: 4 to 32, by the size of the model or table."""
    new_rows: Annotated[float | None, Option(None, float, number(0, 1))]
    """The share of rows that each retraining replaces. Default: 0.1; 0 for networks and `refit`."""
    resample: Annotated[bool | None, Option(None, bool, checks.truth)]
    """Retrain on bootstrap samples of the training rows, instead of using `new_rows`."""
    jobs: Annotated[int | None, Option(None, int, checks.jobs)]
    """How many processes retrain, or -1 for one per core. Default: threads in this process."""


class EffortOptions(CandidatesOption, SitesOption, GuardsOption, total=False):
    """These options set the scope and cost of a search."""

    search_rows: Annotated[int | None, Option(None, int, whole(1, 10**12))]
    """Guide the search with a sample of this many training rows, to save time."""
    precision: Annotated[str, Option("float32", str, one_of("float32", "bfloat16"))]
    """The precision of the passes that guide the search: float32 or bfloat16."""
    covariance: Annotated[str, Option("full")]
    """For the diverse search: the covariance matrix of CMA-ES, one of full, dd or diagonal."""


class SearchOptions(TypedDict, total=False):
    """These options choose the search and its settings."""

    method: Annotated[str, Option("diverse", str, checks.method, brings=checks.settings_of)]
    """The search: diverse (from the DIVERSE paper), rays, aimed, or exact for a linear model."""
    latent_dim: Annotated[int | None, Option(None, int, whole(1, MAX_LATENT_DIM))]
    """For the diverse search: the length of the latent vector z. Default: 8."""
    sigma0: Annotated[float | str, Option("auto", "NUMBER|auto")]
    """For the diverse search: the initial step size of CMA-ES."""
    z0: Annotated[Any, Option("zeros")]
    """For the diverse search: the initial z. One of zeros, ones, seed_0 to seed_7, or a vector."""
    lam: Annotated[float, Option(0.5, float)]
    """For the diverse search: λ, the weight of changed probabilities against changed decisions."""


class BoundOptions(DataOptions, DecisionOptions, OutputOptions, total=False):
    """A `Study` fixes these options once, for all its verbs."""


class StudyOptions(BoundOptions, RunOptions, GuardsOption, PreviousOption, total=False):
    """`Study` takes these options. Those beyond `BoundOptions` are defaults for its verbs."""


class AuditOptions(
    RunOptions, SearchOptions, EffortOptions, RankingOptions, OutOption, total=False
):
    """`Study.audit` takes these options."""


class ForecastOptions(
    RunOptions, RefitOptions, RecipeOptions, RankingOptions, OutOption, total=False
):
    """`Study.forecast` takes these options."""

    learning_curve: Annotated[bool | None, Option(None, bool, checks.truth)]
    """Retrain on fewer rows to see if more data would help. Default: in a review, if cheap."""


class AlternativesOption(TypedDict, total=False):
    """This option adds the user's own recipes to the search for a steadier model."""

    alternatives: Annotated[
        Mapping[str, Any] | None, Option(None, "FILE.py:NAME", checks.alternatives)
    ]
    """Other ways to train a steadier model, by name: estimators, or functions like `refit`."""


class ImproveOptions(
    RunOptions,
    RefitOptions,
    RecipeOptions,
    SitesOption,
    PreviousOption,
    AlternativesOption,
    OutOption,
    total=False,
):
    """`Study.improve` takes these options."""

    goal: Annotated[str, Option(REQUIRED, str, checks.goal)]
    """What to lower, such as stability, negative_flips, churn, selection_gap or equalized_odds."""
    at_most: Annotated[float | None, Option(None, "SHARE", number(0, 1))]
    """The value that the goal's metric must reach, even if the loss then rises beyond epsilon."""
    size: Annotated[int | None, Option(None, int, whole(2, 500))]
    """For stability: the most models to average. Default: up to half of the retrainings."""
    distil: Annotated[bool, Option(False, bool, checks.truth)]
    """For stability: train one model with your architecture to imitate the ensemble."""
    strengths: Annotated[int, Option(12, int, whole(2, 100))]
    """How many trade-offs between the goal and the loss to try, from mild to strong."""
    guards: Annotated[str | Mapping[str, Any] | None, Option("auto", _GUARDS, checks.guards)]
    """Metrics a better model must keep: auto, strict, none, or each one's allowed drop."""


class ReviewOptions(
    ForecastOptions, CandidatesOption, SitesOption, PreviousOption, AlternativesOption, total=False
):
    """`Study.review` takes these options."""

    name: Annotated[str | None, Option(None)]
    """The model's name in the report."""
    max: Annotated[Mapping[str, float] | None, Option(None, _LIMITS, checks.limits)]
    """Upper limits by metric, such as expected_churn. Without any limits, defaults apply."""
    min: Annotated[Mapping[str, float] | None, Option(None, _LIMITS, checks.limits)]
    """Lower limits by metric."""
    minutes: Annotated[float | None, Option(None, float, number(0.1, 10_000))]
    """A time budget, which sets the number of retrainings. Default: fixed sizes, about a minute."""
    goals: Annotated[str | Iterable[str] | None, Option(None, "A,B", checks.goals)]
    """The goals for better models. Default: stability, plus fairness goals if there are groups."""
    guards: Annotated[str | Mapping[str, Any] | None, Option("strict", _GUARDS, checks.guards)]
    """Metrics an equally good model must also keep: strict, auto, none, or allowed drops."""


class FlipOptions(RunOptions, SitesOption, GuardsOption, total=False):
    """`Study.flip` takes these options."""


class SweepOptions(
    EffortOptions, SchedulerOption, CompileOption, ProgressOption, OutOption, total=False
):
    """`Study.sweep` takes these options."""

    epsilon: Annotated[float | Iterable[float], Option(0.01, "NUMBERS")]
    """The values to try for the allowed rise in validation loss."""
    method: Annotated[str | Iterable[str], Option("diverse", "A,B")]
    """The searches to try: diverse, rays or aimed."""
    latent_dim: Annotated[int | Iterable[int], Option(8, "NUMBERS")]
    """For the diverse search: the lengths of the latent vector z to try."""
    sigma0: Annotated[float | str | Iterable[float | str], Option("auto", "NUMBERS")]
    """For the diverse search: the initial step sizes to try."""
    z0: Annotated[str | Iterable[str], Option("zeros", "A,B")]
    """For the diverse search: the starting points to try."""
    lam: Annotated[float | Iterable[float], Option(0.5, "NUMBERS")]
    """For the diverse search: the values of λ to try."""
    seed: Annotated[int | Iterable[int], Option(0, "NUMBERS")]
    """The seeds to try."""
    tighter: Annotated[Iterable[float], Option((), "NUMBERS")]
    """Smaller values of epsilon at which to report each run too."""
    keep_runs: Annotated[bool, Option(True, bool)]
    """Keep each run's folder, and not only its rows in the sweep's table."""


class BarOptions(DataOptions, DecisionOptions, GuardsOption, total=False):
    """`from_models` and `compare` take these options, which decide the members and reference."""

    reference: Annotated[Any, Option(None, "NAME")]
    """The name of the model that the others are compared with."""
    epsilon: Annotated[float | None, Option(None, float)]
    """Count models this close to the best as equally good: in `score` if given, else in loss."""
    alpha: Annotated[float | None, Option(None, float)]
    """Count models whose `score` is at least this as equally good, instead of using epsilon."""
    score: Annotated[Any, Option(None, ["accuracy"])]
    """How to score models: accuracy, r2, or a function of (y, predictions). Higher is better."""


class CompareOptions(
    BarOptions,
    RankingOptions,
    RefitOptions,
    RecipeOptions,
    SeedOption,
    ProgressOption,
    OutOption,
    total=False,
):
    """`compare` takes these options."""

    train: Annotated[Any, Option(None, None)]
    """When comparing two versions: the new version's training rows, used to retrain it."""


class AuditCall(BoundOptions, AuditOptions, total=False):
    """`dv.audit` takes these options."""


class ForecastCall(BoundOptions, ForecastOptions, total=False):
    """`dv.forecast` takes these options."""


class ImproveCall(BoundOptions, ImproveOptions, total=False):
    """`dv.improve` takes these options."""


class ReviewCall(BoundOptions, ReviewOptions, total=False):
    """`dv.review` takes these options."""


class FlipCall(BoundOptions, FlipOptions, total=False):
    """`dv.flip` takes these options."""


class SweepCall(BoundOptions, SweepOptions, total=False):
    """`dv.sweep` takes these options."""


read_help(__name__)
