"""Times convolutions and Fourier transforms beside PyTorch, on the default device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import wootz.core as mx
from timing import ON_GPU, milliseconds, normal

BATCH = 128 if ON_GPU else 8
DTYPE = torch.bfloat16 if ON_GPU else torch.float32
# Side, input channels, output channels, taps, stride, dilation and groups.
CONVOLUTIONS = {
    "3x3, 64 channels": (56, 64, 64, 3, 1, 1, 1),
    "3x3, stride 2": (56, 64, 128, 3, 2, 1, 1),
    "3x3, dilated, 8 groups": (28, 256, 256, 3, 1, 2, 8),
    "7x7, 3 channels": (224, 3, 64, 7, 2, 1, 1),
    "3x3, depthwise": (56, 144, 144, 3, 1, 1, 144),
    "7x7, depthwise": (28, 192, 192, 7, 1, 1, 192),
}
MORE = 8 if ON_GPU else 1
TRANSFORMS = [
    ("fft", (1024 * MORE, 4096)),
    ("fft", (512 * MORE, 4567)),
    ("ifft", (4096 * MORE, 1024)),
    ("rfft", (16384 * MORE, 400)),
    ("irfft", (16384 * MORE, 201)),
    ("fft", (1, MORE << 20)),
    ("fft2", (MORE, 1024, 1024)),
]


def report(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> None:
    times = milliseconds(ours), milliseconds(theirs)
    print(f"{name:42}{times[0]:9.3f}{times[1]:9.3f}{times[1] / times[0]:7.2f}", flush=True)


def time_convolution(name: str) -> None:
    side, ins, outs, taps, stride, dilation, groups = CONVOLUTIONS[name]
    window = (stride, taps // 2 * dilation, dilation)
    x, their_x = normal(BATCH, side, side, ins, dtype=DTYPE)
    w, their_w = normal(outs, taps, taps, ins // groups, dtype=DTYPE)

    def convolve(weight: mx.array) -> mx.array:
        return mx.conv2d(x, weight, *window, groups)

    y, their_y = normal(*convolve(w).shape, dtype=DTYPE)
    their_x, their_w, their_y = (each.permute(0, 3, 1, 2) for each in (their_x, their_w, their_y))
    report(
        name, partial(convolve, w), partial(torch.conv2d, their_x, their_w, None, *window, groups)
    )
    their_window = [[value] * 2 for value in window]
    report(
        f"{name}: weight gradient",
        lambda: mx.vjp(convolve, [w], [y])[1],
        lambda: torch.ops.aten.convolution_backward(
            their_y,
            their_x,
            their_w,
            None,
            *their_window,
            False,
            [0, 0],
            groups,
            [False, True, False],
        ),
    )


if __name__ == "__main__":
    print(f"{'milliseconds':42}{'Wootz':>9}{'PyTorch':>9}{'ratio':>7}")
    for case in CONVOLUTIONS:
        time_convolution(case)
    for kind, shape in TRANSFORMS:
        ours, theirs = normal(*shape, dtype=torch.float32 if kind == "rfft" else torch.complex64)
        report(
            f"{kind} {shape}",
            partial(getattr(mx.fft, kind), ours),
            partial(getattr(torch.fft, kind), theirs),
        )
