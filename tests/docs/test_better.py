import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import diverse_tf as dv
from tests import loans
from tests.cli.test_commands import diverse
from tests.docs.examples import ROOT, run_examples


@pytest.mark.usefixtures("undrawn")
def test_find_a_better_model_and_gate_a_release(lender, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.models.keras.training.retrainer._DISTIL_STEPS", (20, 20))
    lender.save("model.keras"), lender.save("old.keras")
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)
    given = {"model": loans.compiled_lender(), "old": lender, **loans.TABLES}
    run_examples("docs/reference/improve.md", dict(given))
    assert run_examples("docs/tasks/fairer-model.md", {**loans.TABLES})["fairer"].summary["limit"][
        "is_ratio"
    ]
    named = run_examples("docs/tasks/steadier-model.md", dict(given))
    assert len(named["steady"].trade_off) == 2 and Path("fairer/record.html").exists()
    job = (
        (ROOT / "docs/tasks/gate-a-release.md").read_text(encoding="utf-8").partition("```yaml")[2]
    )
    commands = re.findall(r"^ +(diverse .*)", job.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) == 4
    for command in commands:
        if "--baseline" in command:
            shutil.copytree("audit", "released/audit")
        done = diverse(*shlex.split(command)[1:], *["--candidates=16"] * ("--target" in command))
        assert done.exit_code == 0, done.output
    assert "00712" not in Path("shared.html").read_text(encoding="utf-8")
    assert "<testcase" in Path("audit.xml").read_text(encoding="utf-8")
    run_examples("docs/tasks/gate-a-release.md", {"dv": dv})


def test_the_page_on_updates():
    named = run_examples("docs/tasks/update-with-few-flips.md", {**loans.TABLES})
    assert named["update"].summary["way"] == "joined"
    assert type(named["deployed"]) is type(named["new"])
