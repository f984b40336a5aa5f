"""compile. `long` functions have enough steps to run from a bound plan, and not as new nodes."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, get, kinds, on_gpu, put
from wootz import nn

X = put([1.0, 2.0, 3.0])


def counted(fun, **options):
    def counting(*args, **kwargs):
        compiled.traces += 1
        return fun(*args, **kwargs)

    compiled = mx.compile(counting, **options)
    compiled.traces = 0
    return compiled


def long(xp, x, w):
    for _ in range(6):
        x = xp.tanh(x @ w) * 0.5 + x
    return x - x.mean(0)


def test_what_causes_a_new_trace():
    f = counted(lambda x, k=None: (x["a"] if isinstance(x, dict) else x) * (k or 2))
    calls = [
        (X,),
        (X[:2],),
        (X.astype(mx.float16),),
        ({"a": X},),
        (X, 1),
        (X, 1.0),
        (X, True),
        (X, 3),
    ]
    for _ in range(2):
        results = [f(*each) for each in calls] + [f(X, k=4)]
        assert f.traces == len(results)
        assert [y[1].item() for y in results] == [4, 4, 4, 4, 2, 2, 2, 6, 8]
    with mx.stream(mx.new_stream(mx.default_device())):
        f(X)
    assert f.traces == len(results) + 1
    with pytest.raises(ValueError, match=r"trees of arrays.* got object"):
        f(X, object())
    with pytest.raises(ValueError, match=r"compile: .* cannot be evaluated"):
        mx.compile(lambda x: x if x.sum() > 0 else -x)(X)


def test_the_cache_is_bounded():
    f = counted(lambda x, k: x + k)
    for k in [*range(200), 199, 0]:
        assert f(X, k)[0].item() == k + 1
    assert f.traces == 201


def test_it_can_be_turned_off():
    f = counted(lambda x: x.sum().item())
    mx.disable_compile()
    try:
        assert [f(X), f(X), f.traces] == [6, 6, 2]
    finally:
        mx.enable_compile()


def test_a_module_argument_is_more_than_its_arrays():
    call, x = counted(lambda module, x: module(x)), put([-1.0, 2.0])
    for module in [nn.ReLU(), nn.Tanh(), nn.LeakyReLU(0.1), nn.LeakyReLU(0.5), nn.ReLU()]:
        assert_equal(call(nn.Sequential(module), x), get(module(x)))
    assert call.traces == 4
    dropout = nn.Dropout(0.5)
    call(dropout, x)
    assert_equal(call(dropout.eval(), x), get(x))
    for function in [mx.tanh, mx.sin]:
        cell = nn.RNN(2, 3, nonlinearity=function)
        assert_close(call(cell, x[None]), get(cell(x[None])))

    trained, layer = mx.compile(lambda module: module.trainable_parameters()), nn.Linear(2, 2)
    assert trained(layer).keys() == {"weight", "bias"}
    assert trained(layer.freeze(keys="bias")).keys() == {"weight"}


def test_a_module_argument_keeps_what_the_function_changes_in_it():
    def step(model, x):
        model.count += 1
        return model(x)

    eager, model = nn.Sequential(nn.BatchNorm(1)), nn.Sequential(nn.BatchNorm(1))
    eager.count, model.count, compiled = mx.array(0), mx.array(0), counted(step)
    for i in range(3):
        assert_close(compiled(model, X[:, None] + i), get(step(eager, X[:, None] + i)))
    assert_close(model.layers[0].running_mean, get(eager.layers[0].running_mean))
    assert model.count == 3 and compiled.traces == 1


def test_shapeless():
    f = counted(lambda x, y: mx.sigmoid(x) * y + 1, shapeless=True)
    g = counted(lambda x: x.reshape(-1) - x.mean(), shapeless=True)
    for rows, columns in (2, 3), (4, 5), (7, 2):
        assert_equal(f(mx.zeros((rows, columns)), mx.ones(columns)), np.full((rows, columns), 1.5))
        assert_equal(g(mx.ones((rows, columns))), np.zeros(rows * columns))
    assert f.traces == 1
    f(X, X)
    assert f.traces == 2


def test_short_functions_fuse_with_their_neighbours():
    f = mx.compile(lambda x: mx.exp(x) + 1)
    assert kinds(mx.compile(lambda x: f(f(x)))(X * 2).sum()) == ["reduce"]
    assert_close(mx.vmap(mx.grad(f))(X), np.exp([1, 2, 3]))


def test_results_of_any_form():
    other = put([7.0])
    f = mx.compile(lambda x, w: {"y": (y := long(mx, x, w)), "rest": [y, y.T, x, other, 1, None]})
    for scale in 1, 2, 3:
        x = scale * np.arange(6.0).reshape(3, 2) / 9
        result = f(put(x), put(np.eye(2)))
        same, transposed, given, captured, *constants = result["rest"]
        for y in result["y"], same, transposed.T:
            assert_close(y, long(np, x, np.eye(2)), 32)
        assert_close(given, x)
        assert (captured.item(), constants) == (7, [1, None])


def test_results_that_are_only_passed_on():
    other = put([7.0])

    def f(x):
        y = long(mx, x, mx.eye(3))
        return y, *mx.custom_function(lambda _: (y, x, other))(x), mx.stop_gradient(y)

    x = np.eye(3)[::-1]
    expected = long(np, x, np.eye(3))
    for got, exact in zip(
        mx.compile(f)(put(x)), [expected, expected, x, [7], expected], strict=True
    ):
        assert_close(got, exact, 32)


def test_replays_take_any_layout_and_never_overwrite():
    rng = np.random.default_rng(0)
    data, w = rng.standard_normal((2, 40, 8)) / 3
    big, f = put(data), counted(lambda x, w: long(mx, x, w))
    views = [np.s_[k : k + 8] for k in range(20)] + [np.s_[:16:2], np.s_[8:0:-1]] * 2
    weight = put(w[:8])
    inputs = [big[view] for view in views]
    mx.eval(inputs)
    results = [f(x, weight) for x in inputs]
    assert kinds(results) == [] and f.traces == 1
    for view, y in zip(views, results, strict=True):
        assert_close(y, long(np, data[view], w[:8]), 64)
    assert_close(f(weight, weight), long(np, w[:8], w[:8]), 64)
    assert_close(f(mx.ones((8, 8)), weight.T), long(np, np.ones((8, 8)), w[:8].T), 64, 1)
    assert_close(big, data)


def test_a_replay_plans_nothing_and_is_one_graph_on_the_gpu():
    closed_over = mx.random.normal((8, 8)) / 4
    f = mx.compile(lambda x, noise: long(mx, x, closed_over) + noise)
    x, kept = put(np.eye(8)), []
    for step in range(40):
        if step == 20:
            before = mx.counters()
        # Fresh inputs, and results that are kept, have ever new addresses.
        kept.append((x, put(np.full(8, step / 40))))
        x = f(*kept[-1])
    assert mx.counters().plans_made == before.plans_made
    assert mx.counters().graphs_launched - before.graphs_launched == (20 if on_gpu() else 0)
    for (given, noise), (result, _) in pairwise(kept):
        assert_close(result, long(np, get(given).astype(float), get(closed_over)) + get(noise), 64)


def test_a_bad_index_spoils_only_its_own_call():
    table, w = put(np.eye(4)), put(np.eye(4) / 2)
    f = mx.compile(lambda i: long(mx, table[i], w))
    expected = long(np, np.eye(4)[[0, 3]], np.eye(4) / 2)
    for step in range(30):
        if step % 10 == 9:
            with pytest.raises(IndexError, match="index 4 is out of range"):
                mx.eval(f(put([0, 4], "int32")))
        assert_close(f(put([0, 3], "int32")), expected, 32)


def test_state_is_read_and_written():
    bare = mx.array(0.0)
    state = ({"sum": mx.zeros(3), "history": [(X,)]}, bare)

    def step(x):
        nonlocal bare
        bare += 1
        state[0]["sum"] += x * state[0]["history"][0][0]
        # The state grows in the first call, as an optimizer's does.
        state[0]["calls"] = state[0].get("calls", mx.array(0)) + 1

    f = counted(step, inputs=state, outputs=state)
    first = state[0]["sum"]
    assert [f(X) for _ in range(5)] == [None] * 5 and f.traces == 2
    state[0]["history"][0] = (mx.ones(3),)
    f(X)
    assert state[0]["sum"].tolist() == [6, 22, 48] and first.tolist() == [0, 0, 0]
    assert (state[0]["calls"].item(), bare.item(), f.traces) == (6, 6, 2)


def test_state_that_is_left_out_does_no_harm():
    hidden = {"total": mx.zeros(())}

    @mx.compile
    def f(x):
        hidden["total"] = hidden["total"] + x.sum()
        return x + hidden["total"]

    assert_equal(f(X), [7, 8, 9])
    assert_equal(f(X[:2]), [10, 11])


def test_random_state_is_the_calling_threads():
    def draw():
        return mx.random.uniform(shape=(3,))

    def draws(fun, seed):
        mx.random.seed(seed)
        return [fun().tolist() for _ in range(3)]

    compiled = mx.compile(draw, inputs=mx.random.state, outputs=mx.random.state)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(draws, [compiled] * 6, range(6))) == [draws(draw, k) for k in range(6)]
    first, *others = draws(mx.compile(draw), 0)
    assert others == [first, first]


def test_many_threads_share_one_function():
    w = np.eye(4) / 2
    f = mx.compile(lambda x, w: long(mx, x, w))

    def work(seed):
        x = np.random.default_rng(seed).standard_normal((3 + seed % 2, 4))
        assert_close(f(put(x), put(w)), long(np, x, w), 64)
        mx.synchronize()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(100)))


def test_state_whose_keys_change_their_order():
    state = {"a": mx.array(1.0), "b": mx.array(3.0)}
    difference = mx.compile(lambda: state["a"] - state["b"], inputs=state)
    assert difference().item() == -2
    state["a"] = state.pop("a")
    assert difference().item() == -2
