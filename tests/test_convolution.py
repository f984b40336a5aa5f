import itertools

import numpy as np
import pytest
import wootz.core as mx
from support import FLOATS, assert_close, put, sample, wide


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


@pytest.mark.parametrize("seed", range(200))
def test_random_windows(seed):
    x_shape, w_shape, window = random_case(seed)
    check(x_shape, w_shape, FLOATS[seed // 2 % 4], **window)
