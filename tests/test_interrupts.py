"""Ctrl-C."""

import pytest
import wootz.core as mx
from support import run_python

INTERRUPTED = """
import os, signal, threading, time
import numpy as np, wootz.core as mx

def interrupt():
    while mx.get_active_memory() == before:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

identity = mx.eye(384)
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


@pytest.mark.cpu
def test_dependencies_are_still_evaluated_after_a_handler_that_returns():
    evaluation = "mx.eval(early := mx.depends(identity + 1, x), early * 2)"
    program = INTERRUPTED.format(handler="lambda *_: None", evaluation=evaluation)
    assert run_python("-c", program, CUDA_VISIBLE_DEVICES="") == "False True\n"


COMPILED = """
import os, signal, threading, time
import wootz.core as mx

@mx.compile
def products(x):
    for _ in range(200):
        x = x @ identity
    return x

def interrupt():
    while mx.get_active_memory() == before:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

def handler(*_):
    # It may use arrays.
    print((identity + 1).max().item(), 0 < launched() < 200)
    {ending}

identity = mx.eye(384)
mx.eval(identity)
before = mx.get_active_memory()
profile = mx.Profile()
launched = lambda: sum(each.calls for each in profile.kernels if each.kind == "matmul")
signal.signal(signal.SIGINT, handler)
threading.Thread(target=interrupt).start()
try:
    print(mx.array_equal(products(identity), identity).item(), launched())
except KeyboardInterrupt:
    print("stopped", mx.get_active_memory() == before)
"""


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("ending", "expected"), [("raise KeyboardInterrupt", "stopped True"), ("return", "True 200")]
)
def test_a_compiled_call_stops_or_goes_on_from_where_it_was(ending, expected):
    printed = run_python("-c", COMPILED.format(ending=ending), CUDA_VISIBLE_DEVICES="")
    assert printed == f"2.0 True\n{expected}\n"


@pytest.mark.gpu
def test_ctrl_c_leaves_most_of_a_long_evaluation_unlaunched():
    program = """
import signal, os, threading, wootz.core as mx
identity = mx.eye(8192)
x = 3 * identity @ identity
mx.eval(x, identity, x @ identity)
# Few enough to fit the driver's queue.
for _ in range(400):
    x = x @ identity
threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    mx.eval(x)
except KeyboardInterrupt:
    print(len(mx.planned_kernels(x)) > 350)
"""
    assert run_python("-c", program) == "True\n"


@pytest.mark.gpu
@pytest.mark.parametrize("wait", ["mx.eval(x)", "mx.synchronize()", "x[0, 0].item()"])
def test_ctrl_c_ends_a_wait_for_the_gpu(wait):
    program = f"""
import signal, os, threading, wootz.core as mx
def handler(*_):
    # Most of the products are still queued, so this alarm comes before their result.
    signal.signal(signal.SIGALRM, lambda *_: print("waited"))
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    raise KeyboardInterrupt
identity = mx.eye(8192)
x = 3 * identity
mx.eval(x, identity, x @ identity)
x[0, 0].item()
for _ in range(50):
    x = x @ identity
mx.async_eval(x)
signal.signal(signal.SIGINT, handler)
threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    {wait}
except KeyboardInterrupt:
    print(x[0, 0].item())
"""
    assert run_python("-c", program) == "waited\n3.0\n"


@pytest.mark.parametrize("shape", [(1,), (5,)])
def test_a_shapeless_export_does_not_take_ctrl_c_for_a_refusal(shape, tmp_path):
    def function(x):
        if x.shape != shape:
            raise KeyboardInterrupt
        return x.sum()

    with pytest.raises(KeyboardInterrupt):
        mx.export_function(tmp_path / "f", function, mx.ones(shape), shapeless=True)
