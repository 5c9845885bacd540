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
    """classification, regression or multilabel, if the model does not tell."""
    threshold: Annotated[float | None, Option(None, float)]
    """Decide 1 above this probability of class 1, or above this quantity."""
    top_k: Annotated[float | None, Option(None, "COUNT|SHARE")]
    """Or select the highest scores: this many test rows, or this share."""


class OutputOptions(TypedDict, total=False):
    """These options say which output is audited, and how it is read and scored."""

    output: Annotated[str | int | None, Option(None, "NAME|INDEX")]
    """The audited output, if the model has several."""
    output_kind: Annotated[str, Option("auto")]
    """logits, probabilities or sigmoids, if the last layer does not tell."""
    loss: Annotated[str | None, Option(None)]
    """For a regression: mse, mae, poisson, pinball(0.9) or the like. Default: the model's own."""


class ProgressOption(TypedDict, total=False):
    """This option turns progress bars on or off."""

    progress: Annotated[bool | None, Option(None, bool)]
    """Draw progress bars. Default: on a terminal."""


class CompileOption(TypedDict, total=False):
    """This option says how the model is compiled."""

    compile: Annotated[str, Option("auto", str, one_of("auto", "xla", "graph"))]
    """xla, graph, or auto for XLA only where it is faster."""


class SeedOption(TypedDict, total=False):
    """This option seeds every random draw."""

    seed: Annotated[int, Option(0, int, whole(0, MAX_SEED))]
    """Draws all that is random, such as the candidates."""


class OutOption(TypedDict, total=False):
    """This option names the folder for the result."""

    out: Annotated[str | os.PathLike[str] | None, Option(None, "DIR")]
    """A folder for the result. The same call resumes there."""


class RunOptions(SeedOption, CompileOption, ProgressOption, total=False):
    """Most verbs take these options."""

    epsilon: Annotated[float | str, Option(0.01, "NUMBER|auto", checks.epsilon)]
    """How far a member's validation loss may exceed the model's."""


class GuardsOption(TypedDict, total=False):
    """This option sets the conditions on a member besides its loss."""

    guards: Annotated[str | Mapping[str, Any] | None, Option(None, _GUARDS, checks.guards)]
    """What a member must keep besides its loss: auto, strict, or how far each figure may fall."""


class SitesOption(TypedDict, total=False):
    """This option says where the model is varied."""

    sites: Annotated[str | Iterable[str] | None, Option(None, "A,B", checks.names)]
    """Where to vary the model: all, trainable, sensitive, kinds, or names of sites or layers."""


class CandidatesOption(TypedDict, total=False):
    """This option sets the size of the search."""

    candidates: Annotated[int | None, Option(None, int, whole(1, 1_000_000))]
    """How many models to try. Default: by the search and the model."""


class PreviousOption(TypedDict, total=False):
    """This option gives the model that is being replaced."""

    previous: Annotated[Any, Option(None, "MODEL|COLUMN")]
    """The model that yours replaces: that model, or its predictions."""


class RankingOptions(TypedDict, total=False):
    """These options control the feature ranking."""

    rank_features: Annotated[bool | None, Option(None, bool)]
    """Rank the features across the members. Default: for a table of up to 100 columns."""
    feature_names: Annotated[Sequence[str] | None, Option(None, None)]
    """A name for each input column of an array."""
    feature_groups: Annotated[Mapping[Any, Any] | None, Option(None, None)]
    """By a name, the columns that count as one feature."""
    patch_size: Annotated[int | None, Option(None, int)]
    """Rank an image's patches of this many pixels a side."""
    exhaustive_ranking: Annotated[bool, Option(False, bool)]
    """Rank by every member on every row, and not by a sample."""


class RecipeOptions(TypedDict, total=False):
    """These options give the compiled trainer its training recipe."""

    epochs: Annotated[int | None, Option(None, int, whole(1, 100_000))]
    """As for `fit`. With a patience, the most."""
    batch_size: Annotated[int | None, Option(None, int, whole(1, 10**9))]
    """As for `fit`."""
    patience: Annotated[int | None, Option(None, int, whole(0, 100_000))]
    """That of early stopping on the validation loss."""
    learning_rate: Annotated[float | None, Option(None, float, number(1e-30, 1000000.0))]
    """The one at the start. Default: the optimizer's."""
    validation_split: Annotated[float | None, Option(None, float, number(1e-6, 0.9))]
    """As for `fit`: the last share of the training rows, which it only watched."""
    start_from: Annotated[Any, Option(None, "FILE")]
    """For fine-tuning: the pretrained model, or its file."""


class SchedulerOption(TypedDict, total=False):
    """This option sends the work to a Dask cluster."""

    scheduler: Annotated[str | None, Option(None, "ADDRESS")]
    """A Dask scheduler to send the runs to. A sweep's workers must all reach its folder."""


class RefitOptions(SchedulerOption, total=False):
    """These options say how, how often and where the model is retrained."""

    refit: Annotated[Callable[..., Any] | None, Option(None, "FILE.py:NAME", checks.refit)]
    """Your own training: a function of (train, val, seed) that returns the fitted model."""
    retrainings: Annotated[float | None, Option(None, float, number(1e-06, 1000))]
    """The budget, in full trainings. Default: 4 to 32, by the size of the model or table."""
    new_rows: Annotated[float | None, Option(None, float, number(0, 1))]
    """The share of rows that new ones replace; to add a share a, a/(2+2a). Estimators: 0.1."""
    resample: Annotated[bool | None, Option(None, bool, checks.truth)]
    """Or train each run on a bootstrap sample of the rows."""
    jobs: Annotated[int | None, Option(None, int, checks.jobs)]
    """How many processes refit, or -1 for one on each core. Default: this one and its threads."""


class EffortOptions(CandidatesOption, SitesOption, GuardsOption, total=False):
    """These options set the scope and cost of a search."""

    search_rows: Annotated[int | None, Option(None, int, whole(1, 10**12))]
    """Guide the search by a sample of this many training rows."""
    precision: Annotated[str, Option("float32", str, one_of("float32", "bfloat16"))]
    """bfloat16 guides the search in low precision."""
    covariance: Annotated[str, Option("full")]
    """That of CMA-ES: full, dd or diagonal."""


class SearchOptions(TypedDict, total=False):
    """These options choose the search and its settings."""

    method: Annotated[str, Option("diverse", str, checks.method, brings=checks.settings_of)]
    """The search: diverse (the paper's), rays, aimed, or exact for a linear model."""
    latent_dim: Annotated[int | None, Option(None, int, whole(1, MAX_LATENT_DIM))]
    """For diverse: the size of z. Default: 8."""
    sigma0: Annotated[float | str, Option("auto", "NUMBER|auto")]
    """For diverse: the first step size of CMA-ES."""
    z0: Annotated[Any, Option("zeros")]
    """For diverse: its start. zeros, ones, seed_0 to seed_7, or a vector."""
    lam: Annotated[float, Option(0.5, float)]
    """For diverse: λ, the weight of TVD against hard disagreement."""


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
    """Refit on fewer rows, to tell if more would help. Default: in a review, where it is cheap."""


class AlternativesOption(TypedDict, total=False):
    """This option adds the user's own recipes to the search for a steadier model."""

    alternatives: Annotated[
        Mapping[str, Any] | None, Option(None, "FILE.py:NAME", checks.alternatives)
    ]
    """Other ways to train, by name: estimators, or functions like `refit`."""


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
    """What you need of the goal's figure. The cheapest model that reaches it may lie beyond ε."""
    size: Annotated[int | None, Option(None, int, whole(2, 500))]
    """For stability: the most runs to average. Default: half of the retrainings."""
    distil: Annotated[bool, Option(False, bool, checks.truth)]
    """For stability: one model of your own shape and cost, which has learnt from the ensemble."""
    strengths: Annotated[int, Option(12, int, whole(2, 100))]
    """How many to try, from a light pull at the goal to a hard one."""
    guards: Annotated[str | Mapping[str, Any] | None, Option("auto", _GUARDS, checks.guards)]
    """As for `audit`, but auto by default."""


class ReviewOptions(
    ForecastOptions, CandidatesOption, SitesOption, PreviousOption, AlternativesOption, total=False
):
    """`Study.review` takes these options."""

    name: Annotated[str | None, Option(None)]
    """What the page calls the model."""
    max: Annotated[Mapping[str, float] | None, Option(None, _LIMITS, checks.limits)]
    """Upper limits by figure, as for `check`. Without any, the page has a few defaults."""
    min: Annotated[Mapping[str, float] | None, Option(None, _LIMITS, checks.limits)]
    """Lower limits, likewise."""
    minutes: Annotated[float | None, Option(None, float, number(0.1, 10_000))]
    """The time to aim at. Refits then go by the clock. Default: fixed sizes, for about a minute."""
    goals: Annotated[str | Iterable[str] | None, Option(None, "A,B", checks.goals)]
    """Those of the better models. Default: stability, and with groups those that suit the task."""
    guards: Annotated[str | Mapping[str, Any] | None, Option("strict", _GUARDS, checks.guards)]
    """As for `audit`, but strict by default."""


class FlipOptions(RunOptions, SitesOption, GuardsOption, total=False):
    """`Study.flip` takes these options."""


class SweepOptions(
    EffortOptions, SchedulerOption, CompileOption, ProgressOption, OutOption, total=False
):
    """`Study.sweep` takes these options."""

    epsilon: Annotated[float | Iterable[float], Option(0.01, "NUMBERS")]
    """One value, or a list."""
    method: Annotated[str | Iterable[str], Option("diverse", "A,B")]
    """One value, or a list."""
    latent_dim: Annotated[int | Iterable[int], Option(8, "NUMBERS")]
    """One value, or a list."""
    sigma0: Annotated[float | str | Iterable[float | str], Option("auto", "NUMBERS")]
    """One value, or a list."""
    z0: Annotated[str | Iterable[str], Option("zeros", "A,B")]
    """One value, or a list."""
    lam: Annotated[float | Iterable[float], Option(0.5, "NUMBERS")]
    """One value, or a list."""
    seed: Annotated[int | Iterable[int], Option(0, "NUMBERS")]
    """One value, or a list."""
    tighter: Annotated[Iterable[float], Option((), "NUMBERS")]
    """Smaller ε at which each run is reported too."""
    keep_runs: Annotated[bool, Option(True, bool)]
    """Keep each whole run, and not only its lines of the table."""


class BarOptions(DataOptions, DecisionOptions, GuardsOption, total=False):
    """`from_models` and `compare` take these options, which decide the members and reference."""

    reference: Annotated[Any, Option(None, "NAME")]
    """The name of the model that the others are compared with."""
    epsilon: Annotated[float | None, Option(None, float)]
    """Admit the models within this of the best: in `score` if given, else in loss."""
    alpha: Annotated[float | None, Option(None, float)]
    """Or admit those whose `score` is at least this."""
    score: Annotated[Any, Option(None, ["accuracy"])]
    """accuracy, r2, or a function of (y, predictions) for which higher is better."""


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
    """Of two versions: the rows that the new one was fitted to, to retrain it on."""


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
