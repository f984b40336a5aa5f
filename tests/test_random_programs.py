import numpy as np
import pytest
import wootz.core as mx
from primitives import ELEMENTWISE, missing_from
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


@pytest.mark.cpu
def test_the_programs_draw_every_primitive():
    programs = (Program(seed) for batch in range(4) for seed in seeds(batch))
    calls = ([lambda x, p=p: [v.ours for v in p.outputs], mx.array(0)] for p in programs)
    assert missing_from(calls) == set()


def inexact_chains(seed, dtype):
    """Between them they have every elementwise op of floats."""
    rng = np.random.default_rng(seed)
    leaves = [put(sample(rng, shape, dtype), dtype) for shape in [(37, 131), (131,), (37, 1)]]
    # Python has rint as round.
    names = [name for name, (_, rule) in ELEMENTWISE.items() if rule != "Bits" and name != "rint"]
    for chain in np.array_split(rng.permutation([*names, "round"]), 10):
        values = leaves[::-1]
        for name in chain:
            other = values[rng.integers(len(values))]
            arity = ELEMENTWISE.get(name, [1])[0]
            result = getattr(mx, name)(*[values[-1], other][:arity])
            # A product beside a sum invites a contraction. NaN must not swamp the chain.
            values.append(mx.where(mx.isfinite(result), result, 1) * 0.3 + other)
        yield values[-1]


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_fusion_changes_no_bit(dtype):
    for seed in range(1 if on_gpu() else 4):
        fused = [get(x) for x in inexact_chains(seed, dtype)]
        with unfused():
            for x, expected in zip(inexact_chains(seed, dtype), fused, strict=True):
                assert_equal(x, expected)
