import json

import pytest

from tests.released import numbers


@pytest.mark.parametrize("method", numbers.METHODS)
def test_a_seed_gives_the_released_figures(method):
    found = numbers.figures(method)
    for name, released in json.loads(numbers.RECORD.read_bytes())[method].items():
        # Processors round differently. One test row is a share of 3e-3.
        assert found[name] == pytest.approx(released, abs=1e-4), name
