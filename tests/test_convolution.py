import itertools

import numpy as np
import pytest
import wootz.core as mx
from support import FLOATS, assert_close, assert_equal, get, put, run_python, sample, wide


def per_axis(value, rank):
    return np.broadcast_to(value, rank).tolist()


def reference(x, w, stride=1, padding=0, kernel_dilation=1, input_dilation=1, groups=1, flip=False):
    """Writes out the dilated and padded input, and adds one matrix product for each tap."""
    x, w, rank = wide(x), wide(w), x.ndim - 2
    low, high = padding if isinstance(padding, tuple) else (padding, padding)
    for axis, (gap, before, after) in enumerate(
        zip(*(per_axis(each, rank) for each in (input_dilation, low, high)), strict=True), 1
    ):
        places = np.arange(x.shape[axis]) * gap + before
        spread = np.zeros((places[-1] + 1 + after, *np.moveaxis(x, axis, 0).shape[1:]))
        inside = (places >= 0) & (places < len(spread))
        spread[places[inside]] = np.moveaxis(x, axis, 0)[inside]
        x = np.moveaxis(spread, 0, axis)
    w = np.flip(w, range(1, rank + 1)) if flip else w
    stride, dilation, taps = per_axis(stride, rank), per_axis(kernel_dilation, rank), w.shape[1:-1]
    total = 0
    for tap in itertools.product(*map(range, taps)):
        window = [
            slice(k * d, n - (count - 1 - k) * d, s)
            for k, d, n, count, s in zip(tap, dilation, x.shape[1:-1], taps, stride, strict=True)
        ]
        part = x[(slice(None), *window)]
        matrices = w[(slice(None), *tap)].reshape(groups, -1, w.shape[-1]).swapaxes(1, 2)
        products = part.reshape(-1, groups, w.shape[-1]).swapaxes(0, 1) @ matrices
        total = total + products.swapaxes(0, 1).reshape(*part.shape[:-1], -1)
    return total


def check(x_shape, w_shape, dtype="float32", **window):
    rng = np.random.default_rng(0)
    x, w = sample(rng, x_shape, dtype), sample(rng, w_shape, dtype)
    y = mx.conv_general(put(x, dtype), put(w, dtype), **window)
    assert y.dtype == getattr(mx, dtype)
    assert_close(y, reference(x, w, **window), 1 if "16" in dtype else 16)


def check_gradients(x_shape, w_shape, dtype, **window):
    """A gradient is the transpose of a linear map. On small integers, any dtype is exact."""
    rng = np.random.default_rng(0)

    def integers(shape):
        return rng.choice([-1.0, 0, 1], shape, p=[0.1, 0.8, 0.1])

    def convolution(x, w):
        return mx.conv_general(x, w, **window)

    x, w = integers(x_shape), integers(w_shape)
    operands = [put(x, dtype), put(w, dtype)]
    cotangent = integers(convolution(*operands).shape)
    _, gradients = mx.vjp(convolution, operands, [put(cotangent, dtype)])
    for i, gradient in enumerate(map(get, gradients)):
        np.testing.assert_allclose(gradient, np.rint(gradient), atol=1e-3)
        probe = rng.standard_normal(gradient.shape)
        expected = reference(*[(probe, w), (x, probe)][i], **window)
        assert np.vdot(np.rint(gradient), probe) == pytest.approx(
            np.vdot(cotangent, expected), abs=1e-6
        )


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))

    def each(*choices):
        return rng.choice(choices, rank).tolist()

    groups = int(rng.choice([1, 1, 1, 2, 3, 17, 40]))
    ins, outs = rng.choice([1, 2, 3, 4] if groups > 3 else [1, 2, 3, 8, 17, 32, 70], 2).tolist()
    taps, dilation, gaps = each(1, 2, 3, 3, 4), each(1, 1, 2, 3), each(1, 1, 1, 2, 3, 4)
    low, high = each(-1, 0, 0, 1, 1, 2, 5), each(-1, 0, 0, 1, 1, 2, 5)
    sides = [
        max(-(-((k - 1) * d - a - b) // gap), 0) + int(rng.integers(1, [70, 20, 6][rank - 1]))
        for k, d, gap, a, b in zip(taps, dilation, gaps, low, high, strict=True)
    ]
    window = {
        "stride": each(1, 1, 2, 3),
        "padding": (low, high),
        "kernel_dilation": dilation,
        "input_dilation": gaps if seed % 2 else 1,
        "groups": groups,
        "flip": bool(rng.integers(2)),
    }
    if seed % 2 == 0:
        sides = [side + 3 * gap * 2 for side, gap in zip(sides, gaps, strict=True)]
    return (int(rng.integers(1, 4)), *sides, groups * ins), (groups * outs, *taps, ins), window


@pytest.mark.parametrize("seed", range(64))
def test_random_windows(seed):
    x_shape, w_shape, window = random_case(seed)
    check(x_shape, w_shape, FLOATS[seed // 2 % 4], **window)
    check_gradients(x_shape, w_shape, FLOATS[seed // 2 % 4], **window)


# Each method, with sizes on both sides of where it changes.
METHODS = {
    "lanes across channels": [
        ((2, 9, 11, 5), (outs, 2, 3, 5), {"padding": 1}) for outs in [8, 9, 16, 17, 48, 64, 65, 257]
    ],
    "slabs of terms": [((1, 400, ins), (20, 4, ins), {"stride": 2}) for ins in [160, 161, 162]],
    "several boxes": [((3, 70, 61, 3), (24, 7, 7, 3), {"stride": 2, "padding": 3})],
    "long lines": [((1, 20000, 2), (16, 3, 2), {"kernel_dilation": 700})],
    "depthwise": [
        ((2, 13, 12, groups), (groups * outs, 3, 3, ins), {"padding": 1, "groups": groups // ins})
        for groups, ins, outs in [(16, 1, 1), (33, 1, 1), (129, 1, 1), (40, 1, 2), (80, 2, 1)]
    ],
    "depthwise lines": [
        ((2, 6, width, 17), (17, 2, taps, 1), {"padding": taps, "groups": 17, "stride": stride})
        for width, taps, stride in [
            (1, 1, 1),
            (5, 2, 1),
            (30, 7, 1),
            (9, 5, 2),
            (33, 3, 2),
            (9, 3, 3),
        ]
    ],
    "lanes across pixels": [
        ((2, 5, width, 3), (outs, 3, 4, 3 // groups), {"stride": stride, "groups": groups})
        for width, stride in [(19, 1), (34, 1), (131, 2), (200, 3)]
        for outs, groups in [(1, 1), (2, 1), (3, 3)]
    ],
    "Winograd": [
        ((2, 15, 14, 32), (48, 3, 3, 32), {"padding": 1}),
        ((1, 22, 21, 99), (130, 3, 3, 99), {"padding": ([0, 2], [1, 0]), "flip": True}),
        ((2, 13, 17, 160), (160, 3, 3, 32), {"padding": 2, "kernel_dilation": 2, "groups": 5}),
        ((1, 4, 12, 12, 40), (33, 3, 3, 3, 40), {"padding": 1, "stride": [2, 1, 1]}),
    ],
    "few channels": [
        ((2, 37, 41, ins), (outs, 5, 3, ins), {"padding": 2})
        for ins, outs in [(1, 8), (7, 72), (8, 32), (16, 40), (17, 32)]
    ],
}


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("method", METHODS)
def test_each_method(method, dtype):
    for x_shape, w_shape, window in METHODS[method]:
        check(x_shape, w_shape, dtype, **window)
        check_gradients(x_shape, w_shape, dtype, **window)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("method", "expected"),
    [("depthwise", "groups"), ("lanes across pixels", "pixels"), ("Winograd", "Winograd")],
)
def test_the_cases_reach_their_methods(method, expected):
    for x_shape, w_shape, window in METHODS[method]:
        y = mx.conv_general(put(np.ones(x_shape)), put(np.ones(w_shape)), **window)
        assert expected in mx.planned_kernels(y, source=True)[0].source


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_plain_forms(rank):
    rng = np.random.default_rng(0)
    x, w = sample(rng, (2, *[9] * rank, 4), "float32"), sample(rng, (6, *[3] * rank, 2), "float32")
    stride = 2 if rank == 1 else (2, 1, 3)[:rank]
    y = getattr(mx, f"conv{rank}d")(put(x), put(w), stride, 1, 2, groups=2)
    assert_close(y, reference(x, w, np.array(stride), 1, 2, groups=2), 8)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "extra", "groups"),
    [(1, 0, 1, 0, 1), (2, 1, 1, 1, 1), (3, 4, 2, 2, 2), (4, 0, 1, 0, 4), (2, 0, 2, 3, 1)],
)
def test_a_transpose_spreads_each_input(rank, stride, padding, dilation, extra, groups):
    rng = np.random.default_rng(0)
    x = sample(rng, (2, *[5] * rank, 8), "float32")
    w = sample(rng, (12, *[3] * rank, 8 // groups), "float32")
    side = 4 * stride + 2 * dilation + 1 + extra
    expected = np.zeros((2, *[side] * rank, 12))
    for tap in itertools.product(range(3), repeat=rank):
        places = (slice(k * dilation, k * dilation + 4 * stride + 1, stride) for k in tap)
        one_tap = w[(slice(None), *(slice(k, k + 1) for k in tap))]
        expected[(slice(None), *places)] += reference(x, one_tap, groups=groups)
    transpose = getattr(mx, f"conv_transpose{rank}d")
    y = transpose(put(x), put(w), stride, padding, dilation, extra, groups)
    assert_close(y, expected[(slice(None), *[slice(padding, side - padding)] * rank)], 8)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(1, 1), (9, 4), (4, 9), (9, 5), (6, 6), (9000, 700)])
def test_convolve(lengths, mode):
    rng = np.random.default_rng(0)
    a, v = (sample(rng, length, "float32") for length in lengths)
    assert_close(mx.convolve(put(a), put(v), mode), np.convolve(wide(a), wide(v), mode), 16)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("channels", "taps"), [(64, 3), (3, 7), (3, 1)])
def test_a_value_that_is_not_finite_stays_in_its_windows(channels, taps, value, dtype):
    x, w = np.ones((2, 20, 20, channels)), np.ones((64, taps, taps, channels))
    x[0, 0, 0, 0] = x[1, 9, 10, -1] = value
    y = mx.conv2d(put(x, dtype), put(w, dtype), padding=1)
    assert_equal(y, reference(x, w, padding=1))


def test_float32_keeps_all_its_bits():
    x = np.full((4, 32, 32, 64), 1 + 2.0**-14)
    assert_equal(
        mx.conv2d(put(x), put(np.ones((64, 3, 3, 64)))), np.full((4, 30, 30, 64), 576 * x.max())
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_are_summed_in_float32(dtype):
    x, w = mx.ones((1, 8, 8, 512), getattr(mx, dtype)), mx.ones((16, 4, 4, 512), getattr(mx, dtype))
    assert_equal(mx.conv2d(x, w), np.full((1, 5, 5, 16), 8192))


@pytest.mark.cpu
def test_the_bits_do_not_depend_on_the_threads():
    program = """
import wootz.core as mx
x = mx.sin(mx.arange(4 * 40 * 40 * 64.0)).reshape(4, 40, 40, 64)
for w in [x[:, :16, :9].reshape(64, 3, 3, 64), x[:, :8, :25].reshape(32, 5, 5, 64)]:
    print(hash(tuple(mx.conv2d(x, w).flatten().tolist())))
"""
    assert len({run_python("-c", program, WOOTZ_NUM_THREADS=count) for count in "15"}) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_views_and_promotion(dtype):
    rng = np.random.default_rng(0)
    x, w = sample(rng, 1 + 2 * 81 * 16, dtype), sample(rng, (16, 3, 3, 16), "float16")
    y = mx.conv2d(put(x, dtype)[1:].reshape(2, 9, 9, 16), put(w, "float16").T[::-1])
    assert y.dtype == getattr(mx, dtype)
    assert_close(y, reference(x[1:].reshape(2, 9, 9, 16), w.T[::-1]), 8)


def test_empty_arrays():
    assert get(mx.conv1d(mx.ones((0, 5, 2)), mx.ones((4, 3, 2)))).shape == (0, 3, 4)
    assert get(mx.conv1d(mx.ones((1, 5, 2)), mx.ones((0, 3, 2)))).shape == (1, 3, 0)
    assert_equal(mx.conv1d(mx.ones((1, 5, 0)), mx.ones((4, 3, 0))), np.zeros((1, 3, 4)))
    assert_equal(mx.conv1d(mx.ones((1, 0, 2)), mx.ones((4, 1, 2)), padding=1), np.zeros((1, 2, 4)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: mx.conv1d(x, w), "conv1d: expected an input and a weight of 3 axes"),
        (lambda x, w: mx.conv_general(x[0, 0], w[0, 0]), "1 to 3 spatial axes"),
        (lambda x, w: mx.conv2d(x, w, groups=0), "groups must be positive"),
        (lambda x, w: mx.conv2d(x, w, groups=4), "divide the 4 input and 6 output channels"),
        (lambda x, w: mx.conv2d(x, w, groups=2), "last axis must have length 2"),
        (lambda x, w: mx.conv2d(x, w, stride=0), "stride must be from 1"),
        (lambda x, w: mx.conv2d(x, w, padding=2**62), "padding must be from"),
        (lambda x, w: mx.conv2d(x, w, padding=(1, 2, 3)), "one for each of 2 axes"),
        (lambda x, w: mx.conv2d(x, w, dilation=3), "spans 7 elements but the padded input only 5"),
        (lambda x, w: mx.conv2d(x, w[:, :0]), "a tap on every axis"),
        (lambda x, w: mx.conv2d(x > 0, w.astype(mx.int32)), "floating-point"),
        (lambda x, w: mx.conv_transpose2d(x, w, padding=4), "conv_transpose2d: on axis 1"),
        (lambda x, w: mx.convolve(x, w), "two vectors"),
        (lambda x, w: mx.convolve(x[0, 0, 0], w[0, 0, 0], "circular"), "mode must be"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((1, 5, 5, 4)), mx.ones((6, 3, 3, 4)))


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_gpu_kernels_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))

    def convolution(channels, dtype, **window):
        x, w = np.ones((1, 9, 9, channels)), np.ones((64, 3, 3, channels))
        x, w = put(x, dtype), put(w, dtype)
        return mx.value_and_grad(lambda w: mx.conv_general(x, w, **window).square().sum())(w)

    results = [
        convolution(3, "bfloat16"),
        convolution(8, "float16"),
        convolution(8, "float32", flip=True, padding=([1, 0], [0, 2])),
        convolution(8, "float64", stride=2, input_dilation=3),
    ]
    assert mx.precompile(results, architecture=architecture) > 2 * len(results)
