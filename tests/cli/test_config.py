"""`--config FILE.toml`."""

import json
from pathlib import Path

import pytest

from diverse_tf.cli import main
from tests.cli.test_commands import diverse
from tests.loans import TABLES

SHARED = """
train = "train.csv"
val = "val.csv"
test = "test.csv"
target = "approved"
id = "id"
group = ["sex", "income"]
features = ["income", "debt", "years"]
bins = {income = [-1, 0.5]}
class_weight = {no = 1, yes = 2}
rank-features = false
epochs = 8
out = "run"

[audit]
method = "rays"
candidates = 3
guards = {accuracy = 0.1}
"""


@pytest.fixture
def config(lender, tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    lender.save("model.keras")
    Path("project").mkdir()
    for name, table in TABLES.items():
        table.to_csv(f"project/{name}.csv", index=False)

    def written(text, encoding="utf-8"):
        Path("project/diverse.toml").write_text(text, encoding)
        return "--config", "project/diverse.toml"

    return written


def test_it_means_what_the_flags_mean_and_serves_every_command(config):
    flags = config(SHARED.replace("\n", "\r\n"), "utf-8-sig")
    done = diverse("audit", "model.keras", *flags, "--candidates=2", "--json")
    assert json.loads(done.stdout)["candidates"] == 2, done.output
    typed = "--train project/train.csv --val project/val.csv --test project/test.csv --id id "
    typed += "--target approved --group sex --group income --features income,debt,years "
    typed += "--bins income=-1,0.5 --class-weight no=1,yes=2 --no-rank-features --method rays "
    typed += "--candidates 2 --guards accuracy=0.1 --out project/run --json"
    assert diverse("audit", "model.keras", *typed.split()).stdout == done.stdout  # the stored run
    for command in ("explain project/run --row 3 --no-flip", "score project/run project/test.csv"):
        assert diverse(*command.split(), *flags).exit_code == 0
    assert all("--config" in own.params[-1].opts for own in main.commands.values())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('targte = "approved"', "Did you mean 'target'"),
        ("[audit]\nepochs = 8", "Unknown key in project/diverse.toml 'epochs'"),
        ("[reveiw]\nepochs = 8", "Did you mean 'review'"),
        ("target = approved", "line 1"),
        ('id = "a"\nids = "b"', "has --id twice"),
        ('out = "run"\ncandidates = 2.5', "--candidates"),
    ],
)
def test_a_fault_in_it_is_named(config, text, cause):
    done = diverse("audit", "model.keras", *config(text))
    assert done.exit_code == 2 and cause in done.stderr
