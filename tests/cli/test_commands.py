import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import diverse_tf as dv
from diverse_tf.cli import main
from tests.digits import SETTINGS, TEST, TRAIN, VAL

FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]


def python(*args, cwd=None):
    return subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)


def diverse(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


@pytest.fixture
def files(mlp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlp.save("model.keras")
    arrays = {}
    for name, (x, y) in {"train": TRAIN, "val": VAL, "test": TEST}.items():
        arrays |= {f"{name}_images": (16 * x).astype("uint8"), f"{name}_labels": y[:, None]}
    np.savez("data.npz", **arrays)
    (tmp_path / "broken.keras").write_text("not a model")
    return tmp_path


@pytest.mark.slow
def test_the_demo_runs_quietly(tmp_path):
    done = python("-m", "diverse_tf", "demo", "--out", "demo", cwd=tmp_path)
    assert done.returncode == 0
    told = [line.split()[0] for line in done.stderr.splitlines() if line]
    assert told == ["Training", "The", "The"], done.stderr  # its time, and its early verdict
    assert "Expect about" in done.stderr and "The rest of the review follows." in done.stderr
    summary = dv.load(tmp_path / "demo").summary
    assert all(said in " ".join(done.stdout.split()) for said in summary["verdict"].split(". "))
    assert summary["ambiguity"] > summary["expected_churn"] > 0 and not summary["review"]["skipped"]
    assert "synthetic" in (tmp_path / "demo/report.html").read_text("utf-8")
    assert {"loans.keras", "loans.csv"} <= {path.name for path in (tmp_path / "demo").iterdir()}


@pytest.mark.long
def test_the_digits_are_an_option(tmp_path):
    assert "ambiguity" in diverse("demo", "--out", tmp_path, "--digits").stdout
    assert {"digits.keras", "digits.npz"} <= {path.name for path in tmp_path.iterdir()}
    assert (tmp_path / "contested.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_audit_sensitivity_and_export(files, result):
    command = "audit model.keras data.npz --out run --divide-by 16 --progress --no-rank-features"
    done = diverse(*command.split(), *FLAGS)
    assert f"ambiguity {result.summary['ambiguity']:.2%}" in " ".join(done.stdout.split())
    assert "Searching" in done.stderr
    assert diverse("sensitivity", "run").exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv("run/sensitivity.csv"), result.sensitivity())

    assert diverse("export", "run", "--member", 3).exit_code == 0
    np.save("x.npy", TEST[0])
    plain = python(
        "-c",
        "import sys; sys.modules['diverse_tf'] = None; import keras, numpy as np;"
        "np.save('p.npy', keras.saving.load_model('run/member_3.keras')(np.load('x.npy')))",
    )
    assert plain.returncode == 0, plain.stderr
    np.testing.assert_allclose(np.load("p.npy"), result.rashomon_set.probabilities[3], atol=1e-5)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("audit broken.keras data.npz --out run", "corrupt"),
        ("audit missing.keras data.npz --out run", "no model file"),
        ("audit data.npz model.keras --out run", "lacks 'x_train'"),
        ("audit model.keras broken.keras --out run", "not an .npz"),
        ("audit model.keras data.npz --out run --epsilon -1", "epsilon"),
        ("audit model.keras data.npz --out run --sites film_9", "Unknown site"),
        ("audit model.keras data.npz --out data.npz", "is a file"),
        ("audit model.keras data.npz --out " + "x" * 300, "too long"),
        ("sensitivity .", "not a run folder"),
        ("export run --member 0 --out model.keras", "--overwrite"),
    ],
)
def test_errors_are_one_line_and_exit_2(files, command, cause):
    done = diverse(*command.split())
    assert done.exit_code == 2
    [line] = done.stderr.splitlines()
    assert cause in line
    assert not (files / "run").exists()


def test_help_metrics_and_stored_tables_load_no_framework(result, run_folder):
    code = """
import sys
import diverse_tf as dv
from diverse_tf.cli import main
import diverse_tf.report.figures

main(["--help"], standalone_mode=False)
dv.metrics.rashomon_capacity([[[1, 0]]])
dv.consensus([[1, 2]]), dv.ranking.linear_set, dv.from_models
import diverse_tf.report.ranking_figures
dv.load(sys.argv[1]).samples
print(sorted({"keras", "tensorflow"} & set(sys.modules)))
"""
    assert python("-c", code, run_folder).stdout.splitlines()[-1] == "[]"


def test_sweep(files, result):
    command = "sweep model.keras data.npz --out swept --divide-by 16"
    done = diverse(*command.split(), *FLAGS, "--sigma0", "0.4, auto")
    assert done.stdout.split()[:4] == ["sigma0", "members", "rashomon_ratio", "ambiguity"]
    table = pd.read_csv("swept/sweep.csv")
    assert table["sigma0"].tolist() == ["0.4", "auto"]
    assert table["ambiguity"][0] == pytest.approx(result.summary["ambiguity"])
