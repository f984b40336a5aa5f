"""Arrays of more than 2^31 and 2^32 elements, and a GPU with no memory left."""

import fcntl
import os

import numpy as np
import pytest
import wootz.core as mx
from support import assert_equal, get, on_gpu, put, rounded, run_python

pytestmark = pytest.mark.huge

# Element i is i % PERIOD. An index that has wrapped at any power of two finds another value.
PERIOD = 251
COLUMNS = 4104


@pytest.fixture(autouse=True)
def whole_device(tmp_path_factory):
    """The workers of a parallel run take turns."""
    with open(
        tmp_path_factory.getbasetemp().parent / f"{mx.default_device().type}.lock", "w"
    ) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        mx.clear_cache()
        mx.synchronize()


@pytest.fixture(params=[31, 32], ids="2^{}".format)
def rows(request):
    count = 2**request.param // COLUMNS + 3
    if mx.device_info()["total_memory"] < 14 * count * COLUMNS:
        pytest.skip("the device has too little memory")
    return count


def indices(count):
    return mx.arange(count, dtype=mx.int64)


def ramp(rows, dtype=mx.uint8):
    x = (indices(rows * COLUMNS) % PERIOD).astype(dtype).reshape(rows, COLUMNS)
    mx.eval(x)
    return x


def telling_places(count):
    places = [0, count // 3, 2**31 - 1, 2**31, 2**32 - 1, 2**32, count - 1]
    return np.array([place for place in places if place < count])


def assert_elements(x, formula):
    """Element i is `formula(i)`: all of them on the device, and those that tell most in NumPy."""
    mx.eval(x)
    flat = x.reshape(-1)
    for place in telling_places(x.size).tolist():
        near = np.arange(max(place - 300, 0), min(place + 300, x.size))
        assert_equal(flat[int(near[0]) : int(near[-1]) + 1], np.asarray(formula(near)))
    assert (flat != formula(indices(x.size))).sum().item() == 0


def period_of_rows():
    return np.arange(PERIOD * COLUMNS).reshape(PERIOD, COLUMNS) % PERIOD


def assert_rows(x, period):
    """Its rows repeat those of `period`."""
    period = np.asarray(period)
    table = put(period.reshape(PERIOD, -1), x.dtype.name)
    mx.eval(x)
    for row in (telling_places(len(x) * COLUMNS) // COLUMNS).tolist():
        assert_equal(x[row], period[row % PERIOD])
    whole = len(x) // PERIOD * PERIOD
    assert (x[:whole].reshape(-1, *table.shape) != table).sum().item() == 0
    assert_equal(x[whole:], period[: len(x) - whole])


def test_maps(rows):
    x = ramp(rows)
    assert_elements(x, lambda i: i % PERIOD)
    assert_elements(x ^ x[0], lambda i: i % PERIOD ^ i % COLUMNS % PERIOD)
    assert_elements(x[:, 1:] + 3, lambda i: (i + i // (COLUMNS - 1) + 1) % PERIOD + 3)
    x = x + 1
    assert_elements(x, lambda i: i % PERIOD + 1)


def test_copies(rows):
    x, count = ramp(rows), rows * COLUMNS
    assert_elements(mx.contiguous(x.T), lambda i: (i % rows * COLUMNS + i // rows) % PERIOD)
    assert_elements(mx.contiguous(x[::-1, ::-1]), lambda i: (count - 1 - i) % PERIOD)
    assert_elements(mx.concatenate([x[1:], x[:1]]), lambda i: (i + COLUMNS) % count % PERIOD)
    x[:, -1] = 0
    assert_elements(x, lambda i: i % PERIOD * (i % COLUMNS != COLUMNS - 1))


def test_transfers(rows):
    on_host = np.asarray(ramp(rows)).reshape(-1)
    places = telling_places(on_host.size)
    np.testing.assert_array_equal(on_host[places], places % PERIOD)
    assert_elements(mx.array(on_host), lambda i: i % PERIOD)


def test_reductions(rows):
    x, period = ramp(rows), period_of_rows()
    columns = period.sum(0) * (rows // PERIOD) + period[: rows % PERIOD].sum(0)
    assert x.astype(mx.int64).sum().item() == columns.sum()
    assert_equal(x.sum(0), columns)
    assert_rows(x.sum(1), period.sum(1))
    assert_rows(
        x - x.argmax(1)[:, None].astype(mx.uint8), (period - period.argmax(1)[:, None]) % 256
    )
    assert_rows(x.reshape(rows, -1, 2).max(2), period.reshape(PERIOD, -1, 2).max(2))
    assert_elements(x.max() - x, lambda i: PERIOD - 1 - i % PERIOD)
    x[-1, -2] = 255
    assert x.argmax().item() == x.size - 2


def test_scans(rows):
    x = ramp(rows)

    def running_sum(i):
        return (
            i // PERIOD * (PERIOD * (PERIOD - 1) // 2) + i % PERIOD * (i % PERIOD + 1) // 2
        ) % 2**32

    assert_elements(x.astype(mx.uint32).cumsum(), running_sum)
    assert_rows(
        x.cummin(1, reverse=True), np.minimum.accumulate(period_of_rows()[:, ::-1], 1)[:, ::-1]
    )
    down = mx.cummax(x, 0)
    mx.eval(down)
    assert_equal(down[:PERIOD], np.maximum.accumulate(period_of_rows()))
    assert down[PERIOD:].min().item() == PERIOD - 1


def test_gathers_and_scatters(rows):
    x, count = ramp(rows), rows * COLUMNS
    places = telling_places(count)
    assert_equal(x.reshape(-1)[put(places, "int64")], places % PERIOD)
    assert_rows(x[(mx.arange(rows) + PERIOD) % (rows // PERIOD * PERIOD)], period_of_rows())
    assert_elements(x[0, :PERIOD][::-1][x], lambda i: PERIOD - 1 - i % PERIOD)
    x = x.reshape(-1)
    x[put(places, "int64")] = 255
    assert_equal(mx.nonzero(x == 255)[0], places)


def test_sorts_of_rows(rows):
    x = ramp(rows)
    assert_rows(mx.sort(x), np.sort(period_of_rows()))
    assert_rows(mx.argsort(x), period_of_rows().argsort(stable=True))


@pytest.mark.parametrize("positions", [False, True])
def test_a_sort_of_one_row(rows, positions):
    if not on_gpu() and mx.device_info()["total_memory"] < 45 * positions * rows * COLUMNS:
        pytest.skip("the device has too little memory")
    x = ramp(rows).reshape(-1)
    # Then each value comes equally often.
    each = x.size // PERIOD
    x = x[: each * PERIOD]
    if positions:
        assert_elements(mx.argsort(x), lambda i: i // each + i % each * PERIOD)
    else:
        assert_elements(mx.sort(x), lambda i: i // each)


def signs(*shape):
    """Sums of products with these are exact in float32, and so are rounded only once."""
    return np.random.default_rng(0).integers(-1, 2, shape)


@pytest.fixture(params=["", "own", "portable"])
def any_gemm(request, monkeypatch):
    if request.param and not on_gpu():
        pytest.skip("the CPU has one GEMM")
    monkeypatch.setenv("WOOTZ_GEMM", request.param)


def test_products_with_a_huge_operand(rows, any_gemm):
    x, period = ramp(rows, mx.bfloat16), period_of_rows().astype(float)
    picked = np.unique(telling_places(x.size) // COLUMNS)
    for n in (1, 24):
        b = signs(COLUMNS, n)
        assert_rows(x @ put(b, "bfloat16"), rounded(period @ b, "bfloat16"))
        few = signs(len(picked), n) | 1
        sparse = mx.zeros((rows, n), mx.bfloat16).at[put(picked, "int32")].add(put(few, "bfloat16"))
        assert_equal(x.T @ sparse, rounded(period[picked % PERIOD].T @ few, "bfloat16"))
    b = signs(PERIOD, 72, 8)
    batched = x.reshape(rows, 57, 72) @ put(b, "bfloat16")[mx.arange(rows) % PERIOD]
    assert_rows(batched, rounded(period.reshape(PERIOD, 57, 72) @ b, "bfloat16"))


def test_products_with_a_huge_result(rows, any_gemm):
    a, b = period_of_rows()[:, :16], signs(16, COLUMNS)
    tall = put(a, "bfloat16")[mx.arange(rows) % PERIOD]
    assert_rows(tall @ put(b, "bfloat16"), rounded(a @ b, "bfloat16"))
    wanted = np.arange(-(-COLUMNS // 64)) % 3 > 0
    masked = mx.block_masked_mm(tall, put(b, "bfloat16"), 64, mask_out=put(wanted[None], "bool_"))
    assert_rows(masked, rounded(a @ b, "bfloat16") * wanted.repeat(64)[:COLUMNS])


def test_a_product_with_a_huge_depth(rows):
    x = ramp(rows, mx.float16).reshape(-1)
    places = telling_places(x.size)
    sparse = mx.zeros_like(x)
    for place in places.tolist():
        sparse[place] = 1
    mx.eval(sparse)
    assert get(x @ sparse) == (places % PERIOD).sum()


@pytest.mark.gpu
@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="other workers need memory")
def test_a_full_gpu_raises_and_goes_on():
    program = """
import wootz.core as mx
mx.set_cache_limit(1 << 50)
mx.set_memory_limit(1 << 50)

def fill():
    held = []
    for size in (1 << 32, 1 << 28, 1 << 24):
        try:
            while True:
                mx.eval(block := mx.ones(size, mx.uint8))
                held.append(block)
        except MemoryError as error:
            message = str(error)
    return held, message

held, message = fill()
print("out of memory" in message, mx.get_cache_memory(), held[-1][-1].item())
# Now the cache has it all, and first cuDNN and then an array of another size need room.
del held
x = mx.ones((1, 8, 32))
print(mx.conv1d(x, mx.ones((32, 8, 32))).max().item())
fill()
print(mx.ones(3 << 31, mx.uint8).cummax()[-1].item())
"""
    assert run_python("-c", program) == "True 0 1\n256.0\n1\n"
