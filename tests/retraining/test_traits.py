import numpy as np
import pytest

from diverse_tf.retraining.traits import Traits, unlike


def drawn(rng, runs, **shifts):
    """Of a model and runs that are all alike, but for `shifts` in the model's logarithms."""

    def trait(name, *shape):
        logs = rng.normal(0, 0.05, (1 + runs, *shape))
        logs[0] += shifts.get(name, 0)
        return np.exp(logs)

    predictions = rng.normal(size=(1 + runs, 200)) * trait("spread", 1)
    apart = np.abs(predictions[:, None] - predictions).mean(axis=2)
    return Traits(trait("train"), trait("val"), apart, trait("matrices", 3), trait("vectors", 2))


@pytest.mark.parametrize("runs", [4, 8, 32])
def test_one_more_draw_is_turned_away_under_one_time_in_thirty(runs):
    rng = np.random.default_rng(runs)
    assert np.mean([any(unlike(drawn(rng, runs))) for _ in range(400)]) < 1 / 30


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("trait", "name"),
    [
        ("train", "training loss"),
        ("val", "validation loss"),
        ("spread", "distance"),
        ("matrices", "typical weight"),
        ("vectors", "typical bias"),
    ],
)
def test_each_trait_is_named_if_it_is_off_either_way(trait, name, sign):
    traits = drawn(
        np.random.default_rng(0), 16, **{trait: sign * (0.9 if trait == "spread" else 0.35)}
    )
    [said] = unlike(traits)
    assert name in said
    assert trait == "spread" or not any(unlike(traits, are_full=False))


def test_a_small_difference_passes_however_alike_the_runs_are():
    alike = Traits(*(np.ones(shape) for shape in (17, 17, (17, 17), (17, 3), (17, 2))))
    np.fill_diagonal(alike.apart, 0)
    alike.vectors[0] = 1.3
    assert not any(unlike(alike))
    alike.vectors[0] = 1.4
    assert [*unlike(alike)] == ["its typical bias is 1.4, and the refits' 1 to 1"]


def test_the_weights_of_shortened_runs_do_not_count():
    traits = drawn(np.random.default_rng(0), 4, matrices=1.0)
    assert any(unlike(traits))
    assert not any(unlike(traits, are_full=False))
