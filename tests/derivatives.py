"""Checks of rules: derivatives against float64 finite differences, and vmap against a loop."""

import numpy as np
import wootz.core as mx
from support import get, put, sample, wide

STEP = 1e-6
# What is left of a central difference's error, and of float32's after a few hundred operations.
TOLERANCE = {"float64": 2e-7, "float32": 2e-5, "complex64": 2e-5}


def assert_near(got, expected, dtype):
    got = get(got) if isinstance(got, mx.array) else got
    assert np.shape(got) == np.shape(expected)
    scale = max(np.abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(got, expected, rtol=0, atol=TOLERANCE[dtype] * scale)


def like(rng, arrays):
    return [put(sample(rng, x.shape, x.dtype.name), x.dtype.name) for x in arrays]


def check_first_order(fun, arguments, rng, oracle=None):
    """`fun` gives a list. Without a NumPy `oracle`, the arguments must be float64."""
    dtype = arguments[0].dtype.name

    def value(points):
        results = oracle(*points) if oracle else map(get, fun(*(put(x, dtype) for x in points)))
        return [wide(y) for y in results]

    points = [wide(get(x)) for x in arguments]
    cotangents, tangents = like(rng, fun(*arguments)), like(rng, arguments)
    gradients = mx.vjp(fun, arguments, cotangents)[1]
    total = 0
    for i, (gradient, tangent) in enumerate(zip(gradients, tangents, strict=True)):
        assert (gradient.shape, gradient.dtype) == (tangent.shape, tangent.dtype)
        v = wide(get(tangent))
        after, before = (
            value([*points[:i], points[i] + step * v, *points[i + 1 :]]) for step in (STEP, -STEP)
        )
        changes = [(a - b) / (2 * STEP) for a, b in zip(after, before, strict=True)]
        terms = np.concatenate(
            [(np.conj(get(u)) * dy).real.ravel() for u, dy in zip(cotangents, changes, strict=True)]
        )
        size = max(np.linalg.norm(terms), 1)
        assert_near(np.vdot(wide(get(gradient)), v).real / size, terms.sum() / size, dtype)
        total = total + np.concatenate([dy.ravel() for dy in changes])
    pushed = mx.jvp(fun, arguments, tangents)[1]
    assert_near(np.concatenate([get(dy).ravel() for dy in pushed]), total, dtype)


def check_vmap(fun, arguments):
    """With each argument mapped alone, and with all of them."""
    # Reversing an array keeps it in the function's domain.
    pairs = [mx.stack([x, mx.flip(x), x], x.ndim) for x in arguments]
    count = len(arguments)
    for mapped in {*((i,) for i in range(count)), tuple(range(count))}:
        axes = tuple(-1 if i in mapped else None for i in range(count))
        given = [pairs[i] if i in mapped else x for i, x in enumerate(arguments)]
        results = mx.vmap(fun, axes)(*given)
        for example in range(2):
            one = [x[..., example] if i in mapped else x for i, x in enumerate(given)]
            for got, expected in zip(results, fun(*one), strict=True):
                assert (got.shape, got.dtype) == ((3, *expected.shape), expected.dtype)
                dtype = got.dtype.name if got.dtype.name in TOLERANCE else "float64"
                assert_near(got[example], get(expected), dtype)


def check_rules(fun, *arguments, oracle=None):
    """Arguments are arrays, or shapes for normal float64 ones."""
    rng = np.random.default_rng(0)
    arguments = [
        x if isinstance(x, mx.array) else put(rng.standard_normal(x), "float64") for x in arguments
    ]

    def listed(*given):
        return [fun(*given)]

    check_first_order(listed, arguments, rng, oracle and (lambda *given: [oracle(*given)]))
    check_vmap(listed, arguments)
    if oracle is None:

        def gradients(cotangent, *given):
            return mx.vjp(listed, given, [cotangent])[1]

        both = [*like(rng, listed(*arguments)), *arguments]
        check_first_order(gradients, both, rng)
        for got, expected in zip(
            mx.vmap(gradients)(*(mx.stack([x, x]) for x in both)), gradients(*both), strict=True
        ):
            assert_near(got[1], get(expected), "float64")
