import numpy as np
import pytest
import wootz.core as mx
from programs import Program
from support import assert_equal, get, on_gpu, put, sample, unfused


def seeds(batch):
    # Each new kernel takes the GPU tens of milliseconds to compile.
    count = 12 if on_gpu() else 100
    return range(1000 * batch, 1000 * batch + count)


def check(seed):
    program = Program(seed)
    mx.eval([value.ours for value in program.outputs])
    for value in program.outputs + program.held:
        try:
            assert_equal(value.ours, value.theirs)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error


@pytest.mark.each_target
@pytest.mark.parametrize("batch", range(16))
def test_fused_programs_match_numpy(batch):
    for seed in seeds(batch):
        check(seed)


@pytest.mark.parametrize("batch", range(4))
def test_unfused_programs_match_numpy(batch):
    with unfused():
        for seed in seeds(batch):
            check(seed)


def inexact_chain(seed, dtype):
    rng = np.random.default_rng(seed)
    values = [put(sample(rng, shape, dtype), dtype) for shape in [(37, 131), (131,), (37, 1)]]
    unary = [
        mx.exp,
        mx.tanh,
        mx.sin,
        mx.erf,
        mx.sigmoid,
        lambda x: mx.log(abs(x)),
        lambda x: x * 0.3,
    ]
    binary = [mx.add, mx.subtract, mx.multiply, mx.multiply, mx.divide, mx.logaddexp]
    for _ in range(12):
        a, b = values[-1], values[rng.integers(len(values))]
        values.append(rng.choice(unary)(a) if rng.random() < 0.4 else rng.choice(binary)(a, b))
    return values[-1]


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_fusion_changes_no_bit(dtype):
    for seed in range(8):
        fused = get(inexact_chain(seed, dtype))
        with unfused():
            assert_equal(inexact_chain(seed, dtype), fused)
