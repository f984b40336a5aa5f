import itertools

import numpy as np
import pytest
import wootz.core as mx
from support import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_close,
    assert_equal,
    get,
    put,
    rounded,
    sample,
    wide,
)

COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
ARITHMETIC = ["add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
LOGIC = ["logical_and", "logical_or", "logical_xor"]
COMPLEX_FUNCTIONS = ["abs", "sign", "sqrt", "square", "reciprocal", "conjugate", "round", "exp"]
COMPLEX_FUNCTIONS += ["expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh"]
COMPLEX_FUNCTIONS += ["tanh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]
PROMOTION = """
    b   u8  u16 u32 u64 i8  i16 i32 i64 f16 f32 f64 bf16 c64
    u8  u8  u16 u32 u64 i16 i16 i32 i64 f16 f32 f64 bf16 c64
    u16 u16 u16 u32 u64 i32 i32 i32 i64 f16 f32 f64 bf16 c64
    u32 u32 u32 u32 u64 i64 i64 i64 i64 f16 f32 f64 bf16 c64
    u64 u64 u64 u64 u64 f32 f32 f32 f32 f16 f32 f64 bf16 c64
    i8  i16 i32 i64 f32 i8  i16 i32 i64 f16 f32 f64 bf16 c64
    i16 i16 i32 i64 f32 i16 i16 i32 i64 f16 f32 f64 bf16 c64
    i32 i32 i32 i64 f32 i32 i32 i32 i64 f16 f32 f64 bf16 c64
    i64 i64 i64 i64 f32 i64 i64 i64 i64 f16 f32 f64 bf16 c64
    f16 f16 f16 f16 f16 f16 f16 f16 f16 f16 f32 f64 f32  c64
    f32 f32 f32 f32 f32 f32 f32 f32 f32 f32 f32 f64 f32  c64
    f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64 f64  c64
    bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16 f32 f32 f64 bf16 c64
    c64 c64 c64 c64 c64 c64 c64 c64 c64 c64 c64 c64 c64  c64
"""


def edge_values(dtype):
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, high - 1, high, low, low + 1]
        return np.array(edges + [-1, -2, -7] * (low < 0), dtype)
    edges = np.array([0, 1e-5, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 1000, 6e4, np.inf, np.nan])
    return rounded(np.concatenate([edges, -edges]), dtype)


def all_pairs(dtype):
    values = edge_values(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floor_division_beside_whole_quotients(dtype):
    rng = np.random.default_rng(0)
    b = rng.standard_normal(3000).astype(dtype)
    a = b * np.rint(rng.standard_normal(3000) * 2.0 ** rng.integers(0, 24, 3000)).astype(dtype)
    a = np.stack([np.nextafter(a, -np.inf), a, np.nextafter(a, np.inf)])
    assert_equal(put(a, dtype) // put(b, dtype), a // b)


def test_promotion_table():
    table = [line.split() for line in PROMOTION.strip().splitlines()]
    dtypes = dict(zip(table[0], mx.Dtype, strict=True))
    for (i, a), (j, b) in itertools.product(enumerate(mx.Dtype), repeat=2):
        assert (mx.ones(1, a) + mx.ones((), b)).dtype == dtypes[table[i][j]]


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        (mx.uint8, 3, mx.uint8),
        (mx.bool_, 3, mx.int32),
        (mx.bool_, True, mx.bool_),
        (mx.int64, 0.5, mx.float32),
        (mx.bfloat16, 0.5, mx.bfloat16),
        (mx.float16, np.float64(0.5), mx.float16),
        (mx.int32, np.float32(0.5), mx.float32),
        (mx.float64, 10**30, mx.float64),
        (mx.float16, 1j, mx.complex64),
    ],
)
def test_numbers_are_weak(dtype, number, expected):
    result = mx.ones(2, dtype) * number
    assert result.dtype == expected
    assert result[0].item() == pytest.approx(number)


@pytest.mark.parametrize(("dtype", "number"), [(mx.uint8, 300), (mx.uint32, -1), (mx.int32, 2**40)])
def test_an_integer_that_does_not_fit_is_refused(dtype, number):
    with pytest.raises(ValueError, match=f"{number} does not fit in {dtype.name}"):
        mx.ones(2, dtype) + number


def test_float64_keeps_its_digits():
    x = mx.array([1 + 2**-40], mx.float64)
    assert (x * 0.35).item() == (1 + 2**-40) * 0.35
    assert (x + np.array([2.0**-50])).item() == 1 + 2**-40 + 2**-50


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_exact_binary_ops(dtype):
    a, b = all_pairs(dtype)
    names = ARITHMETIC + COMPARISONS + LOGIC + (BITS if dtype in INTEGERS else ["divide"])
    x, y = put(a, dtype), put(b, dtype)
    results = {name: getattr(mx, name)(x, y) for name in names}
    mx.eval(results)
    for name, result in results.items():
        expected = rounded(getattr(np, name)(a, b), result.dtype.name)
        np.testing.assert_array_equal(get(result), expected, err_msg=name)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float32", "float64"])
def test_operands_may_be_scalars_on_either_side(dtype):
    a, three = edge_values(dtype), rounded(3, dtype)
    x = put(a, dtype)
    names = ARITHMETIC + COMPARISONS + (BITS if dtype in INTEGERS else ["divide"])
    results = {name: (getattr(mx, name)(x, 3), getattr(mx, name)(3, x)) for name in names}
    mx.eval(results)
    for name, (right, left) in results.items():
        assert_equal(right, getattr(np, name)(a, three))
        assert_equal(left, getattr(np, name)(three, a))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_uint64_compares_exactly_with_signed_integers(dtype):
    a, b = np.append(edge_values("uint64"), np.uint64(2**31)), edge_values(dtype)[:, None]
    x, y = put(a, "uint64"), put(b, dtype)
    for name in COMPARISONS:
        assert_equal(getattr(mx, name)(x, y), getattr(np, name)(a, b))
        assert_equal(getattr(mx, name)(y, x), getattr(np, name)(b, a))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["bool_", "uint8", "int8"])
def test_maps_of_bytes_alone(dtype):
    def program(xp, x, y):
        mixed = xp.maximum(x * y, y[:1]) + xp.minimum(~x, y[:, :1])
        picked = xp.where((x < y) ^ (x[::-1, ::-1] >= y), mixed, x | y)
        signed = abs(-picked.astype(xp.int8)) - 3
        return xp.where(signed <= 5, xp.sign(signed), 9) & xp.where(xp.logical_not(y), 7, signed)

    for shape in [(1, 1), (3, 511), (3, 513), (300, 5), (2, 70_001), (2049, 4099)]:
        a, b = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
        a, b = (each < 128 if dtype == "bool_" else each.astype(dtype) for each in (a, b))
        assert_equal(program(mx, put(a, dtype), put(b, dtype)), program(np, a, b))


@pytest.mark.each_target
@pytest.mark.parametrize(("dtype", "edge"), [("int32", 2**23), ("int64", 2**52)])
def test_quotients_where_floats_run_out_of_digits(dtype, edge):
    a = np.add.outer([edge - 32, 2 * edge, 32 - edge, -2 * edge], np.arange(-32, 32)).ravel()
    b = np.array([[1], [3], [-3], [4097], [edge - 1], [edge + 1], [1 - edge]])
    assert_equal(put(a, dtype) // put(b, dtype), a // b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, -2, 4])
def test_known_exponents_agree_with_any_other(dtype, exponent):
    x = put(edge_values(dtype), dtype)
    expected = np.power(wide(get(x)), np.full(x.shape, exponent))
    assert_close(
        x**exponent, rounded(expected, dtype), 2, np.nan_to_num(np.abs(expected), posinf=0)
    )
    assert_equal(mx.signbit(x**exponent) & (x == 0), np.signbit(expected) & (get(x) == 0))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_exact_unary_ops(dtype):
    a = edge_values(dtype)
    names = ["abs", "negative", "sign", "square", "logical_not", "isnan", "isinf", "isfinite"]
    names += ["bitwise_invert"] if dtype in INTEGERS else ["ceil", "floor", "trunc", "round"]
    x = put(a, dtype)
    results = {name: getattr(mx, name)(x) for name in [*names, "nan_to_num"]}
    mx.eval(results)
    for name in names:
        expected = rounded(getattr(np, name)(a), results[name].dtype.name)
        np.testing.assert_array_equal(get(results[name]), expected, err_msg=name)
    assert np.isfinite(get(results["nan_to_num"])).all()


@pytest.mark.each_target
@pytest.mark.parametrize(
    "dtype", ["int16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
)
def test_divmod(dtype):
    rng = np.random.default_rng(0)
    a, b = (np.frombuffer(rng.bytes(8000), dtype) for _ in range(2))
    a, b = (
        np.concatenate([x, sample(rng, 1000, dtype), e])
        for x, e in zip((a, b), all_pairs(dtype), strict=True)
    )
    quotient, remainder = mx.divmod(put(a, dtype), put(b, dtype))
    assert len(mx.planned_kernels(quotient, remainder)) == 1
    mx.eval(quotient, remainder)
    assert_equal(quotient, a // b)
    assert_equal(remainder, a % b)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_integer_power(dtype):
    a, b = all_pairs(dtype)
    expected = np.where(b < 0, np.where(abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))
    assert_equal(put(a, dtype) ** put(b, dtype), expected)
    for exponent in range(5):
        assert_equal(put(a, dtype) ** exponent, a**exponent)


def test_bool_arithmetic():
    a, b = np.array([False, False, True, True]), np.array([False, True, False, True])
    x, y = mx.array(a), mx.array(b)
    for result, expected in [
        (x + y, a | b),
        (x * y, a & b),
        (x - y, a ^ b),
        (~x, ~a),
        (x < y, a < b),
    ]:
        assert result.dtype == mx.bool_
        assert_equal(result, expected)


@pytest.mark.each_target
@pytest.mark.parametrize("source", DTYPES)
def test_casts(source):
    values = rounded(np.array([0, 1, 2.75, 100, 127, 0.25] * 30), source)
    x = put(values, source)
    results = {dtype: x.astype(getattr(mx, dtype)) for dtype in DTYPES}
    mx.eval(results)
    for dtype, result in results.items():
        assert_equal(result, rounded(values, dtype))


@pytest.mark.each_target
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_floats_saturate_as_integers(source, dtype):
    limits, values = np.iinfo(dtype), [np.nan, np.inf, -np.inf, 1e30, -1e30, -0.9, 2.0**31, -5.5]
    expected = [
        0,
        limits.max,
        limits.min,
        limits.max,
        limits.min,
        0,
        min(2**31, limits.max),
        max(-5, limits.min),
    ]
    assert put(values, source).astype(getattr(mx, dtype)).tolist() == expected
    assert mx.array(values, getattr(mx, dtype)).tolist() == expected


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_functions(name):
    z = sample(np.random.default_rng(0), 300, "complex64")
    z = np.concatenate([z, z * np.float32(1e-3), z * 8, np.array([-4, 4j, 2], np.complex64)])
    expected = getattr(np, name)(wide(z))
    assert_close(getattr(mx, name)(put(z, "complex64")), expected, 2, np.abs(expected))


@pytest.mark.parametrize(
    "name", ["multiply", "divide", "power", "maximum", "minimum", *COMPARISONS]
)
def test_complex_binary_ops(name):
    a, b = (sample(np.random.default_rng(seed), 300, "complex64") for seed in (0, 1))
    b[:50] = a[:50].real + 1j * b[:50].imag
    a[50:60], b[60:70] = 0, b[60:70] * (1e30 if name == "divide" else 1)
    b[50:60] = 2
    expected = getattr(np, name)(wide(a), wide(b))
    result = getattr(mx, name)(put(a, "complex64"), put(b, "complex64"))
    if name in COMPARISONS:
        assert_equal(result, expected)
    else:
        assert_close(result, expected, 2, np.abs(expected))


def test_composites():
    a = np.array([-1.255, 0.5, 2.5, 1234.567, np.inf, np.nan], np.float32)
    x = put(a)
    assert_equal(mx.clip(x, 0, 2), np.clip(a, 0, 2))
    assert_equal(mx.clip(x, None, 2), np.minimum(a, 2))
    assert_equal(mx.round(x, 2), np.round(wide(a), 2).astype(np.float32))
    assert_equal(mx.round(mx.array([149, 250, -351]), -2), [100, 200, -400])
    assert_equal(mx.isclose(x, x * (1 + 1e-6), equal_nan=True), [True] * 6)
    assert_equal(mx.isclose(x, x + 0.02), [False, False, False, False, True, False])
    assert_close(mx.degrees(x), np.degrees(wide(a)))
    assert_equal(mx.where(x > 0, x, 0), np.where(a > 0, a, 0))
    assert mx.where(x > 0, x.astype(mx.float16), 0.5).dtype == mx.float16
    assert mx.array_equal(x, x, equal_nan=True) and not mx.array_equal(x, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mx.ones((2, 3)) + mx.ones(4), r"add: shapes \(2, 3\) and \(4,\) do not broadcast"),
        (
            lambda: mx.ones(2) & mx.ones(2),
            "bitwise_and: expected bool or integer operands, got float32",
        ),
        (lambda: -mx.array([True]), "use logical_not"),
        (lambda: mx.erf(mx.array(1j)), "erf: expected real operands"),
        (lambda: mx.clip(mx.ones(2), None, None), "at least one"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_complex_abs_has_a_gradient_at_zero():
    z = put([0, 3 + 4j], "complex64")
    assert_close(mx.abs(mx.grad(lambda z: mx.abs(z).sum())(z)), [0, 1])
    assert_equal(mx.abs(z), [0, 5])


@pytest.mark.each_target
def test_complex_arithmetic_has_the_bits_of_its_parts():
    rng = np.random.default_rng(0)
    a, b = sample(rng, (70, 131), "complex64"), sample(rng, (70, 131), "complex64")

    def times(p, q):
        return (p.real * q.real - p.imag * q.imag) + 1j * (p.real * q.imag + p.imag * q.real)

    x, y, c = put(a, "complex64"), put(b, "complex64"), 2 - 3j
    assert_equal(x * y - x * x, times(a, b) - times(a, a))
    assert_equal((c - x) * y[:, :1] + c * y[0], times(c - a, b[:, :1]) + times(c, b[0]))
    assert_equal((x * x.conj()).imag, np.zeros(a.shape))
    assert_equal((x * y).real + (x - y).imag, times(a, b).real + (a - b).imag)
    assert_equal(x[0, :1] * y.T * x[1, :1], times(times(a[0, :1], b.T), a[1, :1]))
    centred = x - (x * y).sum(1, keepdims=True) * y[:, :1]
    assert_close(centred, wide(a) - (wide(a) * b).sum(1, keepdims=True) * b[:, :1])
