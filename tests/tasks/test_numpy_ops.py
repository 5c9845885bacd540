import numpy as np
import pytest

from diverse_tf.tasks import numpy_ops


@pytest.mark.parametrize("dtype", [np.float32, np.float64, bool])
@pytest.mark.parametrize("shape", [(2,), (2, 2), (3, 5, 2), (4, 3)])
def test_a_sum_is_numpys_over_any_axis(shape, dtype):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    for axis in (None, -1, *range(x.ndim), tuple(range(x.ndim))):
        for options in ({}, {"keepdims": True}):
            expected = np.sum(x, axis, **options)
            np.testing.assert_array_equal(numpy_ops.sum(x, axis, **options), expected, strict=True)
