"""Pooling of (batch, spatial..., channels). The stride is the kernel's size unless it is given."""

import functools
import itertools
import math
from typing import ClassVar

import wootz.core as mx
from wootz._precision import narrowed, widened
from wootz.nn.layers._shared import Sizes, per_axis
from wootz.nn.layers.base import Module

# Windows of up to this many elements are combined term by term, across the channels. Larger ones
# are reductions.
_MOST_TAPS = 27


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


def _taps(windows: mx.array, axes: list[int]) -> list[mx.array]:
    """Each element of the windows, as (batch, places..., channels)."""
    places = itertools.product(*(range(windows.shape[axis]) for axis in axes))
    return [windows[(..., *place, slice(None))] for place in places]


class _Cover:
    """Which windows hold each element along one axis, when that is read as (cell, phase).

    A cell is one stride long. Window `cell + ahead` meets an element at its tap
    `phase + padding - ahead * stride`.
    """

    def __init__(self, length: int, size: int, stride: int, padding: int) -> None:
        self.length, self.size, self.stride, self.padding = length, size, stride, padding
        self.cells = -(-length // stride)
        self.aheads = range(-((size - 1 - padding) // stride), (stride - 1 + padding) // stride + 1)
        places = (length + 2 * padding - size) // stride + 1
        # The windows that must be added so that every cell has all of its own.
        self.margins = max(-self.aheads[0], 0), max(self.cells + self.aheads[-1] - places, 0)

    def windows(self, ahead: int) -> slice:
        return slice(self.margins[0] + ahead, self.margins[0] + ahead + self.cells)

    def taps(self, ahead: int) -> mx.array:
        return mx.arange(self.stride) + (self.padding - ahead * self.stride)


def _with_margins(a: mx.array, covers: list[_Cover]) -> mx.array:
    return mx.pad(a, [(0, 0), *(cover.margins for cover in covers), (0, 0)])


def _to_winners(cotangent: mx.array, winners: mx.array, covers: list[_Cover]) -> mx.array:
    """The cotangent of a max pool's input, as one kernel: each element looks at its windows."""
    cotangent, terms = _with_margins(cotangent, covers), []
    for aheads in itertools.product(*(cover.aheads for cover in covers)):
        place: list[slice | None] = [slice(None)]
        tap, inside = mx.array(0), mx.array(True)
        for axis, (ahead, cover) in enumerate(zip(aheads, covers, strict=True)):
            place += [cover.windows(ahead), None]
            along = mx.reshape(cover.taps(ahead), (-1, *[1] * (2 * (len(covers) - axis) - 1)))
            tap, inside = tap * cover.size + along, inside & (along >= 0) & (along < cover.size)
        won = winners[tuple(place)] == mx.where(inside, tap, _MOST_TAPS).astype(mx.uint8)
        terms.append(mx.where(won, cotangent[tuple(place)], 0))
    total = functools.reduce(mx.add, terms)
    total = mx.reshape(total, (len(total), *(c.cells * c.stride for c in covers), total.shape[-1]))
    return total[(slice(None), *(slice(cover.length) for cover in covers))]


def _lowest(dtype: mx.Dtype) -> float:
    if dtype == mx.bool_:
        return False
    return mx.iinfo(dtype).min if mx.issubdtype(dtype, mx.integer) else -math.inf


class _MaxPool(_Pool):
    def __call__(self, x: mx.array) -> mx.array:
        windows, axes = self._windows(x, _lowest(x.dtype))
        if math.prod(self._kernel_size) > _MOST_TAPS or x.size == 0:
            return mx.max(windows, axes)
        taps = _taps(windows, axes)
        largest = functools.reduce(mx.maximum, taps)

        # Only a gradient computes these. Of equal elements, the first wins.
        winners = mx.full(largest.shape, len(taps) - 1, mx.uint8)
        for number in reversed(range(len(taps) - 1)):
            winners = mx.where(taps[number] == largest, number, winners)
        covers = list(map(_Cover, x.shape[1:-1], self._kernel_size, self._stride, self._padding))
        pool = mx.custom_function(lambda _x, _winners: largest)
        pool.vjp(lambda given, cotangent, _: (_to_winners(cotangent, given[1], covers), None))
        result: mx.array = pool(x, _with_margins(winners, covers))
        return result


class _AvgPool(_Pool):
    def __call__(self, x: mx.array) -> mx.array:
        windows, axes = self._windows(x, 0)
        if math.prod(self._kernel_size) > _MOST_TAPS or not mx.issubdtype(x.dtype, mx.floating):
            return mx.mean(windows, axes)
        taps = _taps(windows, axes)
        return narrowed(functools.reduce(mx.add, map(widened, taps)) / len(taps), x)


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
