import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import wootz.core as mx
from support import assert_close, assert_equal, get, put, sample, wide

linalg = mx.linalg
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
each_shape = pytest.mark.parametrize(
    "shape", [(1, 1), (2, 3, 5, 5), (2, 7, 4), (4, 7), (2, 128, 140), (260, 257)], ids=str
)


def adjoint(a):
    return a.swapaxes(-1, -2).conj()


def matrices(shape, dtype, seed=0):
    """Random, and far from singular."""
    values = sample(np.random.default_rng(seed), shape, dtype)
    x = put(values / np.sqrt(max(shape[-2:])) + 3 * np.eye(*shape[-2:]), dtype)
    return x, wide(get(x))


@each_dtype
@each_shape
def test_factors_multiply_back(shape, dtype):
    x, a = matrices(shape, dtype)
    x, a, k = x[..., ::-1, :], a[..., ::-1, :], min(shape[-2:])
    p, lower, upper = linalg.lu(x)
    assert_close(mx.take_along_axis(lower, p[..., None], -2) @ upper, a, 32)
    assert_equal(mx.tril(lower), get(lower))
    q, r = linalg.qr(x)
    assert_close(q @ r, a, 32)
    assert_close(adjoint(q) @ q, np.broadcast_to(np.eye(k), (*shape[:-2], k, k)), 32)
    u, values, vt = linalg.svd(x)
    assert (u.shape[-1], vt.shape[-2]) == shape[-2:]
    assert_close(u[..., :k] * values[..., None, :] @ vt[..., :k, :], a, 64)
    assert_close(linalg.svd(x, compute_uv=False), np.linalg.svd(a, compute_uv=False), 64)
    assert_close(linalg.pinv(x), np.linalg.pinv(a), 128)


@each_dtype
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("n", [6, 128])
def test_square_matrices(dtype, upper, n):
    (x, a), (y, b) = matrices((2, 1, n, n), dtype), matrices((3, n, 2), dtype, 1)
    triangle = (np.triu if upper else np.tril)(a)
    assert_close(linalg.solve(x, y), np.linalg.solve(a, b), 16)
    assert_close(linalg.solve(x, y[0, :, 0]), np.linalg.solve(a, b[0, :, 0]), 16)
    assert_close(linalg.solve_triangular(x, y, upper=upper), np.linalg.solve(triangle, b), 16)
    assert_close(linalg.inv(x), np.linalg.inv(a), 16)
    assert_close(linalg.tri_inv(x, upper), np.linalg.inv(triangle), 16)
    assert_close(linalg.det(x[..., ::-1] / 3), np.linalg.det(wide(get(x / 3))[..., ::-1]), 4 * n)
    for got, expected in zip(
        linalg.slogdet(x[..., ::-1]), np.linalg.slogdet(a[..., ::-1]), strict=True
    ):
        assert_close(got, expected, 16)
    values, vectors = linalg.eig(x)
    assert_close(vectors * values[..., None, :], a @ wide(get(vectors)), 64)
    assert_close(mx.sort(linalg.eigvals(x)), wide(get(mx.sort(values))), 64)

    definite = a @ adjoint(a)
    half = put((np.triu if upper else np.tril)(definite), dtype)
    root = linalg.cholesky(half, upper)
    assert_close(root, np.linalg.cholesky(definite, upper=upper), 16)
    assert_close(linalg.cholesky_inv(root, upper), np.linalg.inv(definite), 32)
    values, vectors = linalg.eigh(half, "LU"[upper])
    assert_close(vectors * values[..., None, :] @ adjoint(vectors), definite, 32)
    assert_close(linalg.eigvalsh(half, "LU"[upper]), np.linalg.eigvalsh(definite), 32)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 3, 8, 17, 32, 33])
def test_many_small_matrices(n, dtype):
    (x, a), (y, b) = matrices((301, n, n), dtype), matrices((301, n, 3), dtype, 1)
    order = np.random.default_rng(0).permutation(n)
    x, a = x[:, put(order, "int32")], a[:, order]
    factors, swaps = linalg.lu_factor(x)
    expected = [scipy.linalg.lu_factor(each) for each in a]
    assert_equal(swaps, [each[1] for each in expected])
    assert_close(factors, [each[0] for each in expected], 16)
    assert_close(linalg.solve(x, y), np.linalg.solve(a, b), 64)
    definite = put(a @ adjoint(a), dtype)
    assert_close(linalg.cholesky(definite), np.linalg.cholesky(wide(get(definite))), 32)


@pytest.mark.cpu
@pytest.mark.parametrize(("architecture", "dtype"), [("sm_80", "float32"), ("sm_90a", "float64")])
def test_the_kernels_for_small_matrices_compile(architecture, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    x, _ = matrices((2, 20, 20), dtype)
    assert mx.precompile([linalg.inv(x), linalg.cholesky(x)], architecture=architecture) >= 4


def test_norms():
    x, a = matrices((3, 4, 5), "float32")
    for order in [None, 0, 1, 2, 3.5, -1, np.inf, -np.inf]:
        assert_close(linalg.norm(x, order, 1), np.linalg.norm(a, order, 1))
    for order in [None, 1, -1, 2, -2, np.inf, -np.inf, "fro", "nuc"]:
        assert_close(
            linalg.norm(x, order, (2, 0), True), np.linalg.norm(a, order, (2, 0), True), 16
        )
    assert_close(linalg.norm(x * 1e30), np.linalg.norm(a) * 1e30)
    assert_close(linalg.cross(x[..., :3], x[0, :, 2:]), np.cross(a[..., :3], a[0, :, 2:]))
    assert linalg.cross(mx.array([1, 2]), mx.array([3, 4])).tolist() == [0, 0, -2]


def test_empty_and_singular_matrices():
    assert linalg.det(mx.zeros((2, 0, 0))).tolist() == [1, 1]
    assert [each.shape for each in linalg.svd(mx.zeros((3, 0)))] == [(3, 3), (0,), (0, 0)]
    assert linalg.inv(mx.zeros((0, 2, 2))).shape == (0, 2, 2)
    assert linalg.det(mx.ones((2, 2))).item() == 0
    assert_close(linalg.pinv(mx.ones((2, 2))), np.full((2, 2), 0.25))
    for call, message in [
        (linalg.inv, "matrix 1 of 2 is singular"),
        (linalg.cholesky, "not positive definite"),
    ]:
        for n in (2, 128):
            with pytest.raises(RuntimeError, match=message):
                mx.eval(call(mx.stack([mx.eye(n), mx.ones((n, n))])))
    with pytest.raises(RuntimeError, match="has an infinity or a NaN"):
        mx.eval(linalg.svd(mx.full((2, 2), np.nan)))


@pytest.mark.parametrize("n", [2, 128])
def test_a_failure_names_the_op_that_was_called(n):
    bad = {"solve": 0, "solve_triangular": 0, "inv": 0, "tri_inv": 0, "cholesky_inv": 0}
    bad |= {"pinv": np.nan, "svd": np.nan, "eigvals": np.nan, "eigvalsh": np.nan}
    for name, value in bad.items():
        operands = [mx.full((n, n), float(value)), mx.eye(n)][: 1 + name.startswith("solve")]
        with pytest.raises(RuntimeError, match=f"^{name}: matrix 0 of 1"):
            mx.eval(getattr(linalg, name)(*operands))


def test_a_compiled_function_may_factor():
    x, a = matrices((128, 128), "float32")
    solve = mx.compile(lambda x: linalg.inv(x * 2) + 1)
    for _ in range(4):
        assert_close(solve(x), np.linalg.inv(a * 2) + 1, 16)


def projectors(vectors):
    """What is left of vectors without their arbitrary phases."""
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj()


FUNCTIONS = {
    "lu": lambda x: [*linalg.lu(x[:, :3])[1:], *linalg.lu(x[:, :, :3])[1:]],
    "cholesky": lambda x: [linalg.cholesky(x), linalg.cholesky(x, True)],
    "qr": lambda x: [*linalg.qr(x[:, :3]), *linalg.qr(x[:, :, :3])],
    "svd": lambda x: [
        linalg.svd(x, False),
        projectors(linalg.svd(x[:, :, :3])[0]),
        projectors(adjoint(linalg.svd(x[:, :3])[2])),
        linalg.pinv(x[:, :3]),
    ],
    "eigh": lambda x: [linalg.eigvalsh(x, "U"), projectors(linalg.eigh(x)[1])],
    "eig": lambda x: [linalg.eigvals(x), projectors(linalg.eig(x)[1])],
    "solve": lambda x: [linalg.solve(x, x[0].T), linalg.tri_inv(x, True), *linalg.slogdet(x)],
}


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives(name, dtype):
    function, rng = FUNCTIONS[name], np.random.default_rng(2)
    x = matrices((2, 4, 4), dtype)[0] + mx.diag(3.0 * mx.arange(4))
    direction = put(sample(rng, x.shape, dtype), dtype)
    # Complex numbers have only 32 bits a part, so their differences need a long step.
    step, tolerance = (1e-6, 1e-7) if dtype == "float64" and name != "eig" else (1e-2, 1e-3)
    outputs, tangents = mx.jvp(function, [x], [direction])
    for got, after, before in zip(
        tangents, function(x + step * direction), function(x - step * direction), strict=True
    ):
        np.testing.assert_allclose(get(got), get(after - before) / (2 * step), atol=tolerance)
    weights = [put(sample(rng, each.shape, each.dtype.name), each.dtype.name) for each in outputs]
    (gradient,) = mx.vjp(function, [x], weights)[1]
    forward = sum(np.vdot(get(w), get(t)).real for w, t in zip(weights, tangents, strict=True))
    assert np.vdot(get(gradient), get(direction)).real == pytest.approx(forward, abs=tolerance)
    for got, each in zip(mx.vmap(function)(mx.stack([x, x])), outputs, strict=True):
        assert_close(got[1], get(each), 64)


@pytest.mark.parametrize("dtype", ["int32", "float16", "bfloat16"])
def test_other_dtypes_are_computed_in_float32(dtype):
    x = put([[4, 1], [1, 3]], dtype)
    names = "inv tri_inv pinv cholesky cholesky_inv det slogdet qr svd eigh eigvalsh lu lu_factor"
    calls = [getattr(linalg, name) for name in names.split()] + [lambda a: linalg.solve(a, a[0])]
    for call in calls:
        results = [call(x), call(x.astype(mx.float32))]
        for got, wanted in zip(*(r if isinstance(r, tuple) else [r] for r in results), strict=True):
            rounds = dtype != "int32" and wanted.dtype == mx.float32
            assert got.dtype == (x.dtype if rounds else wanted.dtype)
            assert_equal(got, get(wanted.astype(got.dtype)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.inv(x), r"expected square matrices, got shape \(2, 3\)"),
        (lambda x: linalg.svd(x[0]), "at least 2 axes"),
        (lambda x: linalg.solve(x[:, :2], x[0]), "take no right-hand side of shape"),
        (lambda x: linalg.eigh(x[:, :2], "X"), 'got "X"'),
        (lambda x: linalg.norm(x, 3), "a matrix has the norms"),
        (lambda x: linalg.norm(x[0], "fro"), "needs 2 axes"),
        (lambda x: linalg.cross(x[:, :1], x), "2 or 3 elements"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 3)))


@pytest.mark.parametrize("order", [None, 3])
def test_the_norm_of_zeros_has_no_gradient(order):
    gradient = mx.grad(lambda x: mx.linalg.norm(x, order, 1).sum())(mx.array([[0.0, 0], [0, -2]]))
    np.testing.assert_allclose(get(gradient), [[0, 0], [0, -1]], atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("n", [1, 8, 9])
def test_batches_of_tiny_matrices(n, dtype):
    values = sample(np.random.default_rng(9), (30, n, n), dtype) + 4 * np.eye(n)[::-1]
    x = put(values, dtype)
    np.testing.assert_allclose(get(mx.linalg.inv(x)), np.linalg.inv(values), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(get(mx.linalg.det(x)), np.linalg.det(values), rtol=1e-3)


def test_lapack_gets_no_more_threads_than_there_are_cores():
    program = """
import ctypes, os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import wootz.core as mx
mx.eval(mx.linalg.det(mx.eye(256), stream=mx.cpu))
print(ctypes.CDLL("libopenblas.so.0").openblas_get_num_threads())
"""
    environment = {**os.environ, "WOOTZ_NUM_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1\n"
