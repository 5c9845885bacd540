import gc
import os
import sys
import tempfile

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Importing `experiments` sets this. Set it first, so that child processes round as this one does.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Idle threads spin, and starve the other workers. TensorFlow keeps its own, whose races we test.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(50_000)  # tracing makes objects by the million, and each sweep visits them all
if os.environ.get("KERAS_BACKEND") == "jax":
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling outweighs running
    compiled = tempfile.TemporaryDirectory()  # many tests compile the same few programs
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", compiled.name)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    sys.modules["tensorflow"] = None  # so that any use of it fails
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
pytest_plugins = ["tests.browsers"]


def pytest_collection_finish():
    gc.freeze()  # what the imports made stays


@pytest.fixture
def undrawn(monkeypatch):
    """For tests that look at no plot. Drawing takes longer than a small audit."""
    monkeypatch.setattr("diverse_tf.report.sections.method.curves", lambda *_: "")
    monkeypatch.setattr("diverse_tf.report.ranking_figures.audit_ranking", lambda _: None)
    monkeypatch.setattr("diverse_tf.report.figures.save_figure", lambda *_: None)


@pytest.fixture(scope="session")
def mlp():
    from tests.digits import trained_mlp

    return trained_mlp()


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "run"


@pytest.fixture(scope="session")
def result(mlp, run_folder):
    from tests.digits import small_audit

    return small_audit(mlp, out=run_folder)


@pytest.fixture(scope="session")
def lender():
    from tests.loans import matrix_model

    return matrix_model()


@pytest.fixture(scope="session")
def network(lender):
    import diverse_tf as dv

    return dv.modulate(lender)._network


@pytest.fixture(scope="session")
def loan_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("loans") / "run"


@pytest.fixture(scope="session")
def loans(lender, loan_folder):
    from tests.loans import loan_audit

    return loan_audit(lender, out=loan_folder)
