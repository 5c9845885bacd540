import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import diverse_tf as dv
from tests.digits import TEST

ON_JAX = """
import sys
sys.modules["tensorflow"] = None
import numpy as np
import pytest
import diverse_tf as dv
from tests.digits import TEST, small_audit, trained_mlp

stored = dv.load(sys.argv[1])
expected = stored.rashomon_set.probabilities[2]
np.testing.assert_allclose(stored.export(2)(TEST[0]), expected, atol=1e-5)
assert stored.score(TEST[0])["disagreement"].equals(stored.samples["disagreement"])
small_audit(trained_mlp(), out=sys.argv[2])
"""


@pytest.mark.slow
def test_a_run_saved_on_either_backend_loads_on_the_other(result, run_folder, tmp_path):
    environment, root = os.environ | {"KERAS_BACKEND": "jax"}, Path(__file__).parents[3]
    command = [sys.executable, "-c", ON_JAX, run_folder, tmp_path]
    subprocess.run(command, cwd=root, env=environment, check=True)
    other = dv.load(tmp_path)
    assert "jax" in other.provenance["versions"]
    np.testing.assert_array_equal(other.rashomon_set.members, result.rashomon_set.members)
    expected = result.rashomon_set.probabilities
    np.testing.assert_allclose(other.rashomon_set.probabilities, expected, atol=1e-5)
    np.testing.assert_allclose(other.export(2)(TEST[0]), expected[2], atol=1e-5)
