"""Dropout. In training it zeroes with probability `p` and scales the rest by `1 / (1 - p)`."""

from typing import ClassVar

import wootz.core as mx
from wootz._precision import narrowed, widened
from wootz.nn.layers.base import Module


class Dropout(Module):
    """Drops single elements."""

    _spatial_axes: ClassVar[int] = 0

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"{type(self).__name__}: p must be at least 0 and below 1, got {p}")
        self.p = p

    def _extra_repr(self) -> str:
        return f"p={self.p}"

    def __call__(self, x: mx.array) -> mx.array:
        shape, rank = x.shape, self._spatial_axes
        if rank:
            if x.ndim not in (rank + 1, rank + 2):
                name = type(self).__name__
                raise ValueError(
                    f"{name}: expected {rank + 1} or {rank + 2} axes, got shape {shape}"
                )
            shape = (*shape[: -rank - 1], *[1] * rank, shape[-1])
        if self.p == 0 or not self.training:
            return x
        kept = mx.random.bernoulli(1 - self.p, shape)
        return narrowed(mx.where(kept, widened(x) * (1 / (1 - self.p)), 0), x)


class Dropout2d(Dropout):
    """Drops whole channels of ([batch,] height, width, channels)."""

    _spatial_axes = 2


class Dropout3d(Dropout):
    """Drops whole channels of ([batch,] depth, height, width, channels)."""

    _spatial_axes = 3
