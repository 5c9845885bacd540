import json

import keras
import pytest

from tests.released import verbs

PINNED = json.loads(verbs.RECORD.read_bytes())


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("name", PINNED)
def test_a_seed_gives_the_pinned_figures(name):
    if name.startswith("keras") and keras.backend.backend() != "tensorflow":
        pytest.skip("Another backend trains the network to other weights")
    measured = verbs.figures(*name.split())
    assert measured.keys() == PINNED[name].keys()
    for figure, pinned in PINNED[name].items():
        # Processors round differently, which may move one of the 400 test rows across the cut.
        assert measured[figure] == pytest.approx(pinned, abs=3e-3), figure
