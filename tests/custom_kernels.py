"""What the tests of users' kernels share. Without a GPU they compile and are not run."""

import numpy as np
import wootz.core as mx
from support import assert_close, assert_equal, on_gpu


def padded(sizes):
    return (*np.atleast_1d(sizes).tolist(), 1, 1)[:3]


def launch(source, inputs, outputs, grid, threadgroup=256, make=mx.fast.metal_kernel, **options):
    """`inputs` has arrays by name, and `outputs` has a shape and a dtype by name."""
    call = {name: options.pop(name, None) for name in ["init_value", "template"]}
    return make("tested", list(inputs), list(outputs), source, **options)(
        inputs=list(inputs.values()),
        output_shapes=[shape for shape, _ in outputs.values()],
        output_dtypes=[getattr(mx, dtype) for _, dtype in outputs.values()],
        grid=padded(grid),
        threadgroup=padded(threadgroup),
        **call,
    )


def build(*arrays):
    """Raises what evaluating on a GPU would, if the fault is in the source."""
    mx.eval(arrays) if on_gpu() else mx.precompile(arrays, architecture="sm_80")


def check(results, expected, roundings=0, architectures=("sm_80",), **options):
    assert [each.shape for each in results] == [np.shape(each) for each in expected]
    if not on_gpu():
        assert all(mx.precompile(results, architecture=each) > 0 for each in architectures)
        return
    for result, values in zip(results, expected, strict=True):
        if roundings and mx.issubdtype(result.dtype, mx.inexact):
            assert_close(result, values, roundings, **options)
        else:
            assert_equal(result, values)


def check_table(table, setup, inputs, count, dtype, roundings=0, threadgroup=256, **options):
    """Each of `count` threads runs `setup`, and then computes the expressions that are the keys."""
    lines = [f"out[{row * count} + i] = {text};" for row, text in enumerate(table)]
    source = "\n".join(["uint i = thread_position_in_grid.x;", setup, *lines])
    (out,) = launch(
        source, inputs, {"out": ((len(table), count), dtype)}, count, threadgroup, **options
    )
    expected = [np.broadcast_to(values, count) for values in table.values()]
    if not on_gpu():
        return check([out], [expected])
    wrong = []
    for text, result, values in zip(table, out, expected, strict=True):
        try:
            check([result], [values], roundings)
        except AssertionError as error:
            wrong.append(f"{text}: {' '.join(str(error).split())[:300]}")
    assert not wrong, "\n".join(wrong)
