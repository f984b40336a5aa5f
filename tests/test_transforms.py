"""The transforms themselves: trees, composition, evaluation inside them, and custom rules."""

import gc
import math
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wootz.core as mx
from derivatives import check_rules
from support import assert_close, assert_equal, get, kinds, put

X = put([1.0, 2.0, 3.0])


def test_arguments_by_number_and_by_name():
    def f(a, b, *, c):
        return (a * b * c).sum()

    a, b, c = mx.array(2.0), mx.array(3.0), mx.array(5.0)
    assert mx.grad(f)(a, b, c=c).item() == 15
    assert mx.grad(f)(a, a, c=a).item() == 4
    assert [g.item() for g in mx.grad(f, (1, 0))(a, b, c=c)] == [15, 10]
    nothing, named = mx.grad(f, argnames="c")(a, b, c=c)
    assert nothing is None and named["c"].item() == 6
    value, (by_number, named) = mx.value_and_grad(f, 1, ["c"])(a, b, c=c)
    assert (value.item(), by_number.item(), named["c"].item()) == (30, 10, 6)
    assert mx.grad(f).__name__ == "f"


def test_trees_and_extra_outputs():
    Pair = namedtuple("Pair", "left right")

    def f(p):
        total = (p["pair"].left * p["list"][0])[p["index"]].sum()
        return total, {"count": p["index"].sum(), "note": "kept"}

    tree = {"pair": Pair(X, X), "list": [2 * X], "index": mx.array([0, 2]), "empty": mx.zeros(0)}
    (value, extra), gradients = mx.value_and_grad(f)(tree)
    assert (value.item(), extra["count"].item(), extra["note"]) == (20, 2, "kept")
    assert gradients["pair"].left.tolist() == [2, 0, 6] and gradients["list"][0].tolist() == [
        1,
        0,
        3,
    ]
    assert gradients["pair"].right.tolist() == [0, 0, 0] and gradients["index"].tolist() == [0, 0]
    assert gradients["empty"].shape == (0,) and tree["pair"].left is X


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mx.grad(mx.sin)(X), r"real scalar, got float32 of shape \(3,\)"),
        (lambda: mx.grad(lambda x: 1.0)(X), "scalar array, got float"),
        (lambda: mx.grad(mx.sum, 1)(X), "no argument 1"),
        (lambda: mx.grad(mx.sum, (0, 0)), "distinct"),
        (lambda: mx.grad(mx.sin)(2.0), "must be an array"),
        (lambda: mx.grad(lambda i: X[i])(mx.array(1)), "float array .* got int32"),
        (lambda: mx.vjp(mx.sin, [X], [X[:2]]), r"cotangent 0 must have the shape .* \(3,\)"),
        (lambda: mx.jvp(mx.sin, [X], []), "a tangent for each of 1"),
        (lambda: mx.vmap(mx.add)(X, X[:2]), "one length, got 3 and 2"),
        (lambda: mx.vmap(mx.sin, 1)(X), "axis 1 is out of range"),
        (lambda: mx.vmap(mx.sin, None)(X), "at least one array"),
        (lambda: mx.vmap(mx.sin, 0, None)(X), "needs an axis"),
        (lambda: mx.vmap(mx.add, (0, 0, 0))(X, X), "in_axes must be"),
        (lambda: mx.vmap(lambda x: x.item())(X), "vmap: .* cannot be evaluated"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_any_order_of_derivative():
    f = mx.sin
    for order in range(1, 6):
        f = mx.grad(f)
        assert f(mx.array(0.5, mx.float64)).item() == pytest.approx(
            math.sin(0.5 + order * math.pi / 2)
        )
    # The inner derivative must not see the outer one's variable as its own.
    assert mx.grad(lambda x: x * mx.grad(lambda y: x + y)(x))(mx.array(3.0)).item() == 1


def test_jacobians_and_hessians():
    def f(x):
        return (x**3).sum() * x[0]

    expected = [[12, 12, 27], [12, 12, 0], [27, 0, 18]]
    assert_equal(mx.vmap(lambda v: mx.jvp(mx.grad(f), [X], [v])[1][0])(mx.eye(3)), expected)
    assert_equal(mx.vmap(lambda u: mx.vjp(mx.grad(f), [X], [u])[1][0])(mx.eye(3)), expected)


def test_vmap_axes_and_trees():
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(3.0)
    f = mx.vmap(
        lambda p, scale: {"sum": p["a"] * scale + p["b"], "same": scale},
        ({"a": 1, "b": 0}, None),
        {"sum": -1, "same": None},
    )
    result = f({"a": put(a), "b": put(b)}, mx.array(2.0))
    assert_equal(result["sum"], (2 * a + b[:, None]).swapaxes(1, 2))
    assert result["same"].item() == 2
    outer = mx.vmap(mx.vmap(mx.multiply, (None, 0)), (0, None))
    assert_equal(outer(X, X[:2]), np.outer([1, 2, 3], [1, 2]))
    assert mx.vmap(lambda x: mx.cumsum(x) @ x)(mx.zeros((0, 3))).shape == (0,)
    assert mx.vmap(lambda x: mx.ones(2))(X).shape == (3, 2)


def test_an_array_that_leaks_from_vmap_has_no_values():
    leaked = []
    mx.vmap(lambda x: leaked.append(x + 1) or x)(X)
    with pytest.raises(ValueError, match="made inside vmap"):
        mx.eval(leaked)


@pytest.mark.parametrize("look", [mx.eval, mx.async_eval, repr, np.array, mx.array.tolist])
def test_a_function_may_evaluate_while_it_is_differentiated(look):
    def f(x):
        y = mx.sin(x)
        look(x), look(y)
        y[0] = y[1] * y[2]
        look(y)
        return mx.sort(y * x) if y.sum().item() > -100 else y

    rng = np.random.default_rng(0)
    x, u = (put(rng.standard_normal(3), "float64") for _ in range(2))

    def derivatives():
        second = mx.grad(lambda a: (mx.vjp(f, [a], [u])[1][0] ** 2).sum())(x)
        return [get(y) for y in (mx.vjp(f, [x], [u])[1][0], mx.jvp(f, [x], [u])[1][0], second)]

    looking = derivatives()
    look = id
    np.testing.assert_allclose(looking, derivatives(), rtol=1e-14)
    assert np.all(looking[0] != 0)


def test_a_function_may_use_other_threads():
    def square(x):
        y = x * x
        mx.eval(y)
        return y

    def slope(scale):
        with ThreadPoolExecutor(1) as inner:
            return mx.grad(lambda x: scale * inner.submit(square, x).result().sum())(X).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(20))) == [[2 * k, 4 * k, 6 * k] for k in range(20)]


def test_nothing_is_kept_afterwards():
    def f(x):
        y = mx.exp(x)
        mx.eval(y)
        kept.append(y.sum())
        return kept[-1]

    kept, x = [], put(np.zeros(1 << 16))
    before = mx.get_active_memory()
    mx.eval(mx.grad(f)(x), kept)
    assert mx.get_active_memory() - before < 1024
    f.gradient = mx.compile(mx.grad(mx.custom_function(mx.checkpoint(f))))
    f = weakref.ref(f)
    gc.collect()
    assert f() is None


def test_a_deep_graph_needs_no_deep_stack():
    def f(x):
        for _ in range(100_000):
            x = -x
        return x

    one = mx.array(1.0)
    assert mx.vmap(mx.grad(f))(X).shape == (3,) and mx.jvp(f, [one], [one])[1][0].shape == ()


def test_stop_gradient():
    def f(x):
        return (x * mx.stop_gradient(x)).sum()

    assert_equal(mx.grad(f)(X), [1, 2, 3])
    assert mx.jvp(f, [X], [X])[1][0].item() == 14
    assert_equal(mx.grad(lambda x: mx.vmap(f)(x).sum())(X), [1, 2, 3])
    compiled = mx.compile(f)
    assert compiled(X).item() == 14
    assert_equal(mx.grad(compiled)(X), [1, 2, 3])


def test_depends():
    dependency = mx.exp(X)
    y = mx.depends(X + 1, [dependency]) * 2
    assert_equal(y, [4, 6, 8])
    assert kinds(dependency) == []
    with pytest.raises(IndexError):
        mx.eval(mx.depends([X], X[mx.array([5])]))
    check_rules(lambda a, b: mx.depends(a, mx.exp(b)) * a, (3,), (2,))


def test_custom_rules():
    @mx.custom_function
    def f(x, y, gain=1):
        return x * y

    @f.vjp
    def _(primals, cotangent, output, gain=1):
        return gain * cotangent * output, None

    def slope(fun):
        return mx.grad(lambda x: fun(x, 2 * x).sum())(X)

    assert_equal(f(X, X), [1, 4, 9])
    for transformed in f, mx.vmap(f), mx.compile(f), mx.checkpoint(f):
        assert_equal(slope(transformed), [2, 8, 18])
    assert_equal(slope(lambda x, y: f(x, 3.0, gain=2)), [6, 12, 18])
    assert_equal(mx.jvp(f, [X, X], [X, X])[1][0], [2, 8, 18])

    f.jvp(lambda primals, tangents: primals[0] + tangents[1])
    f.vmap(lambda inputs, axes: (inputs[0] - inputs[1], axes[0]))
    assert_equal(mx.jvp(f, [X, X], [X, 2 * X])[1][0], [3, 6, 9])
    assert_equal(mx.vmap(f, (0, None))(X, mx.array(1.0)), [0, 1, 2])
    f.vjp(lambda primals, cotangent, output: (cotangent[:1], cotangent))
    with pytest.raises(ValueError, match="custom vjp: cotangent 0 must have the shape"):
        slope(f)


def test_checkpoint_has_the_same_derivatives():
    check_rules(
        lambda x, w: mx.checkpoint(lambda y, by: mx.tanh(y @ w) * by)(x, by=2), (2, 3), (3, 3)
    )
    noisy = mx.checkpoint(lambda x: x * mx.random.normal(x.shape))
    (y,), (slope,) = mx.vjp(noisy, [X], [mx.ones(3)])
    assert_equal(slope * X, get(y))


def test_checkpoint_saves_memory():
    def block(x, w):
        for _ in range(6):
            x = mx.tanh(x @ w)
        return x

    def peak(layer):
        def loss(w, x):
            for _ in range(6):
                x = layer(x, w)
            return x.sum()

        gradient = mx.grad(loss)(put(np.eye(32)), put(np.ones((32768, 32))))
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        return get(gradient), mx.get_peak_memory() - before

    (plain, much), (recomputed, little) = peak(block), peak(mx.checkpoint(block))
    np.testing.assert_allclose(recomputed, plain, rtol=1e-5)
    assert little < much / 2


def test_a_gradient_stores_one_array_for_an_activation():
    def loss(x, w):
        return ((x * mx.sigmoid(1.7 * x) * mx.erf(x / 3)) @ w).sum()

    x, w = np.random.default_rng(0).standard_normal((2, 256, 256))
    results = mx.value_and_grad(loss, (0, 1))(put(x, "float64"), put(w, "float64"))
    assert max(kernel.bytes_written for kernel in mx.planned_kernels(results)) == x.nbytes
    rows = [mx.grad(loss)(put(part, "float64"), put(w, "float64")) for part in np.split(x, 4)]
    assert_close(results[1][0], np.concatenate([get(row) for row in rows]), 64)


@pytest.mark.gpu
def test_a_gradient_runs_where_its_function_did():
    gradient = mx.grad(lambda x: mx.sum(mx.sin(x, stream=mx.cpu), stream=mx.cpu))(X)
    assert {kernel.device for kernel in mx.planned_kernels(gradient)} == {mx.cpu}
