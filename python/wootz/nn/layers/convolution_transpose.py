"""Transposed convolutions, with the layouts of the ordinary ones."""

import wootz.core as mx
from wootz.nn.layers._shared import Sizes
from wootz.nn.layers.convolution import Convolution


class _Transposed(Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        output_padding: Sizes = 0,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            bias,
            stride=stride,
            padding=padding,
            dilation=dilation,
            output_padding=output_padding,
        )


class ConvTranspose1d(_Transposed):
    """A transposed convolution of (batch, length, channels)."""

    _rank, _op = 1, mx.conv_transpose1d


class ConvTranspose2d(_Transposed):
    """A transposed convolution of (batch, height, width, channels)."""

    _rank, _op = 2, mx.conv_transpose2d


class ConvTranspose3d(_Transposed):
    """A transposed convolution of (batch, depth, height, width, channels)."""

    _rank, _op = 3, mx.conv_transpose3d
