"""Dense layers."""

from typing import Any

import wootz.core as mx
from wootz.nn.layers._shared import linear_repr, uniform_for
from wootz.nn.layers.base import Module
from wootz.nn.layers.quantized import QQLinear, QuantizedLinear


class Identity(Module):
    """Returns its input. It takes any arguments, so it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: mx.array) -> mx.array:
        return x


class Linear(Module):
    """`x @ weight.T + bias`, with a weight of shape (output_dims, input_dims)."""

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = uniform_for(input_dims, output_dims, input_dims)
        if bias:
            self.bias = uniform_for(input_dims, output_dims)

    def _extra_repr(self) -> str:
        return linear_repr(self, *self.weight.shape)

    def __call__(self, x: mx.array) -> mx.array:
        weight: mx.array = self["weight"]
        return mx.addmm(self["bias"], x, weight.T) if "bias" in self else x @ weight.T

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> Module:
        """A `QuantizedLinear` with these weights, or with `quantize_input` a `QQLinear`."""
        kind = QQLinear if quantize_input else QuantizedLinear
        return kind.from_linear(self, group_size, bits, mode)


class Bilinear(Module):
    """`y[o] = x2 @ weight[o] @ x1 + bias[o]`, with a weight of (output, input2, input1)."""

    def __init__(
        self, input1_dims: int, input2_dims: int, output_dims: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = uniform_for(input1_dims, output_dims, input2_dims, input1_dims)
        if bias:
            self.bias = uniform_for(input1_dims, output_dims)

    def _extra_repr(self) -> str:
        outputs, second, first = self.weight.shape
        sizes = f"input1_dims={first}, input2_dims={second}, output_dims={outputs}"
        return f"{sizes}, bias={'bias' in self}"

    def __call__(self, x1: mx.array, x2: mx.array) -> mx.array:
        forms = mx.unflatten(x1 @ mx.flatten(self.weight, 0, 1).T, -1, self.weight.shape[:2])
        y = mx.squeeze(forms @ x2[..., None], -1)
        return y + self.bias if "bias" in self else y
