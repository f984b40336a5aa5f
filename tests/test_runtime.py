"""Evaluation, memory, devices, threads and processes."""

import concurrent.futures
import os

import numpy as np
import pytest
import wootz.core as mx
from support import assert_equal, kinds, put, run_python

MEGABYTE = 1 << 20


def peak_growth(*arrays):
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(arrays)
    return mx.get_peak_memory() - before


def on_device(megabytes):
    x = mx.ones(megabytes * MEGABYTE // 4)
    mx.eval(x)
    return x


def test_nothing_is_computed_until_it_is_needed():
    before = mx.get_active_memory()
    x = mx.exp(mx.ones((1 << 20, 1 << 20))) @ mx.ones((1 << 20, 3))
    assert x.shape == (1 << 20, 3) and mx.get_active_memory() == before


def test_eval_takes_trees():
    a, b = mx.arange(3) + 1, mx.arange(3) * 2
    mx.async_eval({"a": [(a, None)], "text": "ignored"}, b)
    assert kinds(a, b) == []
    assert (a + b).tolist() == [1, 4, 7]


def test_counters_and_limits():
    mx.clear_cache()
    before = mx.get_active_memory()
    x = on_device(8)
    assert (mx.get_active_memory(), mx.get_cache_memory()) == (before + 8 * MEGABYTE, 0)
    del x
    assert (mx.get_active_memory(), mx.get_cache_memory()) == (before, 8 * MEGABYTE)
    for set_limit in (mx.set_cache_limit, mx.set_memory_limit):
        previous = set_limit(MEGABYTE)
        on_device(8)
        assert mx.get_cache_memory() == 0
        assert set_limit(previous) == MEGABYTE


def test_a_dying_input_gives_its_buffer():
    x = on_device(4)
    x = x * 2 + 1
    assert peak_growth(x) == 0
    kept = x
    x = x + 1
    assert peak_growth(x) == 4 * MEGABYTE
    assert (kept[0].item(), x[0].item()) == (3, 4)


def test_a_replay_does_not_overwrite_a_buffer_that_a_view_holds():
    for hold in (False, True):
        x = on_device(1)
        view = x[:4]
        mx.eval(view)
        view = view if hold else None
        x = x + 1
        assert peak_growth(x) == hold * MEGABYTE
    assert view.tolist() == [1] * 4


def test_assignment_costs_the_size_of_the_update():
    cache = on_device(4)
    for step in range(1, 4):
        cache[step] = cache[step - 1] * 2
        cache[-8:] += 1
        assert peak_growth(cache) < 4096
    assert cache[:5].tolist() == [1, 2, 4, 8, 1] and cache[-1].item() == 4


def test_intermediates_are_freed_as_evaluation_goes():
    x = on_device(1).reshape(512, 512)
    for _ in range(30):
        x = x.T - x.mean(0)
    assert peak_growth(x) < 4 * MEGABYTE


def test_running_out_of_memory_loses_nothing():
    x = on_device(1) * 2
    huge = x[:, None] * mx.arange(1 << 27)
    with pytest.raises(MemoryError, match="out of memory"):
        mx.eval(x, huge)
    assert huge[5, 3].item() == 6


def test_streams_and_devices():
    device = mx.default_device()
    stream = mx.new_stream(mx.cpu)
    assert (
        stream.device == mx.cpu and mx.cpu == stream.device and stream != mx.default_stream(mx.cpu)
    )
    x = mx.arange(100_000) * 2
    with mx.stream(stream):
        assert mx.default_stream(mx.default_device()) == stream
        y = x + 1
    assert mx.default_device() == device
    z = y - x
    assert [kernel.device for kernel in mx.planned_kernels(y)][-1] == mx.cpu
    assert z.sum().item() == 100_000
    mx.synchronize(stream)
    assert {"device_name", "architecture"} <= mx.device_info().keys()


def test_a_missing_gpu_is_explained():
    program = """
import wootz.core as mx
assert mx.default_device() == mx.cpu and not mx.is_available(mx.gpu)
try:
    mx.ones(1, stream=mx.gpu)
except ValueError as error:
    print(error)
"""
    assert "NVIDIA's driver" in run_python("-c", program, CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
def test_the_gpu_is_the_default():
    assert "gpu" in run_python("-c", "import wootz.core as mx; print(mx.default_device())")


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


INTERRUPTED = """
import os, signal, threading, time
import numpy as np, wootz.core as mx

def interrupt():
    while mx.get_active_memory() == before:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

identity = mx.eye(512)
x = 3 * identity
mx.eval(x, identity)
steps = [x := x @ identity for _ in range(200)]
before = mx.get_active_memory()
unfinished = lambda: bool(mx.planned_kernels(x))
signal.signal(signal.SIGINT, {handler})
threading.Thread(target=interrupt).start()
try:
    {evaluation}
except KeyboardInterrupt:
    print("stopped", unfinished())
print(unfinished(), mx.array_equal(x, 3 * identity).item())
"""


@pytest.mark.cpu
@pytest.mark.parametrize("evaluation", ["mx.eval(x)", "np.array(x)", "float(x[0, 0])"])
def test_ctrl_c_stops_an_evaluation_and_loses_nothing(evaluation):
    program = INTERRUPTED.format(handler="signal.default_int_handler", evaluation=evaluation)
    assert run_python("-c", program, CUDA_VISIBLE_DEVICES="") == "stopped True\nTrue True\n"


@pytest.mark.cpu
def test_an_evaluation_goes_on_after_a_handler_that_returns():
    handler = "lambda *_: print('handled', unfinished())"
    program = INTERRUPTED.format(handler=handler, evaluation="mx.eval(x)")
    assert run_python("-c", program, CUDA_VISIBLE_DEVICES="") == "handled True\nFalse True\n"


def test_a_chain_of_a_million_ops_is_evaluated_differentiated_and_freed():
    def chain(x):
        for _ in range(500_000):
            x = -x + 1
        return x.sum()

    x = mx.arange(4.0)
    chain(x)
    value, gradient = mx.value_and_grad(chain)(x)
    assert (value.item(), gradient.tolist()) == (6, [1, 1, 1, 1])


def test_importing_does_not_import_numpy():
    assert run_python("-c", "import sys, wootz.core; print('numpy' in sys.modules)") == "False\n"


def test_more_than_two_billion_elements():
    count = 2**31 + 5
    x = (mx.arange(count) & 127).astype(mx.uint8)
    x[-2] = 255
    mx.eval(x)
    assert (x.argmax().item(), x[mx.array([count - 1])].item()) == (count - 2, (count - 1) % 128)
    assert (x[1:] == x[:-1] + 1).sum().item() == count - 3 - (count - 1) // 128
