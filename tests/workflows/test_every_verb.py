"""The same data, in any form and order, gives each verb the same figures for each id."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import diverse_tf as dv
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, ROLES, SETTINGS, TABLES, versions

pytestmark = pytest.mark.usefixtures("undrawn")

FIGURES = ["reference_class", "reference_probability", "disagreement", "vpr"]
SEARCH = {**SETTINGS, "candidates": 12}
FLAGS = ["--target=approved", "--id=id", "--group=sex,region"]
SEARCH_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SEARCH.items()]
FLIPPED = TABLES["test"]["id"][:3].tolist()


def by_id(table, ids=None, columns=FIGURES):
    table = table if ids is None else table.assign(id=list(ids))
    return table.set_index("id").sort_index()[columns].astype(float)


def in_python(models, tables, form):
    """Each verb's figures. `form` turns a table into a split."""
    model, test, is_table = models["v0"], tables["test"], form is None
    train, val, measured = tables.values() if is_table else map(form, tables.values())
    roles = ROLES if is_table else {"ids": test["id"].to_numpy(), "groups": {"sex": [*test["sex"]]}}
    few = test[test["id"].isin(FLIPPED)]
    result = dv.audit(model, train, val, measured, **roles, **SEARCH, rank_features=False)
    plain = ROLES if is_table else {}
    ordered = {"features": NUMBERS} if is_table else {}  # with no train to tell the order
    found = dv.from_models(models, val, measured, alpha=0, reference="v0", **plain, **ordered)
    flips = dv.flip(model, few if is_table else few[NUMBERS].to_numpy(), train, val, **plain)
    return {
        "audit": by_id(result.samples),
        "score": by_id(
            result.score(test if is_table else test[NUMBERS].to_numpy()), test["id"], FIGURES[:3]
        ),
        "compare": by_id(
            dv.compare(models, measured, **roles, **ordered, rank_features=False).samples
        ),
        "from_models": by_id(found.samples, test["id"]),
        "flip": by_id(flips.table, few["id"], ["from_class", "to_class", "loss_increase"]),
        "sweep": dv.sweep(model, train, val, measured, **plain, **SEARCH)[["ambiguity", "vpr"]],
    }


def from_files(models, tables, suffix="csv.gz"):
    def read(path, columns=FIGURES):
        return by_id(pd.read_csv(path, dtype={"id": str}), columns=columns)

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, model in models.items():
            model.save(f"{name}.keras")
        for name, table in tables.items():
            table.to_csv(f"{name}.{suffix}", index=False)
        files = [f"--{name}={name}.{suffix}" for name in tables]
        diverse("audit", "v0.keras", *files, *FLAGS, *SEARCH_FLAGS, "--no-rank-features", "--out=a")
        diverse(
            "compare",
            *sorted(Path().glob("*.keras")),
            files[2],
            *FLAGS,
            "--out=c",
            "--features",
            ",".join(NUMBERS),
        )
        diverse("score", "a", f"test.{suffix}")
        swept = diverse("sweep", "v0.keras", *files, *FLAGS, *SEARCH_FLAGS, "--out=s", "--json")
        return {
            "audit": read("a/samples.csv"),
            "score": read("test-scores.csv", FIGURES[:3]),
            "compare": read("c/samples.csv"),
            "sweep": pd.DataFrame(json.loads(swept.stdout))[["ambiguity", "vpr"]],
        }


def as_arrays(table):
    return table[NUMBERS].to_numpy(), (table["approved"] == "yes").to_numpy(int)


FORMS = {
    "DataFrames": lambda *given: in_python(*given, None),
    "tf.data": lambda *given: in_python(
        *given, lambda table: tf.data.Dataset.from_tensor_slices(as_arrays(table)).batch(37)
    ),
    "files": from_files,
}


@pytest.fixture(scope="module")
def expected(lender):
    models = versions(lender)
    return models, in_python(models, TABLES, as_arrays)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:There are no validation rows")
@pytest.mark.parametrize("form", FORMS)
def test_each_id_gets_the_same_figures(expected, form):
    rng = np.random.default_rng([*FORMS].index(form))
    # The training table's order is the model's; searches draw its rows by position.
    tables = {"train": TABLES["train"]} | {
        name: TABLES[name].sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
        for name in ("val", "test")
    }
    for verb, found in FORMS[form](expected[0], tables).items():
        pd.testing.assert_frame_equal(found, expected[1][verb], atol=1e-4, obj=verb)
