import pytest


@pytest.fixture(autouse=True)
def quick(undrawn, monkeypatch):
    """The page's reasons take half of a small review's time, and have tests of their own."""
    monkeypatch.setattr("diverse_tf.steps.reasons.leading_reasons", lambda *_: {})
