"""Kernels in which a GPU's thread has several rows or places, and keeps what they share."""

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, get, put, sample, wide
from test_random import words

SEED = 0x123456789ABCDEF0


def rows_of(count):
    """The rows that a test checks: both ends, and wherever a thread's rows meet."""
    near = np.arange(9)[:, None] * count // 8 + np.arange(-6, 7)
    return np.unique(near.clip(0, count - 1))


def fractions_of(count):
    return np.minimum(words(SEED, count).astype(np.float32) / 2**32, np.float32(1 - 2**-24))


def attraction(xp, points, of):
    offsets = points - of[:, None]
    squares = (offsets * offsets).sum(-1) + 0.01
    return (offsets / (squares * xp.sqrt(squares))[..., None]).sum(1)


def picked_pixels(image, rows, columns):
    return image[rows, columns] * 2 - image[rows - 1, columns]


@pytest.mark.parametrize("count", [3344, 3345, 3350])
def test_forces_between_all_pairs(count):
    points = sample(np.random.default_rng(0), (count, 3), "float32")
    x, rows = put(points), rows_of(count)
    forces = get(points + attraction(mx, x, x))
    expected = points[rows] + attraction(np, wide(points), wide(points[rows]))
    assert_close(put(forces[rows]), expected, 16)


@pytest.mark.parametrize("m, k, n", [(320, 327, 320), (321, 327, 323), (3, 999, 11203)])
def test_a_product_in_another_algebra(m, k, n):
    rng = np.random.default_rng(1)
    a, b = (rng.integers(0, 999, shape, np.int16) for shape in [(m, k), (k, n)])
    sums = put(a)[:, :, None] + put(b)
    least, where = sums.min(1), sums.argmin(1)
    mx.eval(least, where)
    assert_equal(least, (a[:, :, None] + b).min(1))
    assert_equal(where, (a[:, :, None] + b).argmin(1))


def test_distances_are_symmetric_to_the_bit():
    x = put(sample(np.random.default_rng(2), (1061, 30), "float32"))
    distances = mx.square(x[:, None] - x).sum(-1)
    assert_equal(distances, get(distances).T)
    assert_close(distances[-9:], np.square(wide(get(x))[-9:, None] - get(x)).sum(-1))


def test_dividing_a_long_row_by_one_number_gives_the_usual_bits():
    rng = np.random.default_rng(3)
    a, b = (rng.integers(0, 2**32, size, np.uint32).view(np.float32) for size in (40_000, (60, 1)))
    a[:6] = b[:6, 0] = [0, -0.0, np.inf, 2**-60, 2**60, 2 - 2**-23]
    with np.errstate(all="ignore"):
        expected = a / b
    got, wanted = put(a) / put(b), put(expected)
    same = (got.view(mx.uint32) == wanted.view(mx.uint32)) | (mx.isnan(got) & mx.isnan(wanted))
    assert_equal(same.sum(1), np.full(len(b), len(a)))


@pytest.mark.parametrize(
    "shape", [(2**20 - 1,), (2**20 + 1,), (2**20 + 2,), (2, 2**19), (1026, 1023), (1025, 1024)]
)
def test_large_draws_keep_the_stream(shape):
    count, key = np.prod(shape), mx.random.key(SEED)
    fractions = fractions_of(count).reshape(shape)
    scale = np.arange(shape[-1], dtype=np.float32)
    assert_equal(mx.random.uniform(shape=shape, key=key) * put(scale), fractions * scale)
    assert_equal(mx.random.uniform(shape=shape, key=key).argmax(-1), fractions.argmax(-1))
    # Its result may overwrite the ones.
    kept = put(np.ones(shape)) * mx.random.bernoulli(0.5, shape, key)
    assert_equal(kept, fractions < 0.5)


def test_part_of_a_draw_whose_halves_are_no_pairs():
    fractions = fractions_of(2**20 + 50)
    drawn = mx.random.uniform(shape=fractions.shape, key=mx.random.key(SEED))[: 2**20] * 2
    assert_equal(drawn, fractions[: 2**20] * 2)


@pytest.mark.parametrize("channels", [2, 4, 5])
def test_picked_pixels(channels):
    rng = np.random.default_rng(4)
    image, (rows, columns) = (
        sample(rng, (40, 50, channels), "float32"),
        rng.integers(0, 40, (2, 9999)),
    )
    given = put(image), put(rows, "int32"), put(columns, "int32")
    assert_equal(picked_pixels(*given), picked_pixels(image, rows, columns))
    with pytest.raises(IndexError, match="-41"):
        mx.eval(picked_pixels(given[0], given[1] - 40, given[2]))


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_they_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    x, picks = put(np.ones((3345, 3))), put(np.zeros(9999), "int32")
    results = [
        attraction(mx, x, x),
        mx.random.normal((2**20 + 1,)),
        picked_pixels(put(np.ones((4, 4, 3))), picks, picks),
        (put(np.ones((2, 40_000))) / 3).sum(1),
    ]
    assert mx.precompile(results, architecture=architecture) >= len(results)
