import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("diverse_tf.search.cma_es._EVALUATIONS_PER_DIMENSION", 3)
    monkeypatch.setattr("diverse_tf.steps.forecast.MOST_UNASKED", 4)
