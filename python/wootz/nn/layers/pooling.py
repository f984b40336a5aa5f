"""Pooling of (batch, spatial..., channels). The stride is the kernel's size unless it is given."""

import math
from typing import ClassVar

import wootz.core as mx
from wootz.nn.layers.base import Module
from wootz.nn.layers.convolution import Sizes, per_axis


class _Pool(Module):
    _rank: ClassVar[int]

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes | None = 0
    ) -> None:
        super().__init__()
        self._kernel_size = per_axis(self, "kernel_size", kernel_size, self._rank)
        self._stride = per_axis(
            self, "stride", kernel_size if stride is None else stride, self._rank
        )
        self._padding = per_axis(self, "padding", padding or 0, self._rank)
        if min(*self._kernel_size, *self._stride) < 1 or min(self._padding) < 0:
            raise ValueError(f"{self!r}: sizes and strides must be positive, padding not negative")

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def _windows(self, x: mx.array, fill: float) -> tuple[mx.array, list[int]]:
        """A view of (batch, places..., taps..., channels), and the axes of the taps."""
        rank = self._rank
        if x.ndim != rank + 2:
            raise ValueError(
                f"{type(self).__name__}: expected {rank + 2} axes, got shape {x.shape}"
            )
        if any(self._padding):
            x = mx.pad(x, [(p, p) for p in (0, *self._padding, 0)], constant_values=fill)
        batch, *lengths, channels = x.shape
        sizes = list(zip(lengths, self._kernel_size, self._stride, strict=True))
        if any(length < size for length, size, _ in sizes):
            raise ValueError(f"{self!r}: the kernel is larger than the padded input, {x.shape}")
        example, *steps, _ = (math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
        places = [(length - size) // stride + 1 for length, size, stride in sizes]
        hops = [step * stride for step, stride in zip(steps, self._stride, strict=True)]
        shape = (batch, *places, *self._kernel_size, channels)
        return mx.as_strided(x, shape, (example, *hops, *steps, 1)), [*range(-rank - 1, -1)]


class _MaxPool(_Pool):
    def __call__(self, x: mx.array) -> mx.array:
        lowest = mx.iinfo(x.dtype).min if mx.issubdtype(x.dtype, mx.integer) else -math.inf
        return mx.max(*self._windows(x, lowest))


class _AvgPool(_Pool):
    def __call__(self, x: mx.array) -> mx.array:
        return mx.mean(*self._windows(x, 0))


class MaxPool1d(_MaxPool):
    """The largest element of each window, over 1 spatial axis."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest element of each window, over 2 spatial axes."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The largest element of each window, over 3 spatial axes."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window, with any padding as zeros, over 1 spatial axis."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window, with any padding as zeros, over 2 spatial axes."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window, with any padding as zeros, over 3 spatial axes."""

    _rank = 3
