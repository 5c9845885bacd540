import os
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner

from diverse_tf.cli import main

CLEAN = "model,age,debt,größe\nforest,0.1,0.5,0.2\nboost,0.3,0.4,-1e-2\nnet,0.1,0.25,0.2\n"


@pytest.fixture
def rank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *flags, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(
            main, ["rank", name, "--out", "o", *flags], catch_exceptions=False
        )

    return run


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, ()),
        ("\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"), ()),
        (CLEAN.replace(",", "\t"), ()),
        (CLEAN.replace("\n", "\r\n  \n", 2).replace("-1e", "−1e"), ()),
        (CLEAN.replace(",", " , ").replace("\nboost", "\n\n,,,\nboost"), ()),
        (CLEAN.replace("\n", ",\n"), ()),
        ("Importances, 2026\n\n" + CLEAN, ()),
        ("Importances,,,\n" + CLEAN, ("--skip-rows", "1")),
        (CLEAN.replace(",", ";").replace(".", ","), ("--decimal", ",")),
        (CLEAN.encode("latin-1"), ("--encoding", "latin-1")),
        (CLEAN.encode("utf-16"), ("--encoding", "utf-16")),
        (CLEAN.replace("model", "Estimator"), ()),
        ("age,debt,größe\n0.1,0.5,0.2\n0.3,0.4,0\n0.1,0.25,0.2", ()),
        (",age,debt,größe\n0,0.1,0.5,0.2\n1,0.3,0.4,0\n2,0.1,0.25,0.2", ()),
        ("age,debt,Seed,größe\n.1,.5,7,.2\n.3,.4,9,0\n.1,.25,8,.2", ("--model-column", "seed")),
        ("age,debt,größe\n3,1,2\n2,1,3\n3,1,2\n", ("--ranks",)),
    ],
)
def test_tables_as_people_save_them(rank, content, flags):
    done = rank(content, *flags)
    assert (done.exit_code, done.stderr) == (0, "")
    table = pd.read_csv("o/consensus.csv")
    assert table["feature"].tolist() == ["debt", "größe", "age"]
    assert table["worst_rank"].tolist() == [1, 3, 3]
    assert "Consensus of 3 models by kemeny, proved optimal" in done.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("0.4", ""), "row 2, column 'debt' is empty"),
        (CLEAN.replace("0.4", "NaN"), "row 2, column 'debt' holds 'NaN'"),
        (CLEAN.replace("0.25", "high"), "row 3, column 'debt' holds 'high'"),
        ("a,b,c\n0.1,1,2\nn/a,2,3\n", "row 2, column 'a' holds 'n/a'"),
        ("a,b,c\nNaN,1,2\nNaN,2,3\n", "row 1, column 'a' holds 'NaN'"),
        (CLEAN.replace("debt", "age"), "both named 'age'"),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal ,"),
        ("Importances,,,\n" + CLEAN, "--skip-rows"),
        (CLEAN.partition("\n")[2], "no header"),
        ("run,a,b\n1,0.1,0.2\n2,0.3,0.1\n3,0.2,0.1\n", "--model-column"),
        (CLEAN + "Total,0.5,1.15,0.39\n", "not a model"),
        (CLEAN.replace(",-1e-2", ""), "row"),
        (CLEAN.replace("-1e-2", "1,2"), "row"),
        (CLEAN.encode("latin-1"), "--encoding"),
        ("", "header"),
    ],
)
def test_faults_are_named(rank, tmp_path, content, cause):
    done = rank(content)
    assert done.exit_code == 2
    assert cause in done.stderr
    assert not (tmp_path / "o").exists()


def test_all_methods_with_names_that_look_like_code(rank, tmp_path):
    (tmp_path / "t1.csv").write_text("x,y\n1,2\n")
    done = rank("=cmd(),$\\frac$,c\n.3,.2,.1\n.3,.1,.2\n", "--method", "all", name="t[1].csv")
    assert "Tied: " in done.stdout
    assert pd.read_csv("o/methods.csv")["feature"][0] == "'=cmd()"
    assert {"consensus.png", "methods.png"} <= {path.name for path in (tmp_path / "o").iterdir()}


def test_a_column_of_text_can_be_left_out(rank):
    noted = "model,a,library,b\nm1,.1,sklearn,.2\nm2,.1,keras,.3\n"
    assert "'library' holds text, not importances. Leave it out with --ignore" in rank(noted).stderr
    assert rank(noted, "--ignore", "library").exit_code == 0
    assert pd.read_csv("o/consensus.csv")["feature"].tolist() == ["b", "a"]


def test_letters_that_the_font_lacks_get_one_plain_warning_for_each_figure(rank):
    done = rank("年龄,收入,c\n.3,.2,.1\n.3,.1,.2\n", "--method", "all")
    assert [line[:39] for line in done.stderr.splitlines()] == [
        "Warning: The font lacks some letters in"
    ] * 2


@pytest.mark.parametrize("command", ["rank t.csv --method all", "sweep --help"])
def test_a_pipe_that_lacks_greek_letters_is_no_crash(rank, command):
    rank(CLEAN)
    arguments = [sys.executable, "-m", "diverse_tf", *command.split()]
    done = subprocess.run(
        arguments, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert (done.returncode, b"\\u03" in done.stdout) == (0, True), done.stderr
