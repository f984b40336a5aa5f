"""The GPU kernels that the other tests plan compile for each architecture. It needs no GPU."""

import numpy as np
import pytest
import wootz.core as mx
from products import masked_case
from programs import Program
from support import DTYPES, FLOATS, INTEGERS, put
from test_elementwise import ARITHMETIC, BITS, COMPARISONS
from test_fusion import PROGRAMS
from test_math import BINARY, FUNCTIONS
from test_reduce import CASES

pytestmark = pytest.mark.cpu
each_architecture = pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))


@each_architecture
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_op(dtype, architecture):
    x = put(np.ones(8), dtype)
    unary, binary = ["abs", "sign", "ceil", "floor", "trunc", "round"], ARITHMETIC + COMPARISONS
    if dtype == "complex64":
        unary, binary = ["abs", "conj"], ["add", "divide", "less"]
    elif dtype in INTEGERS:
        unary, binary = [*unary, "negative", "bitwise_invert"], [*binary, *BITS, "power"]
    elif dtype != "bool_":
        unary, binary = [*unary, "negative", *FUNCTIONS], [*binary, *BINARY, "divide", "logaddexp"]
    results = [getattr(mx, name)(x) for name in unary] + [
        getattr(mx, name)(x, x[::-1]) for name in binary
    ]
    results += [x.astype(other) for other in mx.Dtype]
    results += [getattr(x, name)() for name in ["sum", "prod", "min", "max", "argmin", "argmax"]]
    assert mx.precompile(results, architecture=architecture) > 0


@each_architecture
def test_every_layout_of_threads(architecture):
    results = [
        program(mx, *(put(np.ones(shape)) for shape in shapes))
        for program, shapes, _ in PROGRAMS.values()
    ]
    results += [put(np.ones(shape)).sum(axis) for shape, axis in CASES]
    results += [mx.arange(2**33).reshape(-1, 2**20)[:, 1:].argmax(1)]
    assert mx.precompile(results, architecture=architecture) > len(PROGRAMS)


@each_architecture
def test_random_programs(architecture):
    results = [value.ours for seed in range(60) for value in Program(seed).outputs]
    assert mx.precompile(results, architecture=architecture) > 30


@each_architecture
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_product_kernel(dtype, architecture):
    masks = ["mask_out", "mask_lhs", "mask_rhs"]
    results = [
        masked_case((200, 136, 264), dtype, 32, masks, transposed=(1, 1))[0] + 1,
        masked_case((515, 2001, 513), dtype, 64, ["mask_rhs"])[0],
        masked_case((40, 40, 40), dtype, 128, masks, scaled=True)[0],
        masked_case((304, 520, 2), dtype, 64, masks)[0],
        masked_case((1, 520, 304), dtype, 64, masks, scaled=True)[0],
    ]
    a, b, picks = put(np.ones((40, 1, 64)), dtype), put(np.ones((4, 64, 64)), dtype), mx.arange(40)
    results += [mx.gather_mm(a, b, picks, picks), mx.segmented_mm(b[0], b[1], picks.reshape(20, 2))]
    assert mx.precompile(results, architecture=architecture) > len(results)


@each_architecture
def test_scans_sorts_and_scatters(architecture):
    short, long, picks = put(np.ones((40, 100))), put(np.ones((2, 50000))), put([0, 1], "int32")
    results = [
        mx.cumsum(mx.exp(long), 1),
        mx.cumprod(short.astype(mx.bfloat16), 0, reverse=True),
        mx.cummin(short.astype(mx.int64), 1, inclusive=False),
        mx.logcumsumexp(long.T, 0),
        mx.softmax(long[0, :30000]),
        (mx.softmax(short, 1).cumsum(1) < 0.9).sum(1),
        mx.sort(short),
        mx.argsort(long[:, :2000].astype(mx.float64)),
        mx.argsort(long.astype(mx.float16)),
        mx.partition(long, 7),
        mx.searchsorted(short[0], short),
        mx.nonzero(short)[0],
        mx.bincount(long[0].astype(mx.int32)),
        mx.random.normal((9,)),
        mx.put_along_axis(short, picks[None], 0, 1),
        short.astype(mx.complex64).at[picks].multiply(2),
    ]
    results += [getattr(short.at[picks], name)(2) for name in ["add", "minimum", "maximum"]]
    assert mx.precompile(results, architecture=architecture) > len(results)
