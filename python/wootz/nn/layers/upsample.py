"""Resizing of (batch, spatial..., channels), one axis after another."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import wootz.core as mx
from wootz._precision import narrowed, widened
from wootz.nn.layers.base import Module


def _axes(x: mx.array, scale_factor: Sequence[float]) -> list[tuple[int, float, int]]:
    """Each spatial axis, with its scale and its new length."""
    if len(scale_factor) != x.ndim - 2 or min(scale_factor, default=0) <= 0:
        raise ValueError(
            f"upsample: expected a positive scale for each spatial axis of shape {x.shape}, "
            f"got {scale_factor}"
        )
    return [(i, scale, int(scale * x.shape[i])) for i, scale in enumerate(scale_factor, 1)]


def upsample_nearest(x: mx.array, scale_factor: Sequence[float]) -> mx.array:
    """Gives each new element the old one under its centre; in shrinking, its start."""
    for axis, scale, length in _axes(x, scale_factor):
        if scale == int(scale):
            x = mx.repeat(x, int(scale), axis)
        else:
            halves = 2 * mx.arange(length, dtype=mx.int64) + (scale > 1)
            x = mx.take(x, halves * x.shape[axis] // (2 * length), axis)
    return x


def _triangle(distance: mx.array) -> mx.array:
    return mx.maximum(1 - distance, 0)


def _cubic(distance: mx.array, slope: float) -> mx.array:
    """Keys' kernel (1981), whose derivative at a distance of 1 is `slope`."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (distance - 1) * mx.square(distance - 2)
    return mx.where(distance <= 1, near, mx.where(distance < 2, far, 0))


def _interpolated(
    x: mx.array,
    scale_factor: Sequence[float],
    align_corners: bool,
    antialias: bool,
    kernel: Callable[[mx.array], mx.array],
    radius: int,
) -> mx.array:
    y = widened(x)
    for axis, scale, length in _axes(x, scale_factor):
        old, new = x.shape[axis], mx.arange(length, dtype=mx.float64)[:, None]
        step = (old - 1) / max(length - 1, 1) if align_corners else 1 / scale
        centres = (new - (length - 1) / 2) * step + (old - 1) / 2
        width = max(step, 1) if antialias else 1
        reach = math.ceil(radius * width)
        taps = mx.floor(centres) + mx.arange(1 - reach, reach + 1)
        weights = kernel(mx.abs(taps - centres) / width)
        if antialias:
            weights = mx.where((taps >= 0) & (taps < old), weights, 0)
            weights = weights / mx.sum(weights, 1, keepdims=True)
        picked = mx.take(y, mx.clip(taps, 0, old - 1).astype(mx.int32), axis)
        weights = mx.reshape(weights, (*weights.shape, *[1] * (x.ndim - axis - 1)))
        y = mx.sum(picked * weights.astype(mx.result_type(y.dtype, mx.float32)), axis + 1)
    return narrowed(y, x)


def upsample_linear(
    x: mx.array, scale_factor: Sequence[float], align_corners: bool = False, antialias: bool = False
) -> mx.array:
    """Interpolates between the two nearest elements along each axis."""
    return _interpolated(x, scale_factor, align_corners, antialias, _triangle, 1)


def upsample_cubic(
    x: mx.array, scale_factor: Sequence[float], align_corners: bool = False, antialias: bool = False
) -> mx.array:
    """Interpolates between the four nearest elements along each axis."""
    # The slopes are OpenCV's and, with antialiasing, Pillow's.
    slope = -0.5 if antialias else -0.75
    return _interpolated(x, scale_factor, align_corners, antialias, lambda d: _cubic(d, slope), 2)


class Upsample(Module):
    """Scales the spatial axes, all by one factor or each by its own.

    With `align_corners`, the centres of the corner elements stay in place, and not their outer
    edges. With `antialias`, shrinking averages over all the elements that a new one covers.
    """

    def __init__(
        self,
        scale_factor: float | Sequence[float],
        mode: Literal["nearest", "linear", "cubic"] = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if mode not in ("nearest", "linear", "cubic"):
            raise ValueError(f"Upsample: mode must be nearest, linear or cubic, got {mode!r}")
        if antialias and mode == "nearest":
            raise ValueError("Upsample: antialias needs the linear or the cubic mode")
        self.scale_factor = (
            tuple(map(float, scale_factor))
            if isinstance(scale_factor, Sequence)
            else float(scale_factor)
        )
        self.mode, self.align_corners, self.antialias = mode, align_corners, antialias

    def _extra_repr(self) -> str:
        settings = f"mode={self.mode!r}, align_corners={self.align_corners}"
        return f"scale_factor={self.scale_factor}, {settings}"

    def __call__(self, x: mx.array) -> mx.array:
        factor = self.scale_factor
        scales = factor if isinstance(factor, tuple) else (factor,) * (x.ndim - 2)
        if self.mode == "nearest":
            return upsample_nearest(x, scales)
        resize = upsample_linear if self.mode == "linear" else upsample_cubic
        return resize(x, scales, self.align_corners, self.antialias)
