"""Operands for the tests of matrix products, and a check of their results."""

import numpy as np
import wootz.core as mx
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


def masked_case(size, dtype, block, names, transposed=(0, 0), scaled=False, density=0.5):
    """A masked product with NaN in every skipped block, then the a, b and scale that it equals."""
    rng = np.random.default_rng(0)
    m, k, n = size
    masks, spread = {}, {}
    for name, shape in [("mask_out", (m, n)), ("mask_lhs", (m, k)), ("mask_rhs", (k, n))]:
        mask = rng.random([-(-length // block) for length in shape]) < density
        # A product with one block of rows or columns should not come out all zero.
        mask[0, 0] = density > 0
        if scaled:
            mask = mask * rng.uniform(-2, 2, mask.shape).astype(np.float32)
        if name in names:
            masks[name] = put(
                mask, ("float64" if dtype == "float64" else "float32") if scaled else "bool_"
            )
        whole = mask.repeat(block, 0).repeat(block, 1)[: shape[0], : shape[1]]
        spread[name] = wide(whole) if name in names else np.ones(shape)
    a, b = sample(rng, (m, k), dtype), sample(rng, (k, n), dtype)
    x = stored(np.where(spread["mask_lhs"] == 0, np.nan, a), dtype, transposed[0])
    y = stored(np.where(spread["mask_rhs"] == 0, np.nan, b), dtype, transposed[1])
    result = mx.block_masked_mm(x, y, block, **masks)
    return result, a * spread["mask_lhs"], b * spread["mask_rhs"], spread["mask_out"]
