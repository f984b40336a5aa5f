import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, FLOATS, assert_close, assert_equal, get, kinds, put, sample, wide

EQUATIONS = {
    "ij,jk": [(3, 4), (4, 5)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 1, 6, 5)],
    "...ij,...jk->k...i": [(2, 1, 3, 4), (5, 4, 2)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "ij,ij->i": [(3, 4), (1, 4)],
    "i,j->ji": [(3,), (4,)],
    "ij,jk->": [(3, 1), (4, 5)],
    "aB,Bc,cd,da": [(2, 9), (9, 3), (3, 8), (8, 2)],
    "ij,ik,il->jkl": [(5, 2), (5, 3), (5, 4)],
    " , i -> i": [(), (3,)],
    "ij,kj": [(3, 0), (2, 0)],
    "B...a": [(2, 3, 4)],
}


@pytest.mark.parametrize("dtype", ["int32", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(equation, dtype):
    rng = np.random.default_rng(0)
    values = [sample(rng, shape, dtype) for shape in EQUATIONS[equation]]
    got = mx.einsum(equation, *(put(each, dtype) for each in values))
    assert got.dtype.name == dtype
    if dtype == "int32":
        assert_equal(got, np.einsum(equation, *values))
    else:
        scale = np.einsum(equation, *(np.abs(wide(each)) for each in values))
        assert_close(got, np.einsum(equation, *map(wide, values)), scale=scale)


def test_einsum_takes_the_cheap_order_and_copies_nothing():
    a, b, c = put(np.ones((50, 3))), put(np.ones((3, 40))), put(np.ones((40, 2)))
    assert mx.einsum_path("ij,jk,kl->il", a, b, c)[0] == [(1, 2), (0, 1)]
    assert kinds(mx.einsum("ij,jk,kl->il", a, b, c)) == ["matmul", "matmul"]


CALLS = [
    lambda xp, x: xp.tensordot(x, x.T, 1),
    lambda xp, x: xp.tensordot(x, x, ([0, -1], [0, 2])),
    lambda xp, x: xp.tensordot(x[0], x[1], 0),
    lambda xp, x: xp.inner(x, x[0]),
    lambda xp, x: xp.outer(x[0], x[1, 0]),
    lambda xp, x: xp.vecdot(x, x[0], axis=-2),
    lambda xp, x: xp.kron(x, x[0]),
    lambda xp, x: xp.diagonal(x, -1, 2, 0),
    lambda xp, x: xp.diagonal(x, 9),
    lambda xp, x: xp.diag(x[0], 1),
    lambda xp, x: xp.diag(x[0, 0], -2),
    lambda xp, x: xp.trace(x, 1, 1, 2),
    lambda xp, x: xp.matrix_transpose(x),
    lambda xp, x: xp.roll(x, -7),
    lambda xp, x: xp.roll(x, (1, 9), (0, -1)),
    lambda xp, x: xp.roll(x, 4, (1, 2)),
    lambda xp, x: xp.diff(x, 2, 1),
    lambda xp, x: xp.count_nonzero(x > 0, 1),
    lambda xp, x: xp.unstack(x, axis=1)[2],
    lambda xp, x: xp.stack(xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0])),
    lambda xp, x: xp.meshgrid(x[0, 0], x[0, 1], sparse=True, indexing="ij")[0],
    lambda xp, x: xp.atleast_3d(x[0, 0], x[0])[0],
    lambda xp, x: xp.atleast_2d(x[0, 0, 0]),
]


@pytest.mark.parametrize("call", CALLS)
def test_as_in_numpy(call):
    values = np.random.default_rng(1).integers(-9, 9, (3, 4, 5)).astype(np.float32)
    assert_equal(call(mx, put(values)), call(np, values))


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
def test_windows(name):
    for length in (0, 1, 2, 9, 400):
        assert_close(getattr(mx, name)(length), getattr(np, name)(length), 1, 1)


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each not in ("bool_", "bfloat16")])
def test_view(dtype):
    values = np.random.default_rng(2).integers(0, 2**16, (8, 3), np.uint16)
    x = put(values, "uint16").T
    viewed = x.view(getattr(mx, dtype))
    assert get(viewed).tobytes() == values.T.tobytes()
    assert_equal(viewed.view(mx.uint16), values.T)


WIDTHS = {
    1: ["uint8", "int8"],
    2: ["uint16", "int16", "float16", "bfloat16"],
    4: ["uint32", "int32", "float32"],
    8: ["uint64", "int64", "float64"],
}


@pytest.mark.parametrize("width", WIDTHS)
def test_a_view_of_the_same_width_keeps_every_bit(width):
    bits = np.arange(2**16, dtype=np.uint16).view(f"u{width}")
    for source in WIDTHS[width]:
        x = put(bits.view(np.uint8), "uint8").view(getattr(mx, source))
        mx.eval(x)
        for dtype in WIDTHS[width]:
            viewed = x.view(getattr(mx, dtype))
            assert_equal(viewed.view(getattr(mx, WIDTHS[width][0])) ^ 1, bits ^ 1)
            assert get(viewed.view(mx.uint8)).tobytes() == bits.tobytes()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_view_of_the_same_width_fuses(dtype):
    values = np.array([0.0, -0.0, 1.5, -np.inf, -3])
    x = put(values, dtype)
    signed = getattr(mx, f"int{8 * x.itemsize}")
    results = [(x * -2).view(signed) < 0, x.view(signed) < 0]
    if dtype != "float16":
        results.append((x.view(signed) & mx.iinfo(signed).max).view(x.dtype) + 1)
    assert kinds(*results[:1]) == kinds(*results[-1:]) == ["map"]
    for architecture in ("sm_80", "sm_90a"):
        mx.precompile(results, architecture=architecture)
    expectations = [np.signbit(-values), np.signbit(values), abs(values) + 1]
    for result, expected in zip(results, expectations, strict=False):
        assert_equal(result, expected)
    assert mx.array(-2, x.dtype).view(signed).item() < 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.einsum("ij,jk", x, x), "lengths 3 and 2 for 'j'"),
        (lambda x: mx.einsum("ii", x), "lengths 2 and 3 for 'i'"),
        (lambda x: mx.einsum("ijk", x), 'the term "ijk" for an operand of shape'),
        (lambda x: mx.einsum("ij,j", x), "more terms than its 1 operands"),
        (lambda x: mx.einsum("ij->k", x), "'k' in its output but in no input"),
        (lambda x: mx.einsum("ij->ii", x), "'i' twice"),
        (lambda x: mx.einsum("i1", x), "'1' where a letter belongs"),
        (lambda x: mx.tensordot(x, x, 1), "must have the same lengths"),
        (lambda x: x.view(mx.int64), "12 bytes, which do not make int64"),
        (lambda x: mx.diag(x[None]), "a vector or a matrix"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 3)))


def test_the_array_apis_correction_may_be_a_whole_float():
    assert mx.var(mx.array([1.0, 3.0]), correction=1.0).item() == 2


def test_numpy_data_keeps_its_digits_beside_float64():
    one, tenth = mx.ones((1, 1), mx.float64), np.array([[0.1]])
    products = [mx.inner, mx.outer, mx.vecdot, mx.kron, mx.tensordot, mx.matmul, mx.gather_mm]
    results = [op(one, tenth) for op in [*products, mx.linalg.solve, mx.linalg.solve_triangular]]
    results += [mx.convolve(one[0], [0.1]), mx.addmm(0.1, one, 0 * one)]
    results += [op(one[None], tenth[None]) for op in (mx.conv1d, mx.conv_general)]
    assert [each.item() for each in results] == [0.1] * len(results)
