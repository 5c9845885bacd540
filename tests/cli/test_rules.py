import json

import pytest
from click.testing import CliRunner

from diverse_tf.cli import main
from tests.loans import ROLES, TABLES, loan_audit

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

WEIGHTED = {name: table.assign(w=1 + table.index % 3) for name, table in TABLES.items()}


@pytest.fixture
def run(lender, tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    lender.save("m.keras")
    for name, table in WEIGHTED.items():
        table.to_csv(f"{name}.csv", index=False)
    flags = "m.keras --train train.csv --val val.csv --test test.csv --target approved --id id "
    flags += "--features income,debt,years --method rays --candidates 8 --out run --json"
    return lambda verb, *more: CliRunner().invoke(main, [verb, *flags.split(), *more])


def test_the_flags_mean_what_the_options_do(lender, run):
    flags = [
        "--top-k",
        "12.5%",
        "--guards",
        "recall=0.03, auc",
        "--weights",
        "w",
        "--class-weight",
        "no=1, yes=2.5",
    ]
    done = run("audit", *flags, "--group", "debt", "--bins", "debt=-0.5,1")
    assert done.exit_code == 0, done.output
    options = ROLES | {"groups": "debt", "bins": {"debt": [-0.5, 1]}, "epsilon": 0.01, "top_k": 50}
    options |= {"guards": {"recall": 0.03, "auc": "auto"}, "weights": "w", "class_weight": {1: 2.5}}
    options |= {"features": ["income", "debt", "years"], "method": "rays", "candidates": 8}
    expected = loan_audit(lender, **WEIGHTED, **options).summary
    for key in ("guards", "selection", "reference_loss", "ambiguity"):
        assert json.loads(done.stdout)[key] == expected[key]
    done = run("sweep", *flags, "--out", "swept")
    assert json.loads(done.stdout)[0]["ambiguity"] == expected["ambiguity"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--class-weight", "yes=1,5"], "decimal point"),
        (["--guards", "recall=0,02"], "decimal point"),
        (["--top-k", "five"], "top_k must be"),
        (["--group", "debt", "--bins", "debt"], "as in age=25,45"),
    ],
)
def test_a_mistyped_flag_is_named(run, flags, cause):
    done = run("audit", *flags)
    assert (done.exit_code, cause in done.stderr) == (2, True), done.output
