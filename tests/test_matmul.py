import numpy as np
import pytest
import wootz.core as mx
from products import assert_product, matrix
from support import FLOATS, assert_close, assert_equal, get, kinds, on_gpu, put, sample, wide

# Vectors on either side, edges of tiles, several slabs of k, and a split k.
SIZES = [(1, 1, 1), (1, 700, 300), (300, 700, 1), (3, 1000, 2500), (530, 40, 4), (2, 20_000, 3)]
SIZES += [(2051, 2049, 1), (1, 2049, 2051), (8200, 514, 1)]
SIZES += [(5, 3, 7), (33, 65, 31), (264, 1104, 296), (1100, 30, 70), (40, 9000, 24), (515, 77, 513)]
# Either side of each limit on products that are not packed.
SIZES += [(10, 256, 48), (10, 257, 47), (10, 256, 49), (2999, 8, 3), (2999, 9, 3), (2, 256, 17)]


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", [*FLOATS, "complex64"])
@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_sizes_and_transposes(m, k, n, dtype):
    rng = np.random.default_rng(0)
    for a_transposed, b_transposed in np.ndindex(2, 2):
        (x, a), (y, b) = (
            matrix(rng, (m, k), dtype, a_transposed),
            matrix(rng, (k, n), dtype, b_transposed),
        )
        is_sum = dtype == "complex64" and 1 in (m, n) and not on_gpu()
        assert len(kinds(x @ y)) == 1 if is_sum else kinds(x @ y) == ["matmul"]
        assert_product(x @ y, a, b)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
def test_our_own_gemm_on_dense_products(dtype, gemm):
    test_sizes_and_transposes(264, 1104, 296, dtype)
    test_batches_and_vectors((2, 1, 136, 40), (3, 40, 72), dtype)
    test_addmm((48,), dtype)
    test_an_epilogue_changes_no_bit_of_the_elementwise_work(200, 72, 264, dtype)
    test_an_epilogue_changes_no_bit_of_the_elementwise_work(16, 8192, 16, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 5, 7), (7,)),
        ((4, 9, 40), (40, 33)),
        ((9, 40), (4, 40, 33)),
        ((2, 1, 9, 8), (3, 8, 16)),
        ((2, 3, 4, 1, 64), (2, 3, 1, 64, 50)),
        ((66_000, 2, 4), (66_000, 4, 1)),
        ((3, 700, 4, 4), (700, 4, 4)),
        ((0, 3, 4), (4, 2)),
        ((3, 0), (0, 2)),
    ],
)
def test_batches_and_vectors(left, right, dtype):
    rng = np.random.default_rng(0)
    a, b = sample(rng, left, dtype), sample(rng, right, dtype)
    assert_product(put(a, dtype) @ put(b, dtype), wide(a), wide(b))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_operands_that_are_views(dtype):
    x, a = matrix(np.random.default_rng(0), (6, 50, 72), dtype)
    for key in [
        np.s_[:, 1:, 3:],
        np.s_[::2, ::3],
        np.s_[::-1, ::-1, ::2],
        np.s_[:, :1, ::3],
        np.s_[:, 5, 8:],
    ]:
        assert_product(x[key] @ x[key].swapaxes(-1, -2), a[key], a[key].swapaxes(-1, -2))
    assert kinds(x[:, 1:, 3:] @ x[0, 1:, 3:].T) == ["matmul"]
    heads = x.reshape(6, 50, 9, 8).transpose(0, 2, 1, 3)
    assert kinds(heads @ heads.swapaxes(-1, -2)) == ["matmul"]


@pytest.mark.parametrize("dtype", ["bool_", "int8", "uint32", "int64"])
def test_products_of_integers(dtype):
    rng = np.random.default_rng(0)
    for left, right in [((7,), (7,)), ((2, 1, 5, 3), (4, 3, 6)), ((5, 3), (3,)), ((3, 0), (0, 2))]:
        a, b = sample(rng, left, dtype), sample(rng, right, dtype)
        product = put(a, dtype) @ put(b, dtype)
        assert product.dtype == getattr(mx, dtype)
        assert_equal(product, a @ b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(1023, 3), (1024, 3), (3000, 7), (3000, 8), (3000, 31), (3000, 32)], ids=str
)
def test_tall_matrices_and_vectors(shape, dtype):
    rng = np.random.default_rng(0)
    (x, a), (u, b), (v, c) = (
        matrix(rng, each, dtype) for each in [shape, (1, shape[0]), (shape[1], 1)]
    )
    assert_product(u @ x, b, a)
    assert_product(x @ v, a, c)


def test_small_products_in_a_batch_take_an_epilogue():
    x, a = matrix(np.random.default_rng(0), (900, 3, 5), "float32")
    result = x @ x.swapaxes(1, 2) + x[:, :, :3]
    assert kinds(result) == ["matmul"]
    assert_close(result, a @ a.swapaxes(1, 2) + a[:, :, :3])


def test_sums_keep_their_precision():
    assert_equal(
        mx.ones((2, 768), mx.bfloat16) @ mx.ones((768, 2), mx.bfloat16), np.full((2, 2), 768)
    )
    assert_equal(mx.full((64, 64), 1 + 2**-13) @ mx.eye(64), np.full((64, 64), 1 + 2**-13))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(200, 72, 264), (70, 1100, 45), (1, 600, 300), (300, 64, 2), (16, 8192, 16)]
)
def test_an_epilogue_changes_no_bit_of_the_elementwise_work(m, k, n, dtype):
    rng = np.random.default_rng(0)
    # Small whole numbers make the product the same in any order.
    x, w, bias, residual = (
        put(rng.integers(-2, 3, shape), dtype) for shape in [(m, k), (k, n), n, (n, m)]
    )

    def finish(product):
        shifted = product * 0.1 + bias
        return mx.tanh(shifted) + residual.T, shifted > 0

    fused = finish(x @ w)
    assert kinds(fused) == ["matmul"]
    mx.eval(fused)
    for result, expected in zip(fused, finish(put(get(x @ w), dtype)), strict=True):
        assert_equal(result, get(expected))


@pytest.mark.parametrize("dtype", [*FLOATS, "complex64"])
@pytest.mark.parametrize("c_shape", [(), (48,), (70, 1), (3, 70, 48)])
def test_addmm(c_shape, dtype):
    rng = np.random.default_rng(0)
    (x, a), (y, b), (z, c) = (
        matrix(rng, shape, dtype) for shape in [(3, 70, 40), (40, 48), c_shape]
    )
    assert kinds(mx.addmm(z, x, y, 0.5, -2))[-1] == "matmul"
    assert_close(mx.addmm(z, x, y, 0.5, -2), 0.5 * a @ b - 2 * c, 0.51 if "16" in dtype else 8)
    assert_product(mx.addmm(z * np.nan, x, y, beta=0), a, b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: mx.ones((2, 3)) @ mx.ones((4, 2)),
            r"inner lengths 3 and 4 differ, for a of shape \(2, 3\)",
        ),
        (lambda: mx.ones((2, 3, 3)) @ mx.ones((4, 3, 3)), r"batch shapes \(2,\) and \(4,\)"),
        (
            lambda: mx.addmm(mx.array(1), mx.arange(3), mx.arange(3)),
            "expected floating-point or complex operands, got int32",
        ),
        (lambda: mx.array(1.0) @ mx.ones(1), "at least one axis"),
        (lambda: mx.addmm(mx.ones(3), mx.ones((2, 2)), mx.ones((2, 2))), "c must broadcast"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
