"""Convolutions. Inputs are (batch, spatial..., channels), weights (out, taps..., in / groups)."""

import math
from collections.abc import Callable
from typing import ClassVar

import wootz.core as mx
from wootz.nn.layers._shared import Sizes, per_axis, uniform_for
from wootz.nn.layers.base import Module


class Convolution(Module):
    """What the layers of each rank share. `settings` are the op's own keyword arguments."""

    _rank: ClassVar[int]
    _op: ClassVar[Callable[..., mx.array]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        bias: bool,
        groups: int = 1,
        **settings: Sizes,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: {in_channels} input and {out_channels} output channels "
                f"do not divide into {groups} groups"
            )
        taps = per_axis(self, "kernel_size", kernel_size, self._rank)
        fan_in = in_channels // groups * math.prod(taps)
        self.weight = uniform_for(fan_in, out_channels, *taps, in_channels // groups)
        if bias:
            self.bias = mx.zeros((out_channels,))
        self.groups = groups
        for name, value in settings.items():
            values = per_axis(self, name, value, self._rank)
            setattr(self, name, values if self._rank > 1 else values[0])

    def _settings(self) -> dict[str, Sizes]:
        names = "stride", "padding", "dilation", "output_padding", "groups"
        return {name: getattr(self, name) for name in names if name in self or name in vars(self)}

    def _extra_repr(self) -> str:
        outputs, *taps, inputs = self.weight.shape
        settings = {"kernel_size": tuple(taps), **self._settings(), "bias": "bias" in self}
        spelled = ", ".join(f"{name}={value}" for name, value in settings.items())
        return f"{inputs * self.groups}, {outputs}, {spelled}"

    def __call__(self, x: mx.array) -> mx.array:
        y = type(self)._op(x, self["weight"], **self._settings())
        return y + self["bias"] if "bias" in self else y


class _Grouped(Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        settings = {"stride": stride, "padding": padding, "dilation": dilation}
        super().__init__(in_channels, out_channels, kernel_size, bias, groups, **settings)


class Conv1d(_Grouped):
    """A convolution of (batch, length, channels)."""

    _rank, _op = 1, mx.conv1d


class Conv2d(_Grouped):
    """A convolution of (batch, height, width, channels)."""

    _rank, _op = 2, mx.conv2d


class Conv3d(_Grouped):
    """A convolution of (batch, depth, height, width, channels)."""

    _rank, _op = 3, mx.conv3d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, 1, bias)
