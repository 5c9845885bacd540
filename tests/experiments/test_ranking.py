import pytest

import diverse_tf as dv
from experiments import ranking


@pytest.fixture(autouse=True)
def smaller(monkeypatch):
    for name, size in {"_LINEAR_MODELS": 40, "_TRAIN_ROWS": 4000, "_TEST_ROWS": 2000}.items():
        monkeypatch.setattr(f"experiments.ranking_cases.{name}", size)


@pytest.mark.parametrize(
    ("name", "first"),
    [("hooker_0.94", "X10 > X9 > "), ("hooker_0.89", "X10 > X9 > "), ("friedman", "X4 > ")],
)
@pytest.mark.slow
def test_the_consensus_finds_the_known_order(name, first):
    case = ranking.CASES[name]()
    order = str(dv.consensus(dv.ranking.to_ranks(case.importances)))
    assert order.startswith(first)
    assert order.endswith(" > X6")
    assert len(case.found) >= 24


def test_a_missing_data_set_is_left_out_with_its_cause(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DIVERSE_DATA", raising=False)
    monkeypatch.setattr(ranking, "CASES", {n: ranking.CASES[n] for n in ("boston", "hooker_0.94")})
    monkeypatch.setattr(ranking, "save_figure", lambda _, path: path.touch())
    ranking.main([], standalone_mode=False)
    assert "boston is left out. There is no" in capsys.readouterr().out
    assert len(list(tmp_path.glob("results/ranking/hooker_0.94/*.png"))) == 3
