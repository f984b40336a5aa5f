import itertools

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_close, assert_equal, get, kinds, put, sample, wide

UPDATES = ["add", "subtract", "multiply", "minimum", "maximum"]


def random_key(rng, shape):
    """A subscript of every kind of item, with repeated and negative indices."""
    key, axis, ellipsis = [], 0, False
    while axis < len(shape) and rng.random() < 0.9:
        n, kind = shape[axis], rng.integers(9)
        axis += 1
        if kind == 0:
            key.append(int(rng.integers(-n, n)))
        elif kind == 1:
            key.append(slice(*rng.integers(-n, n + 1, 2).tolist(), int(rng.choice([1, 2, -1]))))
        elif kind == 2:
            key.append(slice(None))
        elif kind in (3, 4):
            key.append(rng.integers(-n, n, [(), (3,), (2, 1), (2, 3)][rng.integers(4)]))
        elif kind == 5:
            covered = shape[axis - 1 : axis + rng.integers(2)]
            key.append(rng.permutation(np.prod(covered)).reshape(covered) < 3)
            axis += len(covered) - 1
        elif kind == 6 and not ellipsis:
            key.append(...)
            return (*key, *random_key_without_ellipsis(rng, shape[axis:]))
        else:
            key.append(None if rng.random() < 0.8 else True)
            axis -= 1
    return tuple(key)


def random_key_without_ellipsis(rng, shape):
    return [rng.integers(-n, n, 3) if rng.random() < 0.5 else slice(None) for n in shape]


def ours(key):
    return tuple(mx.array(item) if isinstance(item, np.ndarray) else item for item in key)


@pytest.mark.parametrize("seed", range(4))
def test_subscripts_read_and_write_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20 if mx.default_device() == mx.gpu else 400):
        values = sample(rng, tuple(rng.integers(3, 6, rng.integers(1, 5))), "int32")
        key, x = random_key(rng, values.shape), put(values, "int32")
        assert_equal(x[ours(key)], values[key])
        update = sample(rng, np.shape(values[key]), "int32")
        added = values.copy()
        np.add.at(added, key, update)
        assert_equal(x.at[ours(key)].add(update), added)
        # The last of repeated assignments stays, which NumPy's own order does not promise.
        places = np.arange(values.size).reshape(values.shape)[key]
        for place, value in zip(np.ravel(places), np.ravel(update), strict=True):
            values.flat[place] = value
        x[ours(key)] = update
        assert_equal(x, values)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_update(dtype):
    rng = np.random.default_rng(0)
    # The base is large beside the second update, which so takes another way for small dtypes.
    for rows, picks in [(5, rng.integers(-5, 5, 9)), (300, np.array([7, -1, 7, 299]))]:
        values, update = sample(rng, (rows, 37), dtype), sample(rng, (len(picks), 37), dtype)
        inexact = values.dtype.kind in "fc"
        for name in UPDATES[:5] + ["divide"] * inexact:
            if (dtype, name) == ("bool_", "subtract"):
                continue
            expected = wide(values) if inexact else values.copy()
            getattr(np, name).at(expected, picks, update)
            got = getattr(put(values, dtype).at[mx.array(picks)], name)(put(update, dtype))
            assert got.dtype == getattr(mx, dtype)
            (assert_close if inexact else assert_equal)(got, expected)


@pytest.mark.each_target
@pytest.mark.parametrize("shape", [(1, 1025), (3, 20_000), (20_000, 3), (129, 255)], ids=str)
def test_scatters_along_an_axis_check_every_index(shape):
    rng = np.random.default_rng(0)
    values = sample(rng, shape, "float32")
    for axis, shift in itertools.product(range(2), range(2)):
        order = np.argsort(rng.random(shape), axis) - shift * shape[axis]
        expected = np.zeros_like(values)
        np.put_along_axis(expected, order, values, axis)
        x = mx.zeros(shape)
        assert_equal(mx.put_along_axis(x, put(order, "int32"), put(values), axis), expected)
        order[-1, -1] = -1 - shape[axis] if shift else shape[axis]
        with pytest.raises(IndexError, match=str(order[-1, -1])):
            mx.eval(mx.put_along_axis(x, put(order, "int32"), put(values), axis))


def test_updates_of_special_values():
    for size in (2, 100000):
        x = mx.zeros(size, mx.bfloat16).at[mx.zeros(640, mx.int32)].add(1)
        assert x[0].item() == 640
    for name in ["minimum", "maximum"]:
        got = getattr(put([np.nan, 1, 2]).at[[0, 1, 1]], name)(put([5, np.nan, 0]))
        assert_equal(got, [np.nan, np.nan, 2])
        z = put([1 + 5j, 1 + 1j, 3], "complex64").at[[0, 0, 1, 2]]
        got = get(getattr(z, name)(put([1 + 2j, 1 + 7j, 1, complex(4, np.nan)], "complex64")))
        assert got[:2].tolist() == ([1 + 2j, 1] if name == "minimum" else [1 + 7j, 1 + 1j])
        assert np.isnan(got[2])
    assert mx.array([12, 7]).at[[0, 0]].divide(2).tolist() == [3, 7]


@pytest.mark.parametrize("shape", [(3000, 64), (3 << 20,)], ids=str)
def test_large_scatters_keep_the_last_assignment(shape):
    rng = np.random.default_rng(1)
    picks = rng.integers(0, shape[0], 100000 if len(shape) == 1 else 9000)
    update = sample(rng, picks.shape + shape[1:], "float32")
    expected = np.zeros(shape, np.float32)
    places, firsts = np.unique(picks[::-1], return_index=True)
    expected[places] = update[::-1][firsts]
    x = mx.zeros(shape)
    x[picks] = update
    assert_equal(x, expected)


def assign_slice(cache, step, new):
    cache[:, step : step + 1] = new
    return cache


def assign_picked(cache, step, new):
    cache[:, mx.array([step])] = new
    return cache


def assign_picked_in_slices(cache, step, new):
    cache[:2, mx.array([step])] = new[:2]
    cache[2:, mx.array([step])] = new[2:]
    return cache


def assign_dynamic(cache, step, new):
    return mx.slice_update(cache, new, mx.array([step]), (1,))


@pytest.mark.parametrize(
    "assign", [assign_slice, assign_picked, assign_picked_in_slices, assign_dynamic]
)
def test_a_cache_is_updated_in_place_with_steps_still_queued(assign):
    cache, total = put(np.zeros((4, 4096, 64))), mx.array(0.0)
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    for step in range(6):
        cache = assign(cache, step, cache[:, max(step - 1, 0)][:, None] + 1)
        total = total + cache[:, : step + 1].sum()
        if step % 2:
            mx.async_eval(total)
    assert total.item() == 4 * 64 * sum(sum(range(step + 2)) for step in range(6))
    assert mx.get_peak_memory() - before < cache.nbytes / 8


def test_a_bad_index_raises_and_spoils_nothing_else():
    x = put(np.arange(1000))
    y = x.at[mx.array([1, 1000])].add(5)
    with pytest.raises(
        IndexError, match="scatter: index 1000 is out of range for an axis of size 1000"
    ):
        mx.eval(y)
    assert_equal(x, np.arange(1000))


def test_assignment_under_a_mask_is_lazy():
    values = sample(np.random.default_rng(2), (6, 5), "float32")
    x = put(values)
    x[x < 0] = 0
    assert kinds(x) == ["map"]
    values[values < 0] = 0
    rows = np.array([True, False, False, True, False, False])
    for mask, update in [
        (values > 0.5, -np.arange((values > 0.5).sum())),
        (rows, np.arange(5)),
        (rows, [[1], [2]]),
        (values > 99, []),
    ]:
        x[mx.array(mask)] = values[mask] = update
        assert_equal(x, values)
    x[x < 99] = mx.ones(3)
    with pytest.raises(IndexError):
        mx.eval(x)


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_along_an_axis(axis):
    rng = np.random.default_rng(3)
    values = sample(rng, (4, 5, 6), "float32")
    order = np.argsort(values, axis).take([0, 2], axis)
    x, picks = put(values), mx.array(order)
    assert_equal(mx.take_along_axis(x, picks, axis), np.take_along_axis(values, order, axis))
    np.put_along_axis(values, order, -order, axis)
    assert_equal(mx.put_along_axis(x, picks, -picks, axis), values)


@pytest.mark.each_target
@pytest.mark.parametrize("shape", [(9000, 4), (700, 7, 9), (3, 20000), (130, 257)], ids=str)
def test_along_many_rows(shape):
    rng = np.random.default_rng(8)
    for axis, step in [(-1, 1), (-1, -1), (0, 1)]:
        values, updates = sample(rng, shape, "float32"), sample(rng, shape, "float32")
        order = rng.integers(-shape[axis], shape[axis], shape, np.int32)
        x, picks, order = put(values), mx.array(order)[..., ::step], order[..., ::step]
        assert_equal(mx.take_along_axis(x, picks, axis), np.take_along_axis(values, order, axis))
        np.put_along_axis(values, order, updates, axis)
        assert_equal(mx.put_along_axis(x, picks, put(updates), axis), values)


def test_a_mask_takes_values_with_spare_axes():
    for mask, shape in [
        (np.array(False), (0, 1, 1)),
        (np.array(True), (1, 1, 3)),
        (np.array([True, False]), (1, 1, 3)),
    ]:
        values = np.zeros((2, 3), np.float32)
        x = put(values)
        x[mx.array(mask)] = mx.ones(shape)
        values[mask] = np.ones(shape)
        assert_equal(x, values)


def test_a_compiled_function_cannot_read_through_a_mask():
    with pytest.raises(ValueError, match="reading through a mask must count"):
        mx.compile(lambda x: x[x > 0])(mx.ones(3))


def test_an_update_is_one_thick_on_a_started_axis_that_it_lacks():
    x, start = mx.zeros((3, 3)), mx.array([1])
    assert mx.slice_update(x, mx.ones(2), start, (0,)).tolist() == [[0, 0, 0], [1, 1, 0], [0, 0, 0]]
    assert mx.slice_update(x, mx.array(1), start, (1,)).tolist() == [[0, 1, 0]] * 3


@pytest.mark.parametrize("axes", [(0,), (2,), (2, 0), (0, 1, 2), ()])
def test_slices_with_starts_in_an_array(axes):
    values, size = sample(np.random.default_rng(4), (5, 6, 7), "float16"), (2, 3, 4)
    starts = dict(zip(axes, [-4, 1, 2], strict=False))
    first = [starts.get(axis, 0) % values.shape[axis] for axis in range(3)]
    key = tuple(slice(at, at + n) for at, n in zip(first, size, strict=True))
    x, given = put(values, "float16"), mx.array(list(starts.values()), mx.int8)
    assert_equal(mx.slice(x, given, axes, size), values[key])
    values[key] = update = np.arange(24).reshape(size)
    assert_equal(mx.slice_update(x, mx.array(update), given, axes), values)


@pytest.mark.parametrize("start", [3, -1, -6, 2**63 - 1])
def test_a_block_that_leaves_the_array_raises(start):
    given = mx.array([start])
    for block in [
        mx.slice(mx.ones(5), given, (0,), (3,)),
        mx.slice_update(mx.ones(5), mx.ones(3), given, (0,)),
    ]:
        with pytest.raises(IndexError):
            mx.eval(block)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("widths", [2, (1, 3), [(0, 0), (2, 1), (0, 0)], [(9, 0), (1, 2), (0, 11)]])
def test_pad(mode, widths):
    values = sample(np.random.default_rng(5), (3, 1, 4), "int16")
    options = {"constant_values": 7} if mode == "constant" else {}
    assert_equal(
        mx.pad(put(values, "int16"), widths, mode, **options),
        np.pad(values, widths, mode, **options),
    )


def test_pad_with_a_constant_for_each_place():
    constants = np.arange(20).reshape(4, 5)
    expected = constants.copy()
    expected[1:3, 1:4] = 0
    assert_equal(mx.pad(mx.zeros((2, 3)), 1, constant_values=put(constants)), expected)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_copies_of_short_lines(dtype):
    for rows, length in [(31, 3), (32, 1), (33, 2), (701, 3), (70, 4), (70, 8), (70, 9)]:
        a = sample(np.random.default_rng(0), (rows, length), dtype)
        x = put(a, dtype)
        for call in [
            lambda xp, x: xp.stack([x, x[::-1], x[:, ::-1]], 2),
            lambda xp, x: xp.concatenate([x[:, ::-1], x[:, :1], x[:, ::2]], 1),
            lambda xp, x: xp.repeat(x, 2, 1),
            lambda xp, x: xp.triu(xp.stack([x, x[::-1]], 1), 1),
            lambda xp, x: xp.take_along_axis(
                xp.stack([x, x[::-1]], 1), x[:, None, :1].astype(xp.int32) % 2, 1
            ),
            lambda xp, x: xp.maximum(x[:, :, None], x[:, None, ::-1]),
            lambda xp, x: xp.minimum(xp.stack([x, x[::-1]], 1)[:, ::-1], x[:2]).swapaxes(1, 2),
            lambda xp, x: x[xp.arange(2049) * 5 % x.shape[0] - 9],
            lambda xp, x: xp.tile(x, (1, 2)),
            lambda xp, x: xp.tril(xp.maximum(x, x[:, -1:]), -20),
        ]:
            assert_equal(call(mx, x), call(np, a))


@pytest.mark.each_target
@pytest.mark.parametrize("shape", [(0,), (5,), (4095,), (4096,), (4097,), (70, 50, 41)], ids=str)
def test_nonzero(shape):
    for share in (0, 0.3, 1):
        values = np.where(np.random.default_rng(6).random(shape) < share, np.nan, -0.0)
        for got, expected in zip(mx.where(put(values)), np.nonzero(values), strict=True):
            assert_equal(got, expected)


def test_bincount():
    rng = np.random.default_rng(7)
    bins, weights = rng.integers(0, 9, 200000), rng.random(200000, np.float32)
    assert_equal(mx.bincount(put(bins, "uint8"), minlength=12), np.bincount(bins, minlength=12))
    assert_close(mx.bincount(put(bins, "int64"), put(weights)), np.bincount(bins, weights), 1)
    for count, length in [(65535, 9), (65536, 8192), (131073, 8193)]:
        assert_equal(
            mx.bincount(put(bins[:count], "int32"), minlength=length),
            np.bincount(bins[:count], minlength=length),
        )
    assert get(mx.bincount(mx.array([]), minlength=2)).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x[mx.ones(3, mx.bool_)], IndexError, r"expected a mask of shape \(2,\)"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
        (lambda x: x.at[[0, 1]].add(mx.ones(2)), ValueError, r"must broadcast to shape \(2, 3\)"),
        (lambda x: x.at.add(1), ValueError, "expected a subscript first"),
        (lambda x: mx.take_along_axis(x, mx.array([0]), 1), ValueError, "with the rank of shape"),
        (lambda x: mx.slice(x, mx.array([0]), (1,), (2, 4)), ValueError, "does not fit"),
        (lambda x: mx.slice_update(x, x, mx.array([0]), (0, 1)), ValueError, "one start for each"),
        (lambda x: mx.pad(x, (1, -1)), ValueError, r"got \(1, -1\) on axis 0"),
        (lambda x: mx.pad(x, [(1, 1)] * 3), ValueError, "one for each axis"),
        (lambda x: mx.pad(x, 1, "wrap"), ValueError, 'got "wrap"'),
        (lambda x: mx.bincount(mx.array([1, -2])), ValueError, "no negative element, got -2"),
        (lambda x: mx.nonzero(x[0, 0]), ValueError, "at least one axis"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(mx.ones((2, 3)))
