"""Reviews that are drawn at random, with a fault in each. None may pass."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier

from tests.verdict.made import COLUMNS, applicants, linear, review, splits, statuses


def missing_forecast(rng):
    """The training rows are not the model's."""
    tables = splits(seed=rng.integers(99))
    return tables, linear(applicants(int(rng.integers(100, 400)), 1, shift=1.5)), {}


def another_training(rng):
    strength = 10 ** rng.uniform(-3, -2)

    def refit(train, val, seed):
        return linear(train.sample(frac=0.9, random_state=seed), C=strength)

    return splits(seed=rng.integers(99)), None, {"refit": refit}


def few_test_rows(rng):
    return splits(int(rng.integers(10, 60)), seed=rng.integers(99)), None, {}


def tiny_group_that_is_never_selected(rng):
    tables = splits(seed=rng.integers(99), women=rng.uniform(0.006, 0.012), gap=6)
    return tables, None, {"groups": "sex", "favourable": "yes"}


def unfair_on_a_rare_decision(rng):
    tables = splits(seed=rng.integers(99), shift=rng.choice([-5, 7]), gap=rng.uniform(0.6, 1))
    return tables, None, {"groups": "sex"}


def unsteady_rare_class(rng):
    tables = splits(8000, seed=rng.integers(99), shift=rng.choice([-5, 5]), slope=1.5)
    model = LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1)
    return tables, model.fit(tables[0][COLUMNS], tables[0]["y"]), {}


def short_list(rng):
    tables = splits(seed=rng.integers(99), slope=1)
    model = LGBMClassifier(n_estimators=40, verbose=-1, n_jobs=1)
    return (
        tables,
        model.fit(tables[0][COLUMNS], tables[0]["y"]),
        {"top_k": int(rng.integers(5, 60))},
    )


def constant_model(rng):
    tables = splits(seed=rng.integers(99), shift=rng.choice([-3, 3]))
    return tables, linear(tables[0], C=10 ** rng.uniform(-7, -5)), {"groups": "sex"}


def leaked_rows(rng):
    train, val, test = splits(seed=rng.integers(99))
    train = train.sample(4000, replace=True, random_state=0).reset_index(drop=True)
    count = int(rng.integers(300, 1500))
    test.iloc[:count] = train.iloc[:count].to_numpy()
    return [train, val, test], None, {}


FAULTS = [
    *(missing_forecast, another_training, few_test_rows, tiny_group_that_is_never_selected),
    *(unfair_on_a_rare_decision, unsteady_rare_class, short_list, constant_model, leaked_rows),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("fault", FAULTS)
def test_no_broken_review_passes(fault, seed):
    tables, model, options = fault(np.random.default_rng([seed, FAULTS.index(fault)]))
    result = review(tables, model, **options)
    assert not result.summary["limits"]["passed"] and not result.check()
    assert "Sign this review" not in repr(result)
    for line in result.summary["limits"]["lines"]:
        assert (line["status"] == "undecided") == bool(line["to_decide"])
    assert result.check().table["status"].tolist()[-len(statuses(result)) :] == [
        *statuses(result).values()
    ]


@pytest.mark.parametrize("seed", range(8))
def test_swapping_the_two_labels_never_changes_a_verdict(seed):
    rng = np.random.default_rng(seed)
    world = {"shift": rng.uniform(-6, 6), "gap": rng.choice([0, 0.15, 1])}
    world["women"] = rng.choice([0.01, 0.2, 0.5])
    tables = splits(int(rng.choice([300, 4000])), seed, **world)
    verdicts = []
    for names in ({"yes": 1, "no": 0}, {"yes": 0, "no": 1}):
        coded = [table.assign(y=table["y"].map(names)) for table in tables]
        result = review(coded, groups="sex", favourable=names["yes"] if seed % 2 else None)
        figures = {line["figure"]: line["value"] for line in result.summary["limits"]["lines"]}
        del figures["discrepancy"]  # the search draws other directions
        [guard] = [own for own in result.summary["guards"] if own["figure"] == "selection_rate"]
        verdicts.append((statuses(result), figures, guard))
    (first, figures, guard), (second, others, other_guard) = verdicts
    assert first == second and figures == pytest.approx(others, abs=2e-3)
    assert guard["lowest"] == pytest.approx(1 - other_guard["highest"], abs=1e-3)
