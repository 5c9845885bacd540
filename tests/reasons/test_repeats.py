import numpy as np
import pytest

from diverse_tf.reasons import repeats, shapley
from diverse_tf.reasons.cells import Columns, taken
from diverse_tf.reasons.shapley import Design

COLUMNS = Columns({name: [number] for number, name in enumerate("abcd")})


def score(cells):
    numbers, words = cells
    total = np.sin(np.nan_to_num(numbers, nan=5) @ [1, 3, 9] + 27 * (words[:, 0] == "x"))
    return np.stack([np.column_stack([total, 1 - total]), np.column_stack([total**2, -total])])


@pytest.mark.parametrize("most_kept", [0, 20, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_rows_that_cases_share_are_predicted_once_with_the_same_scores(
    monkeypatch, seed, most_kept
):
    monkeypatch.setattr(shapley, "_MOST_PART_ROWS", 200)
    monkeypatch.setattr(repeats, "_MOST_KEPT_ROWS", most_kept)
    rng = np.random.default_rng(seed)
    words = np.array(["x", None], object)
    cases, background = (
        [rng.choice([0, 1, np.nan], (rows, 3)), rng.choice(words, (rows, 1))] for rows in (60, 4)
    )
    outputs = rng.integers(2, size=60)
    design = Design.exact(4, 4) if seed % 2 else Design.sampled(4, 4, 2, rng)
    counts = []

    def predict(cells):
        counts.append(len(cells[0]))
        return score(cells)

    scores = np.concatenate([*design.scores(predict, COLUMNS, cases, background, outputs)], axis=1)

    others = taken(background, design.others)
    for case, output in enumerate(outputs):
        mixed = COLUMNS.mixed(taken(cases, [case] * len(design.keeps)), others, design.keeps)
        np.testing.assert_allclose(scores[:, case], score(mixed)[..., output], atol=1e-12)
    possible_rows = 3**3 * 2
    assert (sum(counts) if most_kept >= possible_rows else max(counts)) <= possible_rows
