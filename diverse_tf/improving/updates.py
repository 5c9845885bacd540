"""Make candidates that lie between the previous model and the new one.

A candidate's *share* is the weight of the previous model in it. Each is a join of the two models,
or a student that learns from a blend of their scores.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from diverse_tf.improving.alternatives import JOINED, TAUGHT, UNTAUGHT, Alternatives
from diverse_tf.improving.goals import CHURN, NEGATIVE_FLIPS
from diverse_tf.improving.training import FIRST_STUDENT, Builder
from diverse_tf.models.joining import Join
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel
from diverse_tf.models.retrainer import SoftTargets
from diverse_tf.models.rows import Advance
from diverse_tf.sets.admission import Admission

# The lowest and the highest share. None comes near 1, which would only copy the previous model.
# A student smooths what it learns, so it keeps more of the gain at a share than a join does.
JOIN_SHARES = {CHURN: (0.1, 0.8), NEGATIVE_FLIPS: (0.1, 0.55)}
STUDENT_SHARES = {CHURN: (0.4, 0.8), NEGATIVE_FLIPS: (0.35, 0.65)}
# With `at_most`, the least loss that reaches the user's figure wins, so a copy has no advantage.
HIGHEST_SHARE = 0.95

_RUNS = "the retrainings"
_MODEL = "your model"


def joins(
    join: Join, model: Model, admission: Admission, shares: np.ndarray, advance: Advance
) -> Alternatives:
    """Return the user's `model`, joined with the previous one at each of the `shares`.

    Each candidate is judged by its own predictions, so the figures are those of the model that is
    handed over. `advance` is called for each on the validation rows.
    """
    # In a small forest, several shares come to the same numbers of trees.
    real_shares, firsts = np.unique([*map(join.nearest_share, shares)], return_index=True)
    shares = shares[firsts]

    def predict(split: str) -> np.ndarray:
        inputs = admission.data.splits[split].inputs
        predictions = []
        for share in shares:
            predictions.append(model.twin(join.at(share), inputs).predict(inputs))
            if split == "val":
                advance(1)
        return np.array(predictions, np.float32)

    def about_chosen(candidate: int, _: np.ndarray) -> dict[str, Any]:
        return {"trees": {"before": join.trees(None), "after": join.trees(shares[candidate])}}

    columns = {
        "strength": real_shares,
        "differs": [f"joined with the previous model, at {share:.0%}" for share in real_shares],
    }
    candidates = Alternatives.predicting(
        JOINED, admission, columns, predict, lambda candidate: join.at(shares[candidate])
    )
    made = f"{len(shares)} weighted means of your model and the previous one were made"
    facts = {"made": f"{made} by matching their columns"}
    return replace(candidates, facts=facts, about_chosen=about_chosen)


def students(
    builder: Builder,
    previous: AdaptedModel,
    mean: AdaptedModel | None,
    shares: np.ndarray,
    advance: Advance,
) -> Alternatives:
    """Train students on blends of the `previous` model and the refits, to serve as candidates.

    There is one for each of the `shares`, and they start from the previous model if they can. Two
    more learn from the user's model in place of the refits, since the rule is set around it. The
    last candidate is any plain `mean` of that model and the previous one.
    """
    inputs = builder.distillation_inputs(FIRST_STUDENT, None)
    previous_scores = previous.predict(inputs)
    scores = {_RUNS: builder.scores(inputs, builder.refits), _MODEL: builder.scores(inputs, [])}
    teachers = [_RUNS] * len(shares) + [_MODEL] * 2
    shares = np.append(shares, [shares[0], shares.mean()])
    targets = []
    differs = []
    for number, (teacher, share) in enumerate(zip(teachers, shares, strict=True), FIRST_STUDENT):
        mixed = ((1 - share) * scores[teacher] + share * previous_scores).astype(np.float32)
        targets.append(SoftTargets(inputs, mixed, previous.wrapped, number))
        differs.append(f"learnt from {teacher} and from the previous model, at {share:.0%}")
    trained = builder.students(targets, advance)
    if mean is not None:
        shares = np.append(shares, 0.5)
        teachers.append(UNTAUGHT)
        differs.append("averaged with the previous model")
    columns = {"strength": shares, "teacher": teachers, "differs": differs}
    candidates = builder.of_students(TAUGHT, trained, columns, mean)
    made = f"{len(shares)} models were made of the previous one, yours and "
    made += f"{len(builder.refits)} retrainings"
    return replace(candidates, facts={**candidates.facts, "made": made})
