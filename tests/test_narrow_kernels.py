"""What the CPU runs in another form than it was planned in: bytes, short rows and complex sums."""

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, get, on_gpu, put, sample, wide

# Around a round of bytes, a chunk of them, and the lengths at which rows are packed or turned.
BYTE_CASES = [
    *(((length,), None) for length in (1, 63, 511, 512, 513, 65_535, 65_537, 700_001)),
    *(((70, length), 1) for length in (5, 95, 127, 128, 600)),
    *(((700, length), 0) for length in (3, 63, 96, 513, 4100)),
    ((3, 300_000), 1),
    ((20, 300, 150), 1),
]


@pytest.mark.cpu
@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_extremes_of_bytes(dtype):
    rng = np.random.default_rng(0)
    for shape, axis in BYTE_CASES:
        # Both extremes are rare, so that a part which is left out shows.
        a = np.clip(rng.normal(0 if dtype == "int8" else 128, 25, shape), -128, 255).astype(dtype)
        x = put(a, dtype)
        for name in ("min", "max", "argmin", "argmax"):
            assert_equal(getattr(x, name)(axis), getattr(a, name)(axis))
        assert_equal((x[::-1] ^ 3).max(axis) + 0.5, (a[::-1] ^ 3).max(axis) + 0.5)
        assert_equal(x.astype(mx.uint32).max(axis), a.astype(np.uint32).max(axis))


@pytest.mark.parametrize("dtype", ["bool_", "float32"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2_000_003,), None), ((3, 300_000), 1), ((3000, 130), 0)]
)
def test_one_element_decides(shape, axis, dtype):
    for where in (None, 0.0, 0.01, 0.4, 0.7, 1.0):
        a = np.zeros(shape, bool)
        if where is not None:
            lines = np.moveaxis(a, axis or 0, 0)
            lines[int(where * (len(lines) - 1))] = True
            # One row is decided long after the others.
            lines[:-1].reshape(len(lines) - 1, -1)[:, 1:2] = False
            lines.reshape(len(lines), -1)[-1, 1:2] = where > 0.5
        x, opposite = put(a, dtype), put(~a, dtype)
        assert_equal(x.any(axis), a.any(axis))
        assert_equal(opposite.all(axis), (~a).all(axis))
        assert_equal(mx.stack([x.any(axis), (x == 0).any(axis)]), [a.any(axis), (~a).any(axis)])


def test_a_decided_answer_skips_nothing_else():
    a = np.arange(1_000_000, dtype=np.int32)
    x = put(a, "int32")
    mask = x >= 0
    results = [mask, mask.any(), x.max(), mask.sum()]
    mx.eval(results)
    for result, expected in zip(results, [a >= 0, True, a.max(), a.size], strict=True):
        assert_equal(result, expected)
    with pytest.raises(IndexError):
        get(put(np.ones(a.size - 1), "bool_")[x + 0].any())


@pytest.mark.each_target
def test_bytes_over_a_scalar():
    a = np.arange(256, dtype=np.uint8)
    x = put(a, "uint8")
    for divisor in range(1, 256):
        assert_equal(x // divisor, a // divisor)
        assert_equal(x % divisor, a % divisor)
    assert_equal((x // 0) | (x % 0), a * 0)


@pytest.mark.parametrize("dtype", ["bool_", "uint8", "int8"])
@pytest.mark.parametrize("shape", [(3, 255), (200, 256), (1, 70_001)])
def test_sorts_of_bytes(shape, dtype):
    a = np.random.default_rng(0).integers(0, 2 if dtype == "bool_" else 256, shape).astype(dtype)
    x = put(a, dtype)
    assert_equal(mx.sort(x), np.sort(a))
    assert_equal(mx.argsort(x), np.argsort(a, stable=True))
    assert_equal(mx.partition(x, 9)[:, 9], np.sort(a)[:, 9])


@pytest.mark.parametrize("window", [2, 3, 4])
@pytest.mark.parametrize("channels", [1, 3, 20])
def test_windows_of_images(window, channels):
    a = sample(np.random.default_rng(0), (2, 21, window, 37, window, channels), "float32")
    a[0, 3, 1, 5, 0, 0] = np.nan
    x = put(a)
    assert_equal(x.max((2, 4)), a.max((2, 4)))
    assert_close(x.mean((2, 4)), wide(a).mean((2, 4)))
    assert_equal((x + 1) - (x + 1).min((2, 4), True), (a + 1) - (a + 1).min((2, 4), keepdims=True))


@pytest.mark.parametrize("rows", [2, 4, 5])
@pytest.mark.parametrize("columns", [1023, 1024])
def test_short_columns(rows, columns):
    a = sample(np.random.default_rng(0), (rows, columns), "float32")
    assert_close(put(a).prod(0), wide(a).prod(0))
    assert_close(mx.softmax(put(a), 0), np.exp(wide(a)) / np.exp(wide(a)).sum(0))
    assert_equal((put(a) > 0).sum(0), (a > 0).sum(0))


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_work_that_channels_share(channels):
    rng = np.random.default_rng(0)
    image, weights = (sample(rng, (n, channels), "float32") for n in (50, 1500))
    places = rng.uniform(0, 49, 1500).astype(np.float32)

    def blend(xp, image, places, weights):
        left = places.astype(xp.int32)
        right = xp.exp(left - places)[:, None]
        return image[left] * (1 - right) + image[left + 1] * right * weights + xp.arange(channels)

    assert_close(
        blend(mx, put(image), put(places), put(weights)),
        blend(np, wide(image), wide(places), weights),
    )
    with pytest.raises(IndexError):
        get(blend(mx, put(image), put(places + 1), put(weights)))


@pytest.mark.each_target
@pytest.mark.parametrize("shape", [(15, 3), (17, 3), (3000, 7), (1000, 15), (1000, 16), (20, 4097)])
def test_counters(shape):
    rng = np.random.default_rng(0)
    a, along = sample(rng, shape, "float32"), rng.integers(-shape[1], shape[1], shape)
    assert_equal(mx.tril(put(a), -2), np.tril(a, -2))
    for dtype in ("int32", "int64"):
        picked = mx.take_along_axis(put(a), put(along, dtype), 1)
        assert_equal(picked * 2, np.take_along_axis(a, along, 1) * 2)
    assert_equal(put(a[:, 0])[mx.arange(shape[0])[::-1]] * 2, a[::-1, 0] * 2)
    with pytest.raises(IndexError):
        get(put(a[:, 0])[mx.arange(shape[0] + 1)] * 2)


@pytest.mark.each_target
@pytest.mark.parametrize("shape", [(2, 100_001), (300, 63), (300, 65), (5000, 3), (3, 2000)])
def test_complex_sums(shape):
    rng = np.random.default_rng(0)
    a, b = sample(rng, shape, "complex64"), sample(rng, shape, "complex64")
    x, y = put(a, "complex64"), put(b, "complex64")
    for axis in (0, 1):
        assert_close(x.sum(axis), wide(a).sum(axis), 2, np.abs(wide(a)).sum(axis))
        terms = wide(a).conj() * b
        assert_close(mx.vecdot(x, y, axis=axis), terms.sum(axis), 2, np.abs(terms).sum(axis))
        assert_close(x.imag.sum(axis), wide(a).imag.sum(axis), 2, np.abs(wide(a)).sum(axis))
    assert_equal(mx.conj(x), a.conj())
    assert_close(x * mx.conj(y), wide(a) * b.conj())


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_a_large_array_is_padded_in_one_pass(mode):
    a = sample(np.random.default_rng(0), (20_000, 20), "uint8")
    widths = [(2, 3), (3, 1)]
    padded = mx.pad(put(a, "uint8"), widths, mode)
    if not on_gpu():
        assert sum(each.bytes_written for each in mx.planned_kernels(padded)) == padded.nbytes
    assert_equal(padded, np.pad(a, widths, mode))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_products_with_short_rows(dtype):
    rng = np.random.default_rng(0)
    for width in (2, 7, 8, 16, 17, 32, 33):
        a = sample(rng, (2067, width), dtype)
        for count in (1, 3):
            right, left = sample(rng, (width, count), dtype), sample(rng, (count, 2067), dtype)
            assert_close(put(a, dtype) @ put(right, dtype), wide(a) @ right)
            assert_close(
                put(left, dtype) @ put(a, dtype),
                left @ a.astype(np.longdouble),
                1,
                abs(left) @ abs(a),
            )
        assert_close(put(right.T[0], dtype) @ put(a.T, dtype), wide(a) @ right[:, 0])


@pytest.mark.each_target
@pytest.mark.parametrize(
    "shape", [(1, 1), (5, 1), (1, 5), (17, 16), (130, 8193), (4200, 9), (2, 9, 513)]
)
def test_a_complex_matrix_times_a_vector(shape):
    rng = np.random.default_rng(0)
    a, v = sample(rng, shape, "complex64"), sample(rng, 2 * shape[-1], "complex64")
    x, turned = put(a, "complex64"), put(a.mT.copy(), "complex64")
    for step in (slice(shape[-1]), slice(None, None, 2)):
        y, expected = put(v, "complex64")[step], wide(a) @ v[step]
        for result in (x @ y, y @ turned, turned.mT @ y, y @ x.mT):
            assert_close(result, expected, 2, abs(a) @ abs(v[step]))


@pytest.mark.parametrize("shape", [(3, 9), (40_000, 7), (40_000, 8), (10_000, 29)])
def test_complex_products(shape):
    a = np.exp(sample(np.random.default_rng(0), shape, "complex64") / 8)
    assert_close(put(a, "complex64").prod(1), wide(a).prod(1), 16)
