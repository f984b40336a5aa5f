"""Operands for the tests of matrix products, and a check of their results."""

import numpy as np
from support import EPSILON, assert_close, put, sample, wide


def matrix(rng, shape, dtype, transposed=False):
    """A random array, stored transposed or not, and its values in float64."""
    values = sample(rng, shape, dtype)
    return stored(values, dtype, transposed), wide(values)


def stored(values, dtype, transposed=False):
    if not transposed:
        return put(values, dtype)
    return put(np.ascontiguousarray(values.swapaxes(-1, -2)), dtype).swapaxes(-1, -2)


def assert_product(result, a, b, scale=1):
    """Allows a few roundings of the sums, which are at least float32, and one of the result."""
    expected = (a @ b) * scale
    ratio = min(EPSILON["float32"] / EPSILON[result.dtype.name], 1)
    allowed = 8 * ratio * (np.abs(a) @ np.abs(b)) * np.abs(scale) + 0.51 * np.abs(expected)
    # The last term is half of float16's smallest subnormal.
    assert_close(result, expected, 1, allowed + 2.0**-15 * (result.dtype.name == "float16"))
