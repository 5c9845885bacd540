import pytest

from tests.released import numbers


@pytest.mark.parametrize("method", numbers.METHODS)
def test_a_seed_gives_the_released_figures(method):
    numbers.check(method)
