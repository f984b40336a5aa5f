"""Many batches, deep graphs and many evaluations. The largest arrays are in test_huge.py."""

import concurrent.futures
import threading

import numpy as np
import pytest
import wootz.core as mx
from families import FAMILIES
from support import assert_equal, put, run_python

# Two of a GPU grid's three axes end at 65,535.
MANY = 2**16 + 70


@pytest.mark.parametrize("name", FAMILIES)
def test_more_than_65535_batches(name):
    arrays, values = FAMILIES[name].operands(MANY)
    result = FAMILIES[name].program(*arrays)
    assert len(result) == MANY
    FAMILIES[name].check(result, values)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].kind == "matmul"])
def test_more_than_65535_batches_in_our_own_products(name, gemm):
    test_more_than_65535_batches(name)


def on_a_small_stack(function):
    previous = threading.stack_size(256 << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(function).result()
    finally:
        threading.stack_size(previous)


def test_a_chain_of_a_million_ops_is_evaluated_differentiated_and_freed():
    def chain(x):
        for _ in range(500_000):
            x = -x + 1
        return x.sum()

    def run():
        x = mx.arange(4.0)
        chain(x)
        value, gradient = mx.value_and_grad(chain)(x)
        return value.item(), gradient.tolist()

    assert on_a_small_stack(run) == (6, [1, 1, 1, 1])


def shuffled(x):
    """Two turns give `x` back, through most kinds of primitive."""
    swap = mx.array([1, 0])
    for _ in range(1000):
        x = mx.concatenate([x[:1], x[1:]]).T @ mx.eye(2)
        x[0] = x[0] * 1
        x = mx.stack([x, 0 * x]).sum(0)[swap][::-1].reshape(2, 2, 1).cumsum(2)[..., 0]
    return x


@pytest.mark.parametrize(
    "transformed",
    [
        shuffled,
        mx.compile(shuffled),
        lambda x: mx.vjp(shuffled, [x], [x])[1][0],
        lambda x: mx.jvp(shuffled, [x], [x])[1][0],
        lambda x: mx.vmap(shuffled)(x[None])[0],
    ],
    ids=["plain", "compile", "vjp", "jvp", "vmap"],
)
def test_no_primitive_or_transform_recurses_on_the_depth_of_a_graph(transformed):
    values = [[1, 2], [3, 4]]
    assert on_a_small_stack(lambda: transformed(put(values)).tolist()) == values


def test_a_loop_that_never_evaluates_its_growing_graph_costs_the_others_nothing():
    total, other = mx.zeros(1000), put([1, 2])
    assert (other + 1).tolist() == [2, 3]
    before, memory = mx.counters(), mx.get_active_memory()
    for step in range(20_000):
        total = total + 1
        if step % 100 == 0:
            assert (other + 1).tolist() == [2, 3] and total.shape == (1000,)
    after = mx.counters()
    assert after.plans_made == before.plans_made and mx.get_active_memory() == memory
    assert after.kernels_launched - before.kernels_launched == 200
    mx.reset_peak_memory()
    assert_equal(total, np.full(1000, 20_000))
    assert mx.get_peak_memory() - memory < 4 * total.nbytes


def test_a_long_chain_after_bad_indices_raises():
    x, bad = put([1, 2]), put([0, 2], "int32")
    for _ in range(5000):
        x = x[bad]
    with pytest.raises(IndexError):
        mx.eval(x)


CHANGING = """
import resource, sys, wootz.core as mx
mx.set_cache_limit(1 << 20)
data = mx.ones(1 << 17)
mx.eval(data)
ops = [mx.abs, mx.negative, mx.square, mx.floor]
compiled = mx.compile(lambda x, scale: x * scale + 1)
# Each of a GPU's new programs takes a compiler's time.
programs = 64 if mx.default_device() == mx.gpu else 4096

def step(i):
    x = data[i : i + 1 + i % 997]
    if i % 200 == 0:
        x = data[: 64 * (20 + i // 200)].reshape(-1, 64)
        taps = data[:4096].reshape(64, 1, 64)
        return mx.fft.fft(x.astype(mx.complex64)), x @ taps[:, 0], mx.conv1d(x[None], taps)
    if i % 5 == 0:
        return compiled(x, i)
    for digit in range(6):
        x = ops[i % programs >> 2 * digit & 3](x)
    return x

def used():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()

for i in range(100_000):
    mx.async_eval(step(i))
    if i % 25_000 == 24_999:
        held = mx.get_active_memory() + mx.get_cache_memory()
        print(used() >> 20, held >> 20, mx.counters().plans_made)
"""


def test_a_hundred_thousand_changing_evaluations_leave_the_caches_bounded():
    quarters = np.array([line.split() for line in run_python("-c", CHANGING).splitlines()], int)
    resident, held, plans = quarters.T
    assert plans[-1] > 90_000 and held.max() <= 2
    # A plan takes kilobytes, so keeping those of the last half would take over 100 MB.
    assert resident[3] - resident[1] < 30, resident


@pytest.mark.gpu
def test_kernels_that_no_plan_uses_are_unloaded():
    program = """
import wootz.core as mx
ops = [mx.abs, mx.negative, mx.square, mx.floor]
def run(numbers):
    results = [mx.ones(2 + i) for i in numbers]
    mx.eval(results)
    for digit in range(5):
        results = [ops[i >> 2 * digit & 3](x) for i, x in zip(numbers, results)]
    before = mx.counters().kernels_compiled
    mx.async_eval(results)
    print(mx.counters().kernels_compiled - before, all(abs(x.tolist()[-1]) == 1 for x in results))
    # This empties the cache of plans.
    mx.set_fusion(True)
run([0])
run([0])
run(range(1, 520))
run([0])
"""
    printed = run_python("-c", program, WOOTZ_CACHE_DIR="/dev/null")
    assert printed == "1 True\n0 True\n519 True\n1 True\n"


def test_more_than_two_billion_elements():
    count = 2**31 + 5
    x = (mx.arange(count) & 127).astype(mx.uint8)
    x[-2] = 255
    mx.eval(x)
    assert (x.argmax().item(), x[mx.array([count - 1])].item()) == (count - 2, (count - 1) % 128)
    assert (x[1:] == x[:-1] + 1).sum().item() == count - 3 - (count - 1) // 128
