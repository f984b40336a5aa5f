"""Concatenations and gathers that fuse with the kernels around them."""

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_close, assert_equal, get, kinds, on_gpu, put, sample, unfused


def written(*arrays):
    return sum(kernel.bytes_written for kernel in mx.planned_kernels(*arrays))


def torus(xp, x):
    return xp.roll(x, 1, 0) + xp.roll(x, -2, 0) + xp.roll(x, 3, 1) + xp.roll(x, -1, 1) - x


def padded_stencil(mode):
    def program(xp, x):
        x = xp.pad(x, 1, mode=mode)
        return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]

    return program


def rotate_halves(xp, x):
    half = x.shape[1] // 2
    return xp.concatenate([-x[:, half:], x[:, :half]], 1) * x[0] + x


JOINS = {
    "torus": torus,
    "both axes at once": lambda xp, x: xp.roll(x, (5, -7), (0, 1)) * x,
    "halves": rotate_halves,
    "reversed": lambda xp, x: xp.concatenate([x, 2 * x[:9]])[::-1] + 1,
    "strided": lambda xp, x: xp.concatenate([x[:7], x], 0)[2::3, ::2] * 2,
    "transposed": lambda xp, x: xp.roll(x, 9, 1).T + 1,
    "sums of rows": lambda xp, x: xp.concatenate([x, x + 1, x[:1]]).sum(1),
    "constant part": lambda xp, x: xp.concatenate([xp.ones_like(x[:3]), x]) * 3,
    **{mode: padded_stencil(mode) for mode in ["constant", "edge", "reflect"]},
}


@pytest.mark.parametrize("name", JOINS)
def test_a_concatenation_is_read_where_its_parts_lie(name):
    side = 3000 if on_gpu() else 600
    values = np.random.default_rng(0).integers(-9, 9, (side, side + 2)).astype(np.float32)
    result = JOINS[name](mx, put(values))
    assert written(result) == result.nbytes
    assert_equal(result, JOINS[name](np, values))


def test_a_concatenation_that_is_needed_whole_is_stored():
    values = np.random.default_rng(0).integers(-9, 9, (300, 300)).astype(np.float32)
    x = put(values)
    for program in [
        lambda xp, x: xp.roll(x, 1, 1).sum(1),
        lambda xp, x: xp.roll(x, 1, 0) @ x,
        lambda xp, x: xp.cumsum(xp.roll(x, 1, 0) * 2, 1),
        lambda xp, x: x @ x + xp.roll(x, 1, 0),
        lambda xp, x: xp.concatenate([x @ x, x]) + 1,
        lambda xp, x: xp.roll(x.reshape(-1), 7).reshape(300, 300) + x[0],
    ]:
        assert_equal(program(mx, x), program(np, values))
    held = mx.roll(x, 1, 0)
    assert_equal(held + 1, np.roll(values, 1, 0) + 1)
    assert not kinds(held)


@pytest.mark.parametrize(
    "region", [np.s_[1:-1, 2:-3], np.s_[5:], np.s_[:, :-1], np.s_[:, 3:]], ids=str
)
@pytest.mark.parametrize(
    "start", [lambda xp, x: x, lambda xp, x: xp.ones_like(x), lambda xp, x: x + 1]
)
def test_a_large_update_copies_only_what_is_around_it(region, start):
    side = 3000 if on_gpu() else 600
    values = np.random.default_rng(0).integers(-9, 9, (side, side + 2)).astype(np.float32)
    x = put(values)
    result, expected = mx.array(start(mx, x)), np.array(start(np, values))
    result[region], expected[region] = x[::-1][region] * 2, values[::-1][region] * 2
    assert written(result) == result.nbytes
    assert_equal(result, expected)
    assert_equal(x, values)


def interpolate(xp, table, at):
    low = xp.floor(at).astype(xp.int32)
    share = (at - low)[..., None]
    return table[low] * (1 - share) + table[low + 1] * share


PICKS = {
    "lookup": (lambda xp, x, i: x[0][i] * 2, "map"),
    "computed indices": (lambda xp, x, i: x[:, 0][i // 2 - 3], "map"),
    "short rows": (lambda xp, x, i: x[:, :3][i] + 1, "map"),
    "two axes": (lambda xp, x, i: x[i, i[::-1]] + 1, "map"),
    "columns": (lambda xp, x, i: x[:, i[0]] + 1, "map"),
    "reversed source": (lambda xp, x, i: x[::-1, 5][i] + 1, "map"),
    "beside a transpose": (lambda xp, x, i: x[1][i] + x[:37, :50].T, "map"),
    "along an axis": (lambda xp, x, i: xp.take_along_axis(x[:50], i, 1) + 1, "map"),
    "sums of rows": (lambda xp, x, i: (x[2][i] * x[:50, :37]).sum(1), "reduce"),
    "sums of columns": (lambda xp, x, i: x[2][i].sum(0), "reduce"),
    "at a row's maximum": (lambda xp, x, i: x[3][x.argmax(1)] + 1, "reduce"),
    "twice over": (lambda xp, x, i: x[0][i[0][i % 37]] + 1, "map"),
}


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", PICKS)
def test_a_gather_is_part_of_the_kernel_that_reads_it(name, index_dtype):
    rng = np.random.default_rng(0)
    values, indices = rng.integers(-9, 9, (70, 70)), rng.integers(-70, 70, (50, 37))
    program, kind = PICKS[name]
    result = program(mx, put(values), put(indices, index_dtype))
    assert kinds(result) == [kind]
    assert_equal(result, program(np, values, indices))


@pytest.mark.parametrize("index_dtype", ["uint8", "int32", "uint32", "uint64"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_fused_gathers_of_each_dtype(dtype, index_dtype):
    rng = np.random.default_rng(0)
    values, indices = sample(rng, 90, dtype), rng.integers(0, 89, 40_001)
    assert_equal(put(values, dtype)[put(indices, index_dtype) + 1], values[indices + 1])


def test_interpolation_is_one_kernel_with_the_bits_of_many():
    rng = np.random.default_rng(0)
    table, at = put(rng.random((100, 3))), put(rng.uniform(0, 98, 5000))
    result = interpolate(mx, table, at)
    assert kinds(result) == ["map"]
    assert_close(result, interpolate(np, get(table).astype(float), get(at).astype(float)))
    with unfused():
        assert_equal(interpolate(mx, table, at), get(result))


@pytest.mark.parametrize("size", [1, 129, 40_001])
def test_lanes_beyond_the_end_are_not_checked(size):
    assert_equal(put([3, 4])[put(np.full(size, 1001), "int32") - 1000] * 2, np.full(size, 8))


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [("int32", 9), ("int32", -10), ("uint32", 2**32 - 1), ("int64", 2**32), ("uint64", 2**64 - 1)],
)
def test_a_fused_gather_checks_every_index(dtype, bad):
    x = put(np.arange(9))
    given = np.array([1] * 299 + [bad], dtype)
    for program in [lambda i: x[i] + 1, lambda i: (x[i] + 1)[:5], lambda i: x[i].sum()]:
        indices = put(given, dtype) + 0
        with pytest.raises(IndexError, match="out of range"):
            get(program(indices))
        assert_equal(indices, given)


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_fused_gathers_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    x, indices = put(np.ones((70, 70))), put(np.ones((50, 37)), "int64")
    results = [program(mx, x, indices) for program, _ in PICKS.values()]
    assert mx.precompile(results, architecture=architecture) >= len(results) // 2


def random_step(rng, side):
    """A function of a library and two square arrays, which gives another."""
    axis, shift, cut = rng.integers(2), rng.integers(-side, side), rng.integers(1, side // 4)
    picks = rng.integers(-side, side, (side, side))

    def update(xp, x, y):
        x = xp.array(x)
        x[cut:, : side - cut] = y[: side - cut, cut:]
        return x

    steps = [
        lambda xp, x, y: x - y,
        lambda xp, x, y: xp.maximum(x, y) % 7,
        lambda xp, x, y: x.T,
        lambda xp, x, y: x[::-1] + y[0],
        lambda xp, x, y: xp.roll(x, int(shift), int(axis)),
        lambda xp, x, y: xp.roll(x, 1, int(axis)) + y,
        lambda xp, x, y: xp.concatenate([x[cut:] + 1, y[:cut]]),
        lambda xp, x, y: xp.concatenate([x, -x], 1)[:, cut : cut + side],
        lambda xp, x, y: xp.concatenate([x, y])[::2],
        lambda xp, x, y: xp.pad(x, 1, mode="edge")[:-2, 2:] - y,
        lambda xp, x, y: x.max(int(axis), keepdims=True) - y,
        lambda xp, x, y: xp.cumsum(x, int(axis)) % 5,
        lambda xp, x, y: xp.take_along_axis(x, xp.array(picks), int(axis)),
        lambda xp, x, y: x[0][y.astype(xp.int32) % side],
        lambda xp, x, y: x[:, :8] @ y[:8] % 3,
        update,
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_that_are_large_enough_to_be_cut(seed):
    rng = np.random.default_rng(seed)
    side = 2500 if on_gpu() and seed < 5 else 420
    expected = list(rng.integers(-9, 9, (2, side, side)).astype(np.float32))
    arrays = [put(each) for each in expected]
    for _ in range(10):
        step, (a, b) = random_step(rng, side), rng.integers(-2, 0, 2)
        b = rng.integers(len(arrays)) if rng.random() < 0.4 else b
        arrays.append(step(mx, arrays[a], arrays[b]))
        expected.append(step(np, expected[a], expected[b]))
    held = [i for i in range(len(arrays)) if rng.random() < 0.15] + [-1]
    arrays = [arrays[i] for i in held]
    for i, each in zip(held[::-1], arrays[::-1], strict=True):
        assert_equal(each, expected[i])
