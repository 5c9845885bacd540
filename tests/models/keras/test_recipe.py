"""With seeded layers and one batch an epoch nothing is random, so a run must be the model."""

import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import callbacks
from keras import layers as L

import diverse_tf as dv
from diverse_tf.models.keras.training.history import Ending, History, Watched
from diverse_tf.models.keras.training.recipe import Recipe
from tests import made
from tests.cli.test_commands import diverse
from tests.loans import compiled_lender

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

TRAIN, VAL, TEST = (made.noisy_table(rows, 4, 0, seed=rows) for rows in (80, 60, 100))


def network(seed=1, names=("body", "head"), rate=0.1):
    first = keras.initializers.GlorotUniform(seed)
    stack = [
        L.Dense(*own, kernel_initializer=first, name=name)
        for own, name in zip([(64, "relu"), (1, "sigmoid")], names, strict=True)
    ]
    model = keras.Sequential([keras.Input((4,)), *stack])
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy")
    return model


def followed(model, **told):
    result = dv.forecast(model, TRAIN, VAL, TEST, retrainings=4, compile="graph", **told)
    found = result.rashomon_set
    np.testing.assert_allclose(found.predictions[0], found.reference, atol=2e-3)
    return result.summary["forecast"]


def stop(**options):
    return callbacks.EarlyStopping(patience=3, **options)


@pytest.mark.parametrize(
    ("fitting", "told", "found"),
    [
        (
            lambda: {"callbacks": [callbacks.LearningRateScheduler(lambda k, _: 0.1 * 0.7**k)]},
            {},
            {"patience": None},
        ),
        (
            lambda: {
                "validation_data": VAL,
                "class_weight": {0: 1, 1: 3},
                "callbacks": [
                    stop(restore_best_weights=True),
                    callbacks.ReduceLROnPlateau(patience=1),
                ],
            },
            {"class_weight": {0: 1, 1: 3}},
            {"patience": 3, "keeps_last": None},
        ),
        (
            lambda: {"validation_split": 0.25, "callbacks": [stop()]},
            {},
            {"patience": 3, "keeps_last": True, "validation_split": 0.25},
        ),
    ],
)
def test_the_callbacks_that_the_history_shows_are_followed(fitting, told, found):
    (model := network()).fit(*TRAIN, 80, 30, verbose=0, **fitting())
    assert found.items() <= followed(model, **told).items()


@pytest.mark.parametrize(
    ("losses", "planned", "kept", "ending"),
    [
        ([5, 4, 3], 3, 2, Ending()),
        ([5, 3, 4], 3, 2, Ending()),
        ([5, 3, 4], 3, 1, Ending(3, 3)),
        ([5, 3, 4], 3, 0, Ending(1)),
        ([5, 3, 4, 4], 9, 1, Ending(9, 2)),
        ([5, 3, 4, 4], 9, 3, Ending(9, 2, True)),
        ([5, 6, 6, 3, 4, 4], 9, 3, Ending(4)),  # a patience of 2 would have ended it sooner
        ([5, 4, 3], 9, 2, Ending(3)),
    ],
)
def test_early_stopping_is_taken_only_where_it_explains_the_history(losses, planned, kept, ending):
    assert History(planned, 1, range(len(losses)), (), losses).ending(kept, None) == ending


@pytest.mark.parametrize("names", [("body", "old_head"), ("first", "second")])
def test_fine_tuning_starts_from_the_layers_of_the_same_names_or_shapes(names, tmp_path):
    (start := network(7, names)).save(path := tmp_path / "start.keras")
    model, taken = network(rate=0.01), 2 if names[0] == "body" else 4
    model.set_weights(start.get_weights()[:taken] + model.get_weights()[taken:])
    model.fit(*TRAIN, 80, 5, verbose=0)
    assert followed(model, start_from=path)["start_from"]
    for wrong, cause in [(model, "weights that the model has now"), (network(9), "no likeness")]:
        with pytest.raises(dv.DiverseError, match=cause):
            followed(model, start_from=wrong)


def recipe_of(history, rows=400, **given):
    """`history` takes the place of the model's own. One from a file has none."""
    told = dict.fromkeys(("epochs", "batch_size", "patience", "learning_rate", "validation_split"))
    history = History.of(history and SimpleNamespace(**history))
    recipe = Recipe.of(compiled_lender().optimizer, history, Watched(), rows, told | given)
    return recipe.epochs, recipe.batch_size


FITTED = {"params": {"epochs": 8, "steps": 8}, "epoch": range(8), "history": {}}


@pytest.mark.parametrize(
    ("history", "given"), [(FITTED, {}), (None, {"epochs": 8}), (None, {"batch_size": 50})]
)
def test_a_recipe_is_completed_from_what_the_model_records(history, given):
    assert recipe_of(history, **given) == (8, 50)
    assert recipe_of(FITTED, rows=1000) == (8, 128)


@pytest.mark.parametrize(
    ("history", "given", "cause"),
    [
        (None, {}, "does not record how it was trained. Pass --epochs and --batch-size"),
        (None, {"epochs": 3}, "does not record"),
        (None, {"epochs": 8, "patience": 2}, "does not record"),
        (None, {"epochs": 3, "batch_size": 50}, "counted 64 steps, but 3 epochs"),
        (None, {"epochs": 30, "batch_size": 50}, "stopped early, pass --patience"),
        (FITTED | {"params": {"epochs": 30, "steps": 8}}, {}, "after 8 of 30 epochs"),
        (FITTED | {"history": {"learning_rate": [0.1, 0.01]}}, {"learning_rate": 1}, "began at"),
        (FITTED | {"epoch": range(6, 8), "history": {"learning_rate": [2, 1]}}, {}, "earlier fit"),
    ],
)
def test_a_recipe_is_never_guessed_or_taken_against_the_record(history, given, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        recipe_of(history, **given)


def test_the_command_takes_the_start_and_the_split_of_a_model_from_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := network(rate=0.01)).set_weights(network(7).get_weights())
    model.save("start.keras")
    model.fit(*TRAIN, 60, 5, validation_split=0.25, verbose=0)
    model.save("m.keras")
    splits = {"train": TRAIN, "val": VAL, "test": TEST}
    np.savez(
        "d.npz", **{f"{k}_{n}": a for n in splits for k, a in zip("xy", splits[n], strict=True)}
    )
    flags = "--epochs 5 --validation-split 0.25 --start-from start.keras --retrainings 4 --json"
    done = diverse("forecast", "m.keras", "d.npz", *flags.split())
    assert json.loads(done.stdout)["expected_churn"] == 0, done.output
