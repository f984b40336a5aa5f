"""Threads, forked children and the end of the process."""

import concurrent.futures
import os
import threading

import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, put, run_python


def test_eight_threads_share_a_graph():
    values = np.arange(60_000).reshape(200, 300) % 7

    def work(shared, thread):
        with mx.stream(mx.new_stream(mx.default_device())):
            own = (shared[thread % len(shared)] + thread).sum(1)
        return np.array(own)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for _ in range(30):
            x = put(values)
            shared = [x * 2, x * 2 - x.max(0), x * 2 @ mx.eye(300)]
            expected = [values * 2, values * 2 - 6, values * 2]
            for thread, got in enumerate(pool.map(work, [shared] * 8, range(8))):
                np.testing.assert_array_equal(got, (expected[thread % 3] + thread).sum(1))


def test_threads_mix_evaluation_compile_gradients_and_random_numbers():
    def loss(w, x):
        # Enough steps to run as a routine.
        for _ in range(8):
            x = 0.5 * x + 1
        return mx.square(x @ w).sum()

    shared = mx.compile(mx.grad(loss))
    weights = put(np.random.default_rng(0).standard_normal((40, 30)))

    def work(seed):
        mx.random.seed(seed)
        steps = [shared, mx.grad(loss), mx.compile(mx.grad(loss))]
        drawn, gradients = [], []
        for step in range(30):
            drawn.append(mx.random.normal((50 + step // 10, 40)))
            gradients.append(steps[(seed + step) % 3](weights, drawn[-1]))
            [mx.eval, mx.async_eval][step % 2](gradients[-1])
        return drawn, gradients

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(6)))
    for seed, (drawn, gradients) in enumerate(results):
        mx.random.seed(seed)
        for x, gradient in zip(drawn, gradients, strict=True):
            assert_equal(x, mx.random.normal(x.shape))
            x = np.array(x, np.float64) / 256 + 255 / 128
            assert_close(gradient, 2 * x.T @ (x @ np.array(weights, np.float64)), 32)


@pytest.mark.cpu
@pytest.mark.parametrize("evaluate", [mx.eval, np.array, mx.array.tolist, str, float])
def test_python_runs_while_kernels_do(evaluate):
    identity = mx.eye(384)
    x = identity
    for _ in range(60):
        x = x @ identity
    x = x.max()
    mx.eval(identity)
    before = mx.get_active_memory()
    thread = threading.Thread(target=evaluate, args=[x])
    thread.start()
    # Only the evaluation's intermediates take this much.
    most = before
    while thread.is_alive():
        most = max(most, mx.get_active_memory())
    assert most >= before + identity.nbytes and x.item() == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_computes_on_the_cpu_while_its_parent_was_busy():
    with mx.stream(mx.cpu):
        x = put(np.ones((1000, 1000)))
        pending = (x + 1).sum(0)
        product = x @ x
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(mx.eval, product)
            child = os.fork()
            if child == 0:
                try:
                    assert_equal(pending + product[0], np.full(1000, 3000))
                    os._exit(0)
                finally:
                    os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.gpu
def test_a_forked_child_is_told_why_it_has_no_gpu():
    program = """
import os, sys, numpy as np, wootz.core as mx
x = mx.arange(1000)[mx.array([1, 2])]
mx.async_eval(x)
on_host = mx.array([1, 2])
sys.stdout.flush()
if os.fork() == 0:
    for use in [lambda: mx.eval(mx.ones(9) + 1), x.tolist, lambda: np.array(x), mx.device_info]:
        try:
            use()
        except RuntimeError as error:
            print("forked" in str(error) and "spawn" in str(error))
    mx.synchronize()
    mx.set_default_device(mx.cpu)
    print((on_host * 2).tolist())
    sys.exit()
print(os.wait()[1], (x + 1).tolist())
"""
    assert run_python("-c", program) == "True\n" * 4 + "[2, 4]\n0 [2, 3]\n"


LEAVING = """
import itertools, threading, wootz.core as mx

def products(x):
    for _ in range(20):
        x = mx.tanh(x @ x)
    return x.sum()

def forever(step):
    for size in itertools.count(200):
        step(mx.ones((size, size)))
        begun.set()

begun = threading.Event()
threading.Thread(target=forever, args=[lambda x: {step}], daemon=True).start()
assert begun.wait(60)
mx.async_eval(kept := products(mx.ones((300, 300))))
print("end")
"""


@pytest.mark.parametrize(
    "step",
    [
        "mx.eval(products(x))",
        "mx.eval(mx.linalg.svd(x))",
        "mx.grad(products)(x)",
        "mx.compile(products)(x)",
        "mx.precompile(mx.sort(x.reshape(-1)[: 2 << len(x) % 8]), architecture='sm_80')",
    ],
)
def test_exit_with_work_in_flight_and_a_daemon_thread(step, tmp_path):
    program = LEAVING.format(step=step)
    assert run_python("-c", program, WOOTZ_CACHE_DIR=str(tmp_path)) == "end\n"
