"""The options of the verbs. Each is declared here once, as `data/options.py` explains.

`diverse --help` reads this file, so it imports nothing that is slow to load.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from diverse_tf.data.options import REQUIRED, DataOptions, Option
from diverse_tf.errors import MAX_LATENT_DIM, MAX_SEED
from diverse_tf.workflows import checks
from diverse_tf.workflows.checks import number, one_of, whole

_GUARDS = Option(
    None,
    "What a member must keep besides its loss: auto, strict, or how far each figure may fall.",
    "auto|strict|none|A=0.02,B",
    checks.guards,
)


class DecisionOptions(TypedDict, total=False):
    task: Annotated[
        str, Option("auto", "classification, regression or multilabel, if the model does not tell.")
    ]
    threshold: Annotated[
        float | None,
        Option(None, "Decide 1 above this probability of class 1, or above this quantity.", float),
    ]
    top_k: Annotated[
        float | None,
        Option(
            None, "Or select the highest scores: this many test rows, or this share.", "COUNT|SHARE"
        ),
    ]


class OutputOptions(TypedDict, total=False):
    output: Annotated[
        str | int | None,
        Option(None, "The audited output, if the model has several.", "NAME|INDEX"),
    ]
    output_kind: Annotated[
        str, Option("auto", "logits, probabilities or sigmoids, if the last layer does not tell.")
    ]
    loss: Annotated[
        str | None, Option(None, "For a regression: mse or mae. Default: the model's own.")
    ]


class ProgressOption(TypedDict, total=False):
    progress: Annotated[
        bool | None, Option(None, "Draw progress bars. Default: on a terminal.", bool)
    ]


class CompileOption(TypedDict, total=False):
    compile: Annotated[
        str,
        Option(
            "auto",
            "xla, graph, or auto for XLA only where it is faster.",
            str,
            one_of("auto", "xla", "graph"),
        ),
    ]


class SeedOption(TypedDict, total=False):
    seed: Annotated[
        int, Option(0, "Draws all that is random, such as the candidates.", int, whole(0, MAX_SEED))
    ]


class OutOption(TypedDict, total=False):
    out: Annotated[
        str | os.PathLike[str] | None,
        Option(None, "A folder for the result. The same call resumes there.", "DIR"),
    ]


class RunOptions(SeedOption, CompileOption, ProgressOption, total=False):
    epsilon: Annotated[
        float | str,
        Option(
            0.01,
            "How far a member's validation loss may exceed the model's.",
            "NUMBER|auto",
            checks.epsilon,
        ),
    ]


class GuardsOption(TypedDict, total=False):
    guards: Annotated[str | Mapping[str, Any] | None, _GUARDS]


class SitesOption(TypedDict, total=False):
    sites: Annotated[
        str | Iterable[str] | None,
        Option(
            None,
            "Where to vary the model: all, trainable, kinds, or names of sites or layers.",
            "A,B",
            checks.names,
        ),
    ]


class CandidatesOption(TypedDict, total=False):
    candidates: Annotated[
        int | None,
        Option(
            None,
            "How many models to try. Default: by the search and the model.",
            int,
            whole(1, 1_000_000),
        ),
    ]


class PreviousOption(TypedDict, total=False):
    previous: Annotated[
        Any,
        Option(
            None,
            "What churn is measured against: a fitted model, or its predictions.",
            "MODEL|COLUMN",
        ),
    ]


class RankingOptions(TypedDict, total=False):
    rank_features: Annotated[
        bool | None,
        Option(
            None,
            "Rank the features across the members. Default: for a table of up to 100 columns.",
            bool,
        ),
    ]
    feature_names: Annotated[
        Sequence[str] | None, Option(None, "A name for each input column of an array.", None)
    ]
    feature_groups: Annotated[
        Mapping[Any, Any] | None,
        Option(None, "By a name, the columns that count as one feature.", None),
    ]
    patch_size: Annotated[
        int | None, Option(None, "Rank an image's patches of this many pixels a side.", int)
    ]
    exhaustive_ranking: Annotated[
        bool, Option(False, "Rank by every member on every row, and not by a sample.", bool)
    ]


class RecipeOptions(TypedDict, total=False):
    retrainings: Annotated[
        float | None,
        Option(
            None,
            "The budget, in full trainings. Default: about half a minute's worth.",
            float,
            number(1e-6, 1000),
        ),
    ]
    epochs: Annotated[
        int | None, Option(None, "As for `fit`. With a patience, the most.", int, whole(1, 100_000))
    ]
    batch_size: Annotated[int | None, Option(None, "As for `fit`.", int, whole(1, 10**9))]
    patience: Annotated[
        int | None,
        Option(None, "That of early stopping on the validation loss.", int, whole(0, 100_000)),
    ]
    learning_rate: Annotated[
        float | None,
        Option(None, "The one at the start. Default: the optimizer's.", float, number(1e-30, 1e6)),
    ]


class EffortOptions(CandidatesOption, SitesOption, GuardsOption, total=False):
    search_rows: Annotated[
        int | None,
        Option(
            None, "Guide the search by a sample of this many training rows.", int, whole(1, 10**12)
        ),
    ]
    precision: Annotated[
        str,
        Option(
            "float32",
            "bfloat16 guides the search in low precision.",
            str,
            one_of("float32", "bfloat16"),
        ),
    ]
    covariance: Annotated[str, Option("full", "That of CMA-ES: full, dd or diagonal.")]


class SearchOptions(TypedDict, total=False):
    method: Annotated[
        str,
        Option(
            "diverse",
            "The search: diverse (the paper's), rays or aimed.",
            str,
            checks.method,
            brings=checks.settings_of,
        ),
    ]
    latent_dim: Annotated[
        int | None,
        Option(None, "For diverse: the size of z. Default: 8.", int, whole(1, MAX_LATENT_DIM)),
    ]
    sigma0: Annotated[
        float | str, Option("auto", "For diverse: the first step size of CMA-ES.", "NUMBER|auto")
    ]
    z0: Annotated[
        Any, Option("zeros", "For diverse: its start. zeros, ones, seed_0 to seed_7, or a vector.")
    ]
    lam: Annotated[
        float, Option(0.5, "For diverse: λ, the weight of TVD against hard disagreement.", float)
    ]


class BoundOptions(DataOptions, DecisionOptions, OutputOptions, total=False):
    """What a `Study` settles once."""


class StudyOptions(BoundOptions, RunOptions, GuardsOption, PreviousOption, total=False):
    """The others are defaults for its verbs."""


class AuditOptions(
    RunOptions, SearchOptions, EffortOptions, RankingOptions, OutOption, total=False
):
    """Of `Study.audit`, and so on below."""


class ForecastOptions(RunOptions, RecipeOptions, RankingOptions, OutOption, total=False):
    resample: Annotated[
        bool, Option(False, "Also draw the training rows anew for each run.", bool, checks.truth)
    ]


class ImproveOptions(RunOptions, SitesOption, PreviousOption, OutOption, total=False):
    goal: Annotated[
        str,
        Option(
            REQUIRED,
            "selection_gap, tpr_gap, fpr_gap, equalized_odds, worst_group_error or churn.",
            str,
            checks.goal,
        ),
    ]
    strengths: Annotated[
        int,
        Option(
            12, "How many to try, from a light pull at the goal to a hard one.", int, whole(2, 100)
        ),
    ]
    guards: Annotated[str | Mapping[str, Any] | None, _GUARDS._replace(default="auto")]


class ReviewOptions(
    RunOptions, RecipeOptions, CandidatesOption, SitesOption, RankingOptions, OutOption, total=False
):
    name: Annotated[str | None, Option(None, "What the page calls the model.")]
    goals: Annotated[
        str | Iterable[str] | None,
        Option(None, "Those of the better models. Default: by the task.", "A,B", checks.goals),
    ]
    guards: Annotated[str | Mapping[str, Any] | None, _GUARDS._replace(default="strict")]


class FlipOptions(RunOptions, SitesOption, GuardsOption, total=False):
    pass


class SweepOptions(EffortOptions, CompileOption, ProgressOption, OutOption, total=False):
    epsilon: Annotated[float | Iterable[float], Option(0.01, "One value, or a list.", "NUMBERS")]
    method: Annotated[str | Iterable[str], Option("diverse", "One value, or a list.", "A,B")]
    latent_dim: Annotated[int | Iterable[int], Option(8, "One value, or a list.", "NUMBERS")]
    sigma0: Annotated[
        float | str | Iterable[float | str], Option("auto", "One value, or a list.", "NUMBERS")
    ]
    z0: Annotated[str | Iterable[str], Option("zeros", "One value, or a list.", "A,B")]
    lam: Annotated[float | Iterable[float], Option(0.5, "One value, or a list.", "NUMBERS")]
    seed: Annotated[int | Iterable[int], Option(0, "One value, or a list.", "NUMBERS")]
    tighter: Annotated[
        Iterable[float], Option((), "Smaller ε at which each run is reported too.", "NUMBERS")
    ]
    keep_runs: Annotated[
        bool, Option(True, "Keep each whole run, and not only its lines of the table.", bool)
    ]
    scheduler: Annotated[
        str | None, Option(None, "A Dask scheduler, whose workers all reach the folder.", "ADDRESS")
    ]


class BarOptions(DataOptions, DecisionOptions, GuardsOption, total=False):
    reference: Annotated[
        Any, Option(None, "The name of the model that the others are compared with.", "NAME")
    ]
    epsilon: Annotated[
        float | None,
        Option(
            None,
            "Admit the models within this of the best: in `score` if given, else in loss.",
            float,
        ),
    ]
    alpha: Annotated[
        float | None, Option(None, "Or admit those whose `score` is at least this.", float)
    ]
    score: Annotated[
        Any,
        Option(
            None,
            "accuracy, r2, or a function of (y, predictions) for which higher is better.",
            ["accuracy"],
        ),
    ]


class CompareOptions(
    BarOptions, RankingOptions, SeedOption, ProgressOption, OutOption, total=False
):
    pass


class AuditCall(BoundOptions, AuditOptions, total=False):
    """Of `dv.audit`, and so on below."""


class ForecastCall(BoundOptions, ForecastOptions, total=False):
    pass


class ImproveCall(BoundOptions, ImproveOptions, total=False):
    pass


class ReviewCall(BoundOptions, ReviewOptions, total=False):
    pass


class FlipCall(BoundOptions, FlipOptions, total=False):
    pass


class SweepCall(BoundOptions, SweepOptions, total=False):
    pass
