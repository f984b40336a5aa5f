"""NumPy models of the quantized formats, and operands for the tests of quantized products."""

import numpy as np
import pytest
import wootz.core as mx
from support import EPSILON, assert_close, put, rounded, sample, wide

AFFINE = [("affine", bits, group) for bits in (2, 3, 4, 5, 6, 8) for group in (32, 64, 128)]
FLOAT_MODES = [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)]
# Every width and mode, and every group size.
FORMATS = [AFFINE[i] for i in (2, 3, 7, 10, 14, 15)] + FLOAT_MODES

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = np.array([(8 * (i > 7) + i % 8) * 2.0 ** (max(i // 8, 1) - 10) for i in range(128)])
E4M3 = np.concatenate([E4M3, -E4M3])


DTYPES = ["float32", "bfloat16", "float16"]
FOUR_BITS = ("affine", 4, 64)


def each_format(formats):
    return pytest.mark.parametrize("format", formats, ids=lambda each: "-".join(map(str, each)))


def options(format):
    return dict(zip(["mode", "bits", "group_size"], format, strict=True))


def pack(codes, bits):
    stream = np.unpackbits(codes.astype(np.uint8)[..., None], -1, bits, "little")
    return np.packbits(stream.reshape(*codes.shape[:-1], -1), -1, "little").view(np.uint32)


def e4m3_codes(values):
    """The nearest, with ties to even."""
    size = np.fmin(np.abs(wide(values)), 448)
    above = np.searchsorted(E4M3[:127], size)
    lean = 2 * size - E4M3[above] - E4M3[np.maximum(above - 1, 0)]
    codes = above - ((lean < 0) | (lean == 0) & (above % 2 == 1))
    return codes + 128 * (np.signbit(values) & ~np.isnan(values))


def encode(values, format, dtype):
    """Codes, scales and perhaps biases, with an axis for the members of a group."""
    mode, bits, group = format
    groups = values.reshape(*values.shape[:-1], -1, group).astype(np.float32)
    with np.errstate(all="ignore"):
        if mode == "affine":
            low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
            step = np.maximum((high - low) / (2**bits - 1), np.float32(1e-7))
            anchor, scales = np.where(np.abs(low) > np.abs(high), [low, step], [high, -step])
            to_zero = np.rint(anchor / scales)
            scales, biases = np.where(
                to_zero == 0, [scales, 0 * anchor], [anchor / to_zero, anchor]
            )
            codes = np.clip(np.rint((groups - biases) / scales), 0, 2**bits - 1)
            return codes.astype(int), rounded(scales, dtype), rounded(biases, dtype)
        wanted = rounded(np.abs(groups).max(-1, keepdims=True) / (6 if bits == 4 else 448), dtype)
        exponents = np.where(wanted == 0, 0, np.rint(rounded(np.log2(wide(wanted)), dtype)))
        scales = e4m3_codes(wanted) if mode == "nvfp4" else exponents.astype(int) + 127
        factors = scale_values(scales, mode).astype(np.float32)
        ratios = rounded(np.where(factors > 0, groups / factors, 0), dtype)
    return e4m3_codes(ratios) if bits == 8 else np.abs(ratios[..., None] - E2M1).argmin(-1), scales


def scale_values(scales, mode):
    return E4M3[scales] if mode == "nvfp4" else 2.0 ** (scales - 127.0)


def decode(parts, format):
    """The exact values of what `encode` gives."""
    (mode, bits, _), (codes, scales, *biases) = format, parts
    if mode == "affine":
        values = codes * wide(scales) + biases[0]
    else:
        values = (E2M1 if bits == 4 else E4M3)[codes] * scale_values(scales, mode)
    return values.reshape(*codes.shape[:-2], -1)


def random_parts(rng, shape, format, dtype):
    """Like those of `encode`, with every code."""
    mode, bits, group = format
    of_groups = (*shape[:-1], shape[-1] // group, 1)
    codes = rng.integers(0, 2**bits, (*of_groups[:-1], group), np.uint8)
    if mode != "affine":
        low, high = {"mxfp4": (122, 128), "mxfp8": (114, 120), "nvfp4": (0, 56)}[mode]
        return codes, rng.integers(low, high, of_groups)
    scales = rounded(rng.standard_normal(of_groups) / 2**bits, dtype)
    return codes, scales, rounded(scales * rng.uniform(-(2**bits), 0, of_groups), dtype)


def put_parts(parts, format, dtype):
    codes, *others = parts
    words = put(pack(codes.reshape(*codes.shape[:-2], -1), format[1]), "uint32")
    return [words, *(put(x[..., 0], dtype if format[0] == "affine" else "uint8") for x in others)]


def weights(rng, shape, format, dtype):
    """Random quantized arrays, and their values in float64."""
    parts = random_parts(rng, shape, format, dtype)
    return put_parts(parts, format, dtype), decode(parts, format)


def product_case(size, format, dtype, transpose=True):
    """A quantized product, then the two matrices that it multiplies."""
    rng = np.random.default_rng(0)
    m, k, n = size
    arrays, w = weights(rng, (n, k) if transpose else (k, n), format, dtype)
    x = sample(rng, (m, k), dtype)
    result = mx.quantized_matmul(put(x, dtype), *arrays, transpose=transpose, **options(format))
    return result, wide(x), w.T if transpose else w


def assert_quantized_product(result, x, w):
    """Allows roundings of the float32 sums, of the result, and in half types of each weight."""
    expected = x @ w
    ratio = min(EPSILON["float32"] / EPSILON[result.dtype.name], 1)
    # A small weight is the difference of a scaled code and a bias, each of which is rounded.
    terms = np.abs(w) + np.nanmean(np.abs(w))
    allowed = 8 * ratio * (np.abs(x) @ terms) + 0.51 * np.abs(expected)
    # The weights' errors are independent, and each is at most a half: this is over six deviations.
    assert_close(result, expected, 1, allowed + (ratio < 1) * 2 * np.sqrt(x**2 @ w**2))
