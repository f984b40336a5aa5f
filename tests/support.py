"""What the tests share. The oracle is NumPy in float64."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import wootz.core as mx

UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = UNSIGNED + SIGNED
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool_", *INTEGERS, *FLOATS, "complex64"]
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
EPSILON["complex64"] = EPSILON["float32"]


def on_gpu():
    return mx.default_device() == mx.gpu


def rounded(values, dtype):
    """The values that `dtype` makes of them. NumPy holds bfloat16 ones as float32."""
    values = np.asarray(values)
    if dtype != "bfloat16":
        return values.astype(getattr(np, dtype))
    values = values.astype(np.float64)
    unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 8, -133))
    return np.asarray(np.rint(values / unit) * unit).astype(np.float32)


def sample(rng, shape, dtype):
    """Random values of `dtype`, of moderate size."""
    if dtype == "bool_":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        return rounded(rng.integers(0 if dtype in UNSIGNED else -100, 100, shape), dtype)
    imaginary = 1j * rng.standard_normal(shape) if dtype == "complex64" else 0
    return rounded(rng.standard_normal(shape) + imaginary, dtype)


def put(values, dtype="float32"):
    x = mx.array(np.asarray(values), getattr(mx, dtype))
    mx.eval(x)
    return x


def get(x):
    mx.eval(x)
    return np.array(x.astype(mx.float32) if x.dtype == mx.bfloat16 else x)


def wide(values):
    values = np.asarray(values)
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def assert_equal(x, expected):
    got, expected = get(x), np.asarray(expected)
    assert got.shape == expected.shape
    np.testing.assert_array_equal(got, expected)


def assert_close(x, expected, roundings=4, scale=None):
    """Within that many roundings of `x`'s dtype, relative to `scale` or to the largest value."""
    got, expected = wide(get(x)), np.asarray(expected)
    assert got.shape == expected.shape
    if scale is None:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    bound = roundings * EPSILON[x.dtype.name] * scale
    wrong = ~((np.abs(got - expected) <= bound) | (got == expected))
    wrong &= ~(np.isnan(got) & np.isnan(expected))
    assert not wrong.any(), f"{wrong.sum()} wrong: {got[wrong][:4]} for {expected[wrong][:4]}"


def kinds(*arrays):
    return [kernel.kind for kernel in mx.planned_kernels(*arrays)]


@contextlib.contextmanager
def unfused():
    mx.set_fusion(False)
    try:
        yield
    finally:
        mx.set_fusion(True)


def run_python(*arguments, **environment):
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
