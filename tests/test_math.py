"""The error of each float function, in units in the last place, over the whole range."""

import numpy as np
import pytest
import scipy.special
import wootz.core as mx
from support import get, on_gpu, put, rounded

# name: (reference, bound on the CPU, bound on the GPU). docs/semantics.md lists the same bounds.
FUNCTIONS = {
    "sqrt": (np.sqrt, 0.5, 0.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2, 2),
    "exp": (np.exp, 2, 2.5),
    "expm1": (np.expm1, 2.5, 2),
    "log": (np.log, 2, 1.5),
    "log2": (np.log2, 2.5, 1.5),
    "log10": (np.log10, 2, 2.5),
    "log1p": (np.log1p, 2, 1.5),
    "sin": (np.sin, 2.5, 2.5),
    "cos": (np.cos, 2.5, 2.5),
    "tan": (np.tan, 4.5, 4.5),
    "arcsin": (np.arcsin, 3, 2.5),
    "arccos": (np.arccos, 3, 2.5),
    "arctan": (np.arctan, 3, 2.5),
    "sinh": (np.sinh, 3, 3.5),
    "cosh": (np.cosh, 2, 2.5),
    "tanh": (np.tanh, 3, 2.5),
    "arcsinh": (np.arcsinh, 3, 3.5),
    "arccosh": (np.arccosh, 3, 4.5),
    "arctanh": (np.arctanh, 3, 3.5),
    "erf": (lambda x: erf(x), 3, 2.5),
    "erfinv": (lambda x: erfinv(x), 4.5, 5.5),
    "sigmoid": (lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))), 3, 4),
}
BINARY = {"power": (np.power, 1, 4.5), "arctan2": (np.arctan2, 3.5, 3.5)}
PI = 4 * np.arctan(np.longdouble(1))


def erf(x):
    """A series of positive terms, which keeps all the digits of a long double."""
    x = np.clip(x, -6.5, 6.5)
    term, total = x, x
    for n in range(1, 160):
        term = term * 2 * x * x / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) * 2 / np.sqrt(PI)


def erfinv(y):
    """SciPy's, polished by a Newton step in long double."""
    size = np.abs(y)
    x = scipy.special.erfinv(size.astype(np.float64)).astype(np.longdouble)
    tail = scipy.special.erfc(x.astype(np.float64))
    error = np.where(size < 0.99, erf(x) - size, 1 - size - tail)
    return np.copysign(np.where(size < 1, x - error * np.sqrt(PI) / 2 * np.exp(x * x), x), y)


def whole_range(dtype, seed=0, count=10_000):
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    edges = [0, 1, 2, 10, 0.5, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    parts = [
        np.array(edges),
        np.frombuffer(rng.bytes(count * limits.bits // 8), dtype),
        rng.random(count),
        rng.random(count) * 8,
        rng.random(count // 4) * 1.2 * np.log(limits.max),
        1 + rng.uniform(-1, 1, count // 4) * 2.0 ** -rng.integers(0, limits.nmant, count // 4),
        np.pi / 2 * rng.integers(1, 40_000, count // 4),
    ]
    values = np.concatenate([part.astype(dtype) for part in parts])
    return np.concatenate([values, -values])


def worst_error(got, exact):
    nearest = exact.astype(got.dtype)
    special = ~np.isfinite(nearest)
    np.testing.assert_array_equal(got[special], nearest[special])
    zero = exact == 0
    np.testing.assert_array_equal(np.signbit(got[zero]), np.signbit(exact[zero]))
    unit = np.spacing(np.minimum(np.abs(nearest), np.finfo(got.dtype).max * 0.75))
    return float((np.abs(got - exact) / unit)[~special].max())


def measure(name, dtype):
    if name in FUNCTIONS:
        operands = [whole_range(dtype)]
    else:
        a, b = whole_range(dtype), np.random.default_rng(1).permutation(whole_range(dtype, 1))
        edges = np.concatenate([a[:10], -a[:10], [3, -3]]).astype(dtype)
        operands = [
            np.concatenate([a, np.repeat(edges, 22)]),
            np.concatenate([b, np.tile(edges, 22)]),
        ]
    # A signalling NaN would not be the same operand after conversion.
    operands = [np.where(np.isnan(x), np.nan, x) for x in operands]
    got = get(getattr(mx, name)(*(put(x, dtype) for x in operands)))
    reference = (FUNCTIONS | BINARY)[name][0]
    return worst_error(got, reference(*(x.astype(np.longdouble) for x in operands)))


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS | BINARY)
def test_error_is_within_its_bound(name, dtype):
    assert measure(name, dtype) <= (FUNCTIONS | BINARY)[name][2 if on_gpu() else 1]


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logaddexp(dtype):
    a, b = whole_range(dtype), whole_range(dtype, 1)[::-1]
    a, b = np.concatenate([a, a]), np.concatenate([b, a])
    got = get(mx.logaddexp(put(a, dtype), put(b, dtype)))
    exact = np.logaddexp(a.astype(np.longdouble), b.astype(np.longdouble))
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(got, exact.astype(dtype), rtol=2 * eps, atol=2 * eps)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_logarithms(dtype):
    assert mx.log2(put(2.0 ** np.arange(-140, 120), dtype)).tolist() == list(range(-140, 120))
    if not on_gpu():
        assert mx.log10(put(10.0 ** np.arange(11), dtype)).tolist() == list(range(11))
        tens = np.arange(np.finfo(dtype).maxexp * 3 // 10)
        assert mx.log10(put(10.0**tens, dtype)).tolist() == tens.tolist()


@pytest.mark.cpu
@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_are_exact_where_they_can_be_and_close_at_the_ends_of_the_range(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    pairs = [(x, n) for x in range(-200, 200) for n in range(54) if abs(x**n) < 2**limits.nmant]
    bases, exponents = (put(each, dtype) for each in np.transpose(pairs))
    assert mx.power(bases, exponents).tolist() == [x**n for x, n in pairs]
    a = rng.uniform(0.5, 2, 50_000).astype(dtype)
    b = (rng.uniform(-1, 1, a.size) * np.log(limits.max) / np.log(a)).astype(dtype)
    exact = np.power(a.astype(np.longdouble), b.astype(np.longdouble))
    assert worst_error(get(mx.power(put(a, dtype), put(b, dtype))), exact) <= 1


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_rounding_to_half_types_is_exact(source, dtype):
    ties = rounded(whole_range("float32"), dtype) * np.float64(
        1 + 2.0 ** (-8 if dtype == "bfloat16" else -11)
    )
    values = np.concatenate([whole_range(source), 2.0 ** np.arange(-140, 130), [65519.9, 65520]])
    halfway = 1 + 2.0 ** np.array([-8, -11])
    values = np.concatenate([values, ties, halfway, halfway + 2.0**-40]).astype(source)
    expected = rounded(values, dtype)
    x = put(values, source).astype(getattr(mx, dtype))
    np.testing.assert_array_equal(get(x.astype(mx.float32)), expected)
    np.testing.assert_array_equal(get(x), expected)
    np.testing.assert_array_equal(
        get(mx.array(values[::16].tolist(), getattr(mx, dtype))), expected[::16]
    )


if __name__ == "__main__":
    for each in FUNCTIONS | BINARY:
        print(f"{each:8} {measure(each, 'float32'):.2f} {measure(each, 'float64'):.2f}")


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_crests_of_waves_are_exact(dtype):
    assert mx.cos(put([0, np.pi, 2 * np.pi], dtype)).tolist() == [1, -1, 1]
    assert mx.sin(put([np.pi / 2, -np.pi / 2], dtype)).tolist() == [1, -1]
