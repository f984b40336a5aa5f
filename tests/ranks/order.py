"""Ranks whose graphs differ run the same collectives, in the same order, once each."""

import pathlib
import tempfile

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, kinds, put, unfused
from wootz.core import distributed as dist


def numbered(number, rank):
    """A sum that tells which one it was matched with, though all have one shape."""
    return dist.all_sum(put(np.full(4, 10.0 * number + rank)))


def assert_numbered(sums, size):
    for number, total in enumerate(sums):
        assert_equal(total, np.full(4, 10 * number * size + sum(range(size))))


def check_the_order_of_arguments_does_not_matter(rank, size):
    sums = [numbered(number, rank) for number in range(5)]
    mx.eval([sums[i] for i in np.random.default_rng(rank).permutation(5)])
    assert_numbered(sums, size)


def random_program(seed, rank, size):
    """Sums that feed each other, among work that is different on each rank and fuses with them."""
    common, own = np.random.default_rng(seed), np.random.default_rng([seed, rank])
    x = put(np.arange(4), "int32")
    values, expected, extras = [x], [np.arange(4)], [x]
    for number in range(8):
        source = common.integers(len(values))
        noise = extras[own.integers(len(extras))] + values[own.integers(len(values))]
        term = values[source] + number + rank
        values.append(dist.all_sum(term + noise * 0 if own.random() < 0.3 else term))
        expected.append(size * (expected[source] + number) + sum(range(size)))
        for _ in range(own.integers(3)):
            a, b = (each[own.integers(len(each))] for each in [extras, values])
            made = [a + b, mx.cumsum(a) * b, a - b.max(), term * b, mx.roll(a, 1) + b, a[b % 4]]
            extras.append(made[own.integers(len(made))])
            del made
    wanted = [each for each in extras if own.random() < 0.5] + values
    del extras
    mx.eval([wanted[i] for i in own.permutation(len(wanted))])
    for value, want in zip(values, expected, strict=True):
        assert_equal(value, want)


def check_random_graphs(rank, size):
    for seed in range(4 if mx.default_device() == mx.gpu else 60):
        random_program(seed, rank, size)
    with unfused():
        random_program(0, rank, size)


def check_evaluation_in_stages(rank, size):
    """Rank 0 alone extends many caches, which has its graph evaluated a layer at a time."""
    sums = [numbered(number, rank) for number in range(8)]
    caches = [put(np.zeros(8)) for _ in sums if rank == 0]
    for number in range(len(caches)):
        caches[number] = mx.concatenate([caches[number], long_work(sums[-1 - number], 20)])
    mx.eval(caches, sums)
    assert_numbered(sums, size)


def long_work(x, steps):
    for _ in range(steps):
        x = mx.sin(x)
    return x


def check_compile_runs_nothing_early(rank, size):
    long = mx.compile(lambda x: long_work(x, 300))
    for _ in range(2):
        sums = [numbered(number, rank) for number in range(4)]
        results = []
        if rank == 0:
            results.append(long(sums[3]))
            results.append(mx.compile(lambda x, sums=sums: long_work(x + sums[2], 30))(put(0)))
        steps = 30 if rank == 0 else 0
        inside = mx.compile(lambda x, steps=steps: (dist.all_sum(x), long_work(x, steps)))
        sums.append(inside(put(np.full(4, 40.0 + rank)))[0])
        mx.eval(results, sums)
        assert_numbered(sums, size)


def check_each_call_of_a_compiled_function_communicates(rank, size):
    """Rank 0 broadcasts. On the others, the sum depends on no argument."""
    broadcast = mx.compile(lambda x: x + dist.all_sum(x if rank == 0 else mx.zeros(2)))
    for step in range(3):
        assert_equal(broadcast(mx.full(2, step * 1.0)), [2 * step] * 2)
    take = mx.compile(lambda: dist.all_sum(mx.zeros(2)))
    for step in range(3):
        assert_equal(dist.all_sum(mx.full(2, step * 1.0)) if rank == 0 else take(), [step] * 2)


def check_equal_collectives_are_not_merged(rank, size):
    x = put([1, 2])
    first, second = dist.all_sum(x), dist.all_sum(x if rank == 0 else x * 2)
    assert_equal(second - first, [size - 1, 2 * size - 2])


def check_a_checkpoint_does_not_communicate_again(rank, size):
    def block(x):
        return mx.sin(dist.all_sum(mx.cos(dist.all_sum(x * x)) * x)).sum()

    x = put(np.linspace(0, 1, 1 << 15) + rank)
    expected = np.array(mx.grad(block)(x))
    for fun in [mx.checkpoint(block), mx.checkpoint(mx.checkpoint(block))]:
        # Only some ranks need to save memory.
        loss, gradient = mx.value_and_grad(fun if rank == 0 else block)(x)
        assert kinds(loss, gradient).count("all_sum") == 2
        assert_close(gradient, expected)


def check_ranks_that_disagree_all_raise(rank, size):
    for odd_one in [
        lambda: dist.all_sum(mx.ones(5)),
        lambda: dist.all_sum(mx.ones(1 << 20)),
        lambda: dist.all_sum(mx.ones(4, mx.int32)),
        lambda: dist.all_gather(mx.ones(4)),
    ]:
        with pytest.raises(RuntimeError, match=r"rank \d is at another operation"):
            mx.eval(odd_one() if rank == 1 else dist.all_sum(mx.ones(4)))


def check_export(rank, size):
    def fun(x):
        return dist.all_max(x), dist.sum_scatter(dist.all_gather(dist.all_sum(x)))

    with tempfile.TemporaryDirectory() as folder:
        path = str(pathlib.Path(folder, "function.mlxfn"))
        mx.export_function(path, fun, mx.zeros(3))
        largest, total = mx.import_function(path)(mx.full(3, rank + 1.0))
        assert_equal(largest, [size] * 3)
        assert_equal(total, [size * sum(range(size + 1))] * 3)
        backwards = dist.init().split(0, size - rank)
        with pytest.raises(ValueError, match="not in a group that was split"):
            mx.export_function(path, lambda x: dist.all_sum(x, group=backwards), mx.zeros(3))
