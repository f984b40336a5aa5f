"""`send` and `recv`."""

import numpy as np
import wootz.core as mx
from ranks.values import of_each
from support import DTYPES, assert_close, assert_equal, put, wide
from wootz.core import distributed as dist


def shifted(x, rank, size):
    """What the rank before has. All ranks send before any receives."""
    sent = dist.send(x, (rank + 1) % size)
    return mx.depends(dist.recv_like(x, (rank - 1) % size), sent)


def check_a_ring(rank, size):
    cases = [((3, 2), dtype) for dtype in DTYPES] + [((), "int8"), ((0, 2), "int8")]
    for shape, dtype in [*cases, ((300, 1000), "float32")]:
        values = of_each(size, shape, dtype)
        assert_equal(shifted(put(values[rank], dtype).T, rank, size), values[rank - 1].T)


def check_messages_keep_their_order(rank, size):
    parts = [mx.full(50_000, 10 * rank + number) for number in range(3)]
    sent = [dist.send(each, (rank + 1) % size) for each in parts]
    got = [dist.recv(50_000, mx.int32, (rank - 1) % size) for _ in parts]
    mx.eval(got[::-1], sent)
    for number in range(3):
        assert_equal(sent[number], np.full(50_000, 10 * rank + number))
        assert_equal(got[number], np.full(50_000, 10 * ((rank - 1) % size) + number))


def check_a_compiled_recv_receives_at_each_call(rank, size):
    step = mx.compile(lambda x: shifted(x, rank, size))
    for number in range(3):
        assert step(mx.array(10 * number + rank)).item() == 10 * number + (rank - 1) % size


def check_transforms_of_a_ring(rank, size):
    values, others = of_each(size, (3, 2)), of_each(size, (3, 2), seed=1)
    x, other, before, after = put(values[rank]), put(others[rank]), rank - 1, (rank + 1) % size

    def squared(x):
        return shifted(x, rank, size) ** 2

    for fun in [squared, mx.checkpoint(squared), mx.compile(squared), mx.vmap(squared)]:
        assert_close(fun(x), wide(values[before]) ** 2)
        assert_close(mx.jvp(fun, [x], [other])[1][0], 2 * wide(values[before]) * others[before])
        assert_close(mx.vjp(fun, [x], [other])[1][0], 2 * wide(values[rank]) * others[after])
    gradient = mx.grad(lambda x: (squared(x) ** 2).sum())
    expected = 12 * wide(values[rank]) ** 2 * others[rank]
    assert_close(mx.vjp(gradient, [x], [other])[1][0], expected, 8)
    assert_close(mx.jvp(gradient, [x], [other])[1][0], expected, 8)


def check_gradients_go_back_through_a_pipeline(rank, size):
    weights = wide(of_each(size, (3,)))

    def stage(weight, frozen):
        x = dist.recv(3, mx.float32, rank - 1) if rank > 0 else mx.ones(3)
        y = x * (put(weights[0]) if frozen and rank == 0 else weight)
        return y.sum() if rank == size - 1 else mx.depends(mx.array(0.0), dist.send(y, rank + 1))

    for frozen in [False, True]:
        expected = np.delete(weights, rank, 0).prod(0) * (rank > 0 or not frozen)
        assert_close(mx.grad(stage)(put(weights[rank]), frozen), expected, 8)


def check_stop_gradient_on_both_sides_sends_nothing_back(rank, size):
    def fun(x):
        return (x * mx.stop_gradient(shifted(x, rank, size))).sum()

    gradient = mx.grad(fun)(mx.full(2, rank * 1.0))
    assert [kernel.kind for kernel in mx.planned_kernels(gradient)].count("send") == 1
    assert_equal(gradient, [(rank - 1) % size] * 2)
