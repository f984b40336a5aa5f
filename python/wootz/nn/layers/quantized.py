"""Layers with quantized weights."""

from collections.abc import Callable
from typing import Any

import wootz.core as mx
from wootz.nn.layers._shared import linear_repr, uniform_for
from wootz.nn.layers.base import Module
from wootz.utils import tree_map_with_path

# The group size and the bits of each mode, unless others are asked for.
_DEFAULTS = {"affine": (64, 4), "mxfp4": (32, 4), "mxfp8": (32, 8), "nvfp4": (16, 4)}


class _Quantized(Module):
    weight: mx.array

    def __init__(self, group_size: int | None, bits: int | None, mode: str) -> None:
        super().__init__()
        if mode not in _DEFAULTS:
            raise ValueError(f"the mode must be one of {', '.join(_DEFAULTS)}, got {mode!r}")
        self.group_size = group_size or _DEFAULTS[mode][0]
        self.bits = bits or _DEFAULTS[mode][1]
        self.mode = mode

    def _format(self) -> dict[str, Any]:
        return {"group_size": self.group_size, "bits": self.bits, "mode": self.mode}

    def _format_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._format().items())

    def _store(self, weight: mx.array) -> None:
        self.weight, self.scales, *biases = mx.quantize(weight, **self._format())
        self.biases = biases[0] if biases else None

    def _times_weight(self, x: mx.array) -> mx.array:
        return mx.quantized_matmul(
            x, self["weight"], self["scales"], self.get("biases"), True, **self._format()
        )

    def _dense_shape(self) -> tuple[int, int]:
        rows, columns = self.weight.shape
        return rows, columns * 32 // self.bits if self.weight.dtype == mx.uint32 else columns


class QuantizedLinear(_Quantized):
    """A `Linear` with a quantized weight. It starts frozen."""

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self._store(uniform_for(input_dims, output_dims, input_dims))
        if bias:
            self.bias = mx.zeros((output_dims,))
        self.freeze()

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> "QuantizedLinear":
        """A layer with that one's weight, quantized, and its bias."""
        outputs, inputs = linear_layer.weight.shape
        layer = cls(inputs, outputs, False, group_size, bits, mode)
        layer._store(linear_layer.weight)
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer

    def _extra_repr(self) -> str:
        return f"{linear_repr(self, *self._dense_shape())}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        y = self._times_weight(x)
        return y + self["bias"] if "bias" in self else y


class QuantizedEmbedding(_Quantized):
    """An `Embedding` with a quantized table. It starts frozen."""

    def __init__(
        self,
        num_embeddings: int,
        dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.num_embeddings, self.dims = num_embeddings, dims
        self._store(mx.random.normal((num_embeddings, dims), scale=dims**-0.5))
        self.freeze()

    @classmethod
    def from_embedding(
        cls,
        embedding_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> "QuantizedEmbedding":
        """A layer with that one's table, quantized."""
        count, dims = embedding_layer.weight.shape
        layer = cls(count, dims, group_size, bits, mode)
        layer._store(embedding_layer.weight)
        return layer

    def _extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.dims}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        biases = self["biases"][x] if "biases" in self else None
        return mx.dequantize(self["weight"][x], self["scales"][x], biases, **self._format())

    def as_linear(self, x: mx.array) -> mx.array:
        """The product of `x` with each vector, for an output layer that shares these weights."""
        return self._times_weight(x)


class QQLinear(_Quantized):
    """A linear layer without a bias, which quantizes its input as well as its weight.

    In training the weight is kept in floats and quantized at each call. `eval` quantizes it once.
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> None:
        super().__init__(group_size, bits, mode)
        if mode == "affine":
            raise ValueError("QQLinear: expected one of the float modes, got 'affine'")
        self.weight = uniform_for(input_dims, output_dims, input_dims)
        self._float_dtype = self.weight.dtype

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> "QQLinear":
        """A layer with that one's weight and training mode."""
        if "bias" in linear_layer:
            raise NotImplementedError("QQLinear has no bias, so it cannot take a layer with one")
        outputs, inputs = linear_layer.weight.shape
        layer = cls(inputs, outputs, group_size, bits, mode)
        layer.weight = linear_layer.weight
        return layer.train(linear_layer.training)

    def quantize(self) -> None:
        """Replaces the float weight with codes and scales."""
        if "scales" not in self:
            self._float_dtype = self.weight.dtype
            self._store(self.weight)

    def dequantize(self) -> None:
        """Replaces the codes and scales with the float weight that they stand for."""
        if "scales" in self:
            scales = self.pop("scales")
            self.weight = mx.dequantize(
                self.weight, scales, dtype=self._float_dtype, **self._format()
            )

    def _set_training_mode(self, mode: bool) -> None:
        super()._set_training_mode(mode)
        self.dequantize() if mode else self.quantize()

    def _extra_repr(self) -> str:
        outputs, inputs = self._dense_shape()
        return f"input_dims={inputs}, output_dims={outputs}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.qqmm(x, self["weight"], self.get("scales"), **self._format())


def quantize(
    model: Module,
    group_size: int | None = None,
    bits: int | None = None,
    *,
    mode: str = "affine",
    quantize_input: bool = False,
    class_predicate: Callable[[str, Module], bool | dict[str, Any]] | None = None,
) -> None:
    """Replaces each layer that has a `to_quantized` method with the result of that.

    `class_predicate(path, layer)` chooses the layers instead. If it gives a dict, those are the
    arguments for that layer.
    """

    def replacement(path: str, layer: Module) -> Any:
        able = hasattr(layer, "to_quantized")
        choice = class_predicate(path, layer) if class_predicate else able
        if not choice:
            return layer
        if not able:
            raise ValueError(f"quantize: {path} is a {type(layer).__name__}, with no to_quantized")
        common = {"group_size": group_size, "bits": bits, "mode": mode}
        arguments = dict(choice) if isinstance(choice, dict) else common
        # Other packages' layers need not know this argument.
        if arguments.pop("quantize_input", quantize_input and not isinstance(choice, dict)):
            arguments["quantize_input"] = True
        return layer.to_quantized(**arguments)

    leaves = model.leaf_modules()
    model.update_modules(tree_map_with_path(replacement, leaves, is_leaf=Module.is_module))
