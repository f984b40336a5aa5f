"""The forms of kernel that training steps depend on, and the order in which they run."""

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, kinds, put, sample, wide

# On the GPU, few long columns run abreast from 2^14 elements each, and half types from 2^24 in all.
COLUMNS = [(1, 16383, 64), (1, 16384, 8), (2, 16385, 120), (1, 70001, 12)]


def column_sums(values, dtype):
    x, centre = put(values, dtype), put(values[:, :1])
    offsets = x - centre
    return offsets.astype(x.dtype), (offsets * offsets).sum(1) * 2 + centre[:, 0], x.max(1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("shape", [*COLUMNS, pytest.param((1, 4099, 4104), marks=pytest.mark.gpu)])
def test_long_columns(shape, dtype):
    exact = np.random.default_rng(0).integers(-50, 50, shape).astype(float)
    mx.eval(results := column_sums(exact, dtype))
    offsets = exact - exact[:, :1]
    assert_equal(results[0], offsets)
    assert_close(results[1], 2 * (offsets**2).sum(1) + exact[:, 0], 16)
    assert_equal(results[2], exact.max(1))


def test_columns_whose_last_axis_is_short():
    values = np.random.default_rng(0).standard_normal((20, 5, 40))
    assert_close(put(values)[:, 1:3].sum((0, 1)), values[:, 1:3].sum((0, 1)))


def with_bias(c, a, b):
    kept = mx.addmm(c[8:], a, b)
    return mx.addmm(c[8:], a, b), mx.maximum(mx.addmm(c[8:], a, b), 0), kept, mx.tanh(kept)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(2, 40, 24, 16), (1, 40, 24, 20), (1, 520, 16, 1032)])
def test_a_bias_is_added_before_rounding(shape, dtype):
    batch, m, k, n = shape
    rng = np.random.default_rng(0)
    c, a, b = (sample(rng, each, dtype) for each in [(n + 8,), (batch, m, k), (batch, k, n)])
    exact = wide(a) @ wide(b) + c[8:]
    mx.eval(results := with_bias(put(c, dtype), put(a, dtype), put(b, dtype)))
    for got, expected in zip(results, [exact, exact.clip(0), exact, np.tanh(exact)], strict=True):
        assert_close(got, expected, 1)


def test_a_product_is_rounded_before_a_row_kernel_reads_it():
    x = put(np.ones((64, 64)), "bfloat16")
    y = mx.softmax(mx.addmm(x[0], x, x), -1)
    assert [kernel.bytes_written for kernel in mx.planned_kernels(y)] == [x.nbytes] * 2


def test_a_weight_is_updated_as_soon_as_its_gradient_is_known():
    def loss(weights):
        y = x
        for w in weights:
            y = mx.tanh(y @ w)
        return y.sum()

    x, weights, rate = put(np.ones((100, 8))), [put(np.eye(8)) for _ in range(3)], put(0.5)
    gradients = mx.grad(loss)(weights)
    factor = mx.exp(rate)
    weights = [w - factor * gradients.pop(0) for w in weights]
    products = [k for k in mx.planned_kernels(weights) if k.kind == "matmul"]
    updates = [kernel.bytes_written == weights[0].nbytes for kernel in products[3:]]
    assert updates == [True, False, True, False, True] and kinds(weights).count("map") == 1


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_they_compile_for_the_gpu(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    results = [column_sums(np.ones(COLUMNS[1]), dtype) for dtype in ("bfloat16", "float32")]
    results += with_bias(*(put(np.ones(shape), "float16") for shape in [(24,), (40, 8), (8, 16)]))
    assert mx.precompile(results, architecture=architecture) > 2
