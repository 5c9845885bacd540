import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from diverse_tf.reasons.cells import Columns, typical_rows
from diverse_tf.reasons.effects import Effects
from diverse_tf.reasons.shapley import Design
from diverse_tf.reasons.shared import Reasons, are_shared, leading_on_side


def score(cells):
    """It ignores the last column."""
    [x] = cells
    return np.tanh(x[:, 0] * x[:, 1] + x[:, 2:-1].sum(axis=1))[None, :, None]


def values(design, cases, background):
    columns = Columns({str(k): [k] for k in range(cases.shape[1])})
    [[scores]] = design.scores(score, columns, [cases], [background], np.zeros(len(cases), int))
    if not design.is_exact:
        np.testing.assert_allclose(
            design.steps(scores).mean(axis=1), design.values(scores), atol=1e-9
        )
    return design.values(scores)


@given(seed=st.integers(0, 2**32), width=st.integers(3, 7))
def test_sampled_values_add_up_spare_an_ignored_column_and_near_the_exact_ones(seed, width):
    rng = np.random.default_rng(seed)
    cases, background = rng.normal(size=(3, width)), rng.normal(size=(5, width))
    found = values(Design.sampled(width, 5, 200, rng), cases, background)
    gap = score([cases])[0, :, 0] - score([background]).mean()
    np.testing.assert_allclose(found.sum(axis=1), gap, atol=1e-9)
    np.testing.assert_allclose(found[:, -1], 0, atol=1e-12)
    np.testing.assert_allclose(found, values(Design.exact(width, 5), cases, background), atol=0.08)


def test_a_few_typical_rows_stand_for_all_better_than_random_ones():
    rng = np.random.default_rng(0)
    x, words = rng.normal(size=(2000, 6)), rng.choice([*"aab"], 2000).astype(object)
    rows = typical_rows([x, words], 16)
    assert np.abs(x[rows].mean(axis=0)).mean() < 0.1  # 0.2 at random
    assert abs(np.mean(words[rows] == "b") - 1 / 3) < 0.1


def test_models_that_decline_for_different_reasons_are_told_apart():
    alike = -np.tile([5.0, 4, 3, 2, 1, 0.5, -1], (4, 1))
    unlike = np.array([np.roll(own, 2 * shift) for shift, own in enumerate(alike)])
    reasons = Reasons.of(Effects(np.array([alike, unlike]), np.zeros((2, 7))), -np.ones(2), 1)
    lines = reasons.lines([*"abcdefg"])
    assert [line["feature"] for line in leading_on_side(lines[0], True)] == [*"abc"]
    assert reasons.agreement[0].tolist() == [1, 1, 1, 0, 0, 0, 1]
    assert [*map(are_shared, lines)] == [True, False]


@given(st.integers(0, 1000), st.booleans())
def test_sparing_the_repeated_rows_changes_no_value(seed, is_exact):
    rng, columns = np.random.default_rng(seed), Columns({"a": [0, 3], "b": [1], "c": [2]})
    cases, background = (
        [rng.integers(2, size=(rows, 3)), rng.choice(np.array(["x", None], object), (rows, 1))]
        for rows in (6, 4)
    )
    design, scored = Design.exact(3, 4) if is_exact else Design.sampled(3, 4, 3, rng), []

    def predict(cells):
        scored.append(len(cells[0]))
        score = np.sin(cells[0] @ [1, 2, 4] + 3 * (cells[1][:, 0] == "x"))
        return np.stack([score, score**2])[..., None]

    [scores] = design.scores(predict, columns, cases, background, np.zeros(6, int))
    found = design.values(scores).swapaxes(0, 1)
    assert sum(scored) < 6 * len(design.keeps)
    others = [own[design.others] for own in background]
    for case, own in enumerate(found):
        every = columns.mixed([own[[case]] for own in cases], others, design.keeps)
        np.testing.assert_allclose(own, predict(every)[..., 0] @ design.weights.T, atol=1e-12)
