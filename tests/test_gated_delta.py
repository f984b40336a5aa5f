import numpy as np
import pytest
import wootz.core as mx
from derivatives import check_rules
from support import FLOATS, assert_close, get, put, wide


def operands(dtype, positions=5, for_each_feature=False):
    rng = np.random.default_rng(0)
    q, k = rng.standard_normal((2, 2, positions, 2, 4)) / 2
    gamma = rng.random((2, positions, 6, 4) if for_each_feature else (2, positions, 6))
    rest = [rng.standard_normal((2, positions, 6, 3)), gamma, rng.random((2, positions, 6))]
    return [put(each, dtype) for each in [q, k, *rest, rng.standard_normal((2, 6, 3, 4))]]


def delta_rule(q, k, v, gamma, beta, state, mask):
    outputs = np.zeros(v.shape)
    for b, t, h in np.ndindex(beta.shape):
        if mask[b, t]:
            key, faded = k[b, t, h // 3], state[b, h] * gamma[b, t, h]
            state[b, h] = faded + beta[b, t, h] * np.outer(v[b, t, h] - faded @ key, key)
            outputs[b, t, h] = state[b, h] @ q[b, t, h // 3]
    return outputs, state


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("positions", "for_each_feature"), [(5, False), (5, True), (0, False)])
def test_values(dtype, positions, for_each_feature):
    given = operands(dtype, positions, for_each_feature)
    mask = np.arange(2 * positions).reshape(2, positions) % 3 > 0
    *values, state = (wide(get(each)) for each in given)
    for got, expected in [
        (mx.fast.gated_delta_update(*given, mx.array(mask)), delta_rule(*values, +state, mask)),
        (mx.fast.gated_delta_update(*given[:5]), delta_rule(*values, 0 * state, mask | True)),
    ]:
        assert [each.dtype.size for each in got] == [given[0].itemsize, max(given[0].itemsize, 4)]
        assert_close(got[0], expected[0], 8)
        assert_close(got[1], expected[1], 8)


def test_transforms():
    check_rules(lambda *given: mx.fast.gated_delta_update(*given)[0], *operands("float64", 2))


@pytest.mark.parametrize("wrong", range(6))
def test_every_shape_is_checked(wrong):
    given = operands("float32")
    given[wrong] = given[wrong][:1]
    with pytest.raises(ValueError, match="gated_delta_update: expected"):
        mx.fast.gated_delta_update(*given)


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_gpu_kernels_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    results = mx.fast.gated_delta_update(*operands("bfloat16", 2))
    assert mx.precompile(results, architecture=architecture) > 0
